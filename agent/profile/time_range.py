"""Points in time as users write them after --since and --until."""

import re
import time
from datetime import datetime, timedelta
from datetime import time as TimeOfDay
from typing import NamedTuple

from agent.base.errors import AgentError
from agent.base.units import SECOND, parse_duration

_NO_END = 2**64
# No recording reaches further, and the days around this one can still be worked out.
_LATEST = 2**63


class TimeSpec(NamedTuple):
    """One of the three is set."""

    unix_time: int | None = None
    offset: int | None = None
    """From the start of the first recording."""
    time_of_day: TimeOfDay | None = None


def parse_time(text: str) -> TimeSpec:
    text = text.strip()
    if text == "now":
        return TimeSpec(unix_time=time.time_ns())
    try:
        if re.fullmatch(r"0+\.?0* *(ms|s|m|min|h|d)?", text):
            return TimeSpec(offset=0)
        if re.match(r"\d\d?:\d\d", text):
            return TimeSpec(time_of_day=TimeOfDay.fromisoformat(re.sub(r"^(\d:)", r"0\1", text)))
        if re.match(r"\d{4}-", text):
            unix_time = _unix_time(datetime.fromisoformat(text))
            return TimeSpec(unix_time=min(max(unix_time, 0), _LATEST))
        if ago := re.fullmatch(r"-(.+)|(.+) ago", text):
            return TimeSpec(unix_time=time.time_ns() - parse_duration(ago[1] or ago[2]))
        return TimeSpec(offset=parse_duration(text))
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"'{text}' is not a time. Try 10s (into the recording), 03:00, "
            "'2026-01-31 03:00' or '5m ago'"
        ) from error


def resolve_range(
    since: TimeSpec | None, until: TimeSpec | None, first: int, last: int
) -> tuple[int, int]:
    """The Unix times of a range, for recordings that reach from `first` to `last`."""
    start = _resolve(since, first, last) if since else 0
    if until and until.time_of_day is not None and since:
        end = next(t for t in _occurrences(until.time_of_day, start) if t > start)
    else:
        end = _resolve(until, first, last) if until else _NO_END
    if since and end <= start:
        raise AgentError("--until is not after --since")
    return start, end


def _resolve(spec: TimeSpec, first: int, last: int) -> int:
    """A time of day is the latest one that was recorded, or else the nearest to the recordings."""
    if spec.time_of_day is not None:
        candidates = _occurrences(spec.time_of_day, last)
        return min(candidates, key=lambda t: (max(first - t, t - last, 0), -t))
    return first + (spec.offset or 0) if spec.unix_time is None else spec.unix_time


def _occurrences(time_of_day: TimeOfDay, around: int) -> list[int]:
    day = datetime.fromtimestamp(around // SECOND, time_of_day.tzinfo).date()
    return [_unix_time(datetime.combine(day + timedelta(n), time_of_day)) for n in (-1, 0, 1, 2)]


def _unix_time(when: datetime) -> int:
    return round(when.timestamp() * 1_000_000) * 1000
