"""Cuts a profile into the bars of the page's timeline, at round times of the clock."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any

from agent.base.text import printable
from agent.base.units import MILLISECOND, SECOND
from agent.profile.figures import length_of_time
from agent.profile.memory.series import all_series
from agent.profile.memory.words import FIGURE_NAMES
from agent.profile.model import Profile, Stall
from agent.profile.stalls import causes, find_stalls
from agent.profile.unsampled import unsampled_by_slice
from agent.recording.facts import LONG_STALL
from agent.recording.memory import ROW
from agent.recording.tree import Column

_MINUTE, _HOUR, _DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_DECIMAL = [digit * 10**power for power in range(14) for digit in (1, 2, 5)]
_ROUND_LENGTHS = [
    *(MILLISECOND * count for count in _DECIMAL[:9]),
    *(unit * count for unit in (SECOND, _MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * count for count in (1, 2, 3, 6, 12)),
    *(_DAY * count for count in _DECIMAL[:21]),
]
_MIN_BARS, _MAX_BARS = 20, 300
# With fewer, the timeline would be all noise.
_SAMPLES_PER_BAR = 20
_MAX_GAP_SHARE = 1 / 20
_MAX_SERIES = 50
_MAX_STALLS = 200
_MEMORY_KINDS = {"ocaml_heap": "ocaml", "c_heap": "native", "size": "unknown"}


class Axis:
    """Bars of one length. A gap between recordings is a single bar, however long it is.

    A stall cuts bars into slices, so that its samples can be selected exactly.
    """

    def __init__(self, profile: Profile) -> None:
        start, end = profile.started, profile.started + profile.duration
        spans = sorted([(start, start), *profile.spans, (end - 1, end)])
        spans += [(time, time) for time in profile.samples.times[-1:]]
        lengths, self.origin = _ROUND_LENGTHS, -_zone_offset(start)
        if profile.resolution:
            lengths = [profile.resolution * count for count in _DECIMAL]
            self.origin = min(profile.samples.times[:1], default=start)
        readings = sum(len(run.memory) for run in profile.runs) // ROW
        samples = len((profile.unfiltered or profile).samples.times)
        most = min(max(samples // _SAMPLES_PER_BAR, readings, _MIN_BARS), _MAX_BARS)
        for self.step in lengths:
            stretches = self._stretches([(max(first, start), last) for first, last in spans])
            if sum(map(len, stretches)) <= most + 1:
                break
        self.edges = [
            self.origin + number * self.step
            for stretch in stretches
            for number in (*stretch, stretch.stop)
        ]
        longest = sorted(find_stalls(profile), key=lambda stall: -stall.length)[:_MAX_STALLS]
        self.stalls = sorted(stall for stall in longest if stall.length > LONG_STALL)
        if not profile.resolution:
            cuts = (time for stall in self.stalls for time in _span_of(stall))
            first, last = self.edges[0], self.edges[-1]
            self.edges = sorted({*self.edges, *(time for time in cuts if first < time < last)})
        self.round_lengths = [length for length in lengths if length % self.step == 0]

    def _stretches(self, spans: list[tuple[int, int]]) -> list[range]:
        """The numbers of the bars that the spans reach into."""
        found: list[range] = []
        for start, end in spans:
            first, last = ((t - self.origin) // self.step for t in (start, max(start, end - 1)))
            if found and first <= found[-1].stop:
                found[-1] = range(found[-1].start, max(found[-1].stop, last + 1))
            else:
                found.append(range(first, last + 1))
        return found

    def slices_of(self, times: Column) -> Column:
        """The slice of each of these sorted times."""
        slices = array("Q")
        for index, edge in enumerate(self.edges[1:]):
            slices += array("Q", [index]) * (bisect_left(times, edge) - len(slices))
        return slices


def describe(profile: Profile, axis: Axis) -> dict[str, Any]:
    edges = axis.edges
    recorded = _recorded(profile, edges)
    widest_gap = max(1, len(edges) * min(_MAX_GAP_SHARE, 1 / (2 * recorded.count(0) + 1)))
    widths = [min((end - start) / axis.step, widest_gap) for start, end in pairwise(edges)]
    several_days = _moment(edges[0]).date() != _moment(edges[-1] - 1).date()
    return {
        "step": axis.step,
        "roundSteps": [length // axis.step for length in axis.round_lengths],
        "edges": [
            (x, (edge - axis.origin) / axis.step, *_names(edge, axis.step, several_days))
            for x, edge in zip(accumulate(widths, initial=0), edges, strict=True)
        ],
        "recorded": recorded,
        # The tallies cannot follow the filters by vCPU and pattern.
        "unsampled": None if profile.unfiltered else unsampled_by_slice(profile, edges),
        "memory": list(_memory_lines(profile, edges)),
        "stalls": list(_stall_marks(profile, axis)),
    }


def _span_of(stall: Stall) -> tuple[int, int]:
    """In whole milliseconds. Its end is the time of its last sample."""
    return stall.start // MILLISECOND * MILLISECOND, (stall.end // MILLISECOND + 1) * MILLISECOND


def _stall_marks(profile: Profile, axis: Axis) -> Iterator[dict[str, Any]]:
    edges = axis.edges
    for stall, cause in zip(axis.stalls, causes(profile, axis.stalls), strict=True):
        start, end = _span_of(stall)
        lines = [f"Lwt's event loop stood still for {length_of_time(stall.length)}"]
        if cause:
            lines += [f"Task: {cause.task.name}", f"Hottest: {cause.stack[-1].name}"]
        span = max(bisect_right(edges, start) - 1, 0), min(bisect_left(edges, end), len(edges) - 1)
        yield {"range": span, "lines": [printable(line) for line in lines]}


def _recorded(profile: Profile, edges: list[int]) -> list[int]:
    """For how long each slice was recorded."""
    lengths = [0] * (len(edges) - 1)
    for start, end in profile.spans:
        for bar in range(bisect_right(edges, start) - 1, bisect_left(edges, end)):
            lengths[bar] += min(end, edges[bar + 1]) - max(start, edges[bar])
    return lengths


def _moment(time: int) -> datetime:
    whole = datetime.fromtimestamp(time // SECOND).astimezone()
    return whole + timedelta(milliseconds=time % SECOND // MILLISECOND)


def _zone_offset(time: int) -> int:
    return round((_moment(time).utcoffset() or timedelta()).total_seconds()) * SECOND


def _names(time: int, step: int, with_date: bool) -> tuple[str, str]:
    """In full with its zone, and as it is shown. --since takes both."""
    moment = _moment(time)
    unit = "milliseconds" if moment.microsecond else "seconds"
    full = moment.isoformat(timespec=unit).replace("+00:00", "Z")
    if step >= _MINUTE and not (moment.second or moment.microsecond):
        unit = "minutes"
    shown = moment.time().isoformat(unit)
    return full, f"{moment.date()} {shown}" if with_date else shown


def _memory_lines(profile: Profile, edges: list[int]) -> Iterator[dict[str, Any]]:
    """Each figure's last reading in each slice."""
    for series in all_series(profile)[-_MAX_SERIES:]:
        whose = f"{printable(series.header.name)}: " if len(profile.names) > 1 else ""
        bars = (max(bisect_left(edges, time) - 1, 0) for time in series.times)
        last = dict(zip(bars, series.readings, strict=True))
        for figure, name in FIGURE_NAMES.items():
            points = [(bar, getattr(reading, figure)) for bar, reading in last.items()]
            points = [point for point in points if point[1] is not None]
            # A guest's size does not change.
            if len(points) > 1 and (figure, series.header.kind) != ("size", "domain"):
                yield {
                    "whose": whose,
                    "name": name,
                    "kind": _MEMORY_KINDS[figure],
                    "points": points,
                }
