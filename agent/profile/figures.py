"""Numbers as reports print them."""

from datetime import datetime

from agent.base.units import MICROSECOND, MILLISECOND, SECOND
from agent.recording.facts import BYTES, CPU_TIME, SNAPSHOT_EVENTS, WAIT_TIME


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def percent(fraction: float) -> str:
    """Never rounds to none or all what is not."""
    if 0 < fraction < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= fraction < 1 else f"{fraction:.1%}"


def length_of_time(nanoseconds: float) -> str:
    for unit, length in (("s", SECOND), ("ms", MILLISECOND), ("µs", MICROSECOND)):
        if (value := nanoseconds / length) >= 1:
            return f"{_three_digits(value)} {unit}"
    return f"{nanoseconds:.0f} ns" if nanoseconds else "0 s"


def size(count: float) -> str:
    for unit, length in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if (value := count / length) >= 1:
            return f"{_three_digits(value)} {unit}"
    return f"{count:,.0f} B"


def _three_digits(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def unit_of(event: str) -> str:
    """Of its weights: nanoseconds, bytes or count."""
    return {CPU_TIME: "nanoseconds", WAIT_TIME: "nanoseconds", BYTES: "bytes"}.get(event, "count")


def quantity(event: str) -> str:
    """What a column of its weights is called."""
    return {CPU_TIME: "time", WAIT_TIME: "time", BYTES: "size"}.get(event, "count")


def amount(weight: float, event: str) -> str:
    if event in (CPU_TIME, WAIT_TIME):
        return length_of_time(weight)
    return size(weight) if event == BYTES else f"{weight:,.0f}"


def amount_in_samples(weight: int, samples: int, event: str) -> str:
    """A snapshot's rows are not samples, so their number says nothing."""
    whole = amount(weight, event)
    return whole if event in SNAPSHOT_EVENTS else f"{whole} in {counted(samples, 'sample')}"


def measure(event: str, idle: bool = False) -> str:
    """What the weights of this event's samples count."""
    if event != CPU_TIME:
        return "time spent waiting" if event == WAIT_TIME else event
    return "CPU and idle time" if idle else "CPU time"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def date(unix_time: int) -> str:
    return f"{datetime.fromtimestamp(unix_time // SECOND).astimezone():%Y-%m-%d %H:%M:%S %Z}"
