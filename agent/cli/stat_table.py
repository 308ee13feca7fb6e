"""Shows a report as `stat` does: a table in the manner of `perf stat`, or JSON."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

from agent.base.text import printable
from agent.base.units import MILLISECOND, SECOND
from agent.formats.text_table import align
from agent.targets.xen.counters import report as names
from agent.targets.xen.counters.events import CYCLES, INSTRUCTIONS, Event
from agent.targets.xen.counters.report import SIMULATED, CounterReport, Figure, Label, Value
from hypercall.domains import Domain

_MIN_SAMPLES = 30
# Fixed, so that the tables of all vCPUs and intervals line up.
_COLUMN_WIDTHS = (21, 17)
_WITHHELD = f"not known within {names.MAX_MARGIN:.0%}; count for longer, or pin it to its own CPU"
_REMARKS = {
    names.WAITING: "for a CPU",
    names.PAUSED: "or offline",
    names.UNKNOWN: "as the trace does not tell",
    names.MIXED: "on a CPU that others used too",
    names.CPU_TIME: "running, as Xen itself counts it",
    names.PAUSES: "by a profiler or the toolstack, or to be moved",
    names.LOST_SAMPLES: "so the events are too low; raise --period",
}

Figures = Mapping[str, Value]


class Ratio(NamedTuple):
    value: float
    label: Label
    margin: float


def instructions_per_cycle(figures: Figures, events: Sequence[Event]) -> Ratio | None:
    """None where the ratio would be noise."""
    if not figures.get(CYCLES, (0,))[0] or INSTRUCTIONS not in figures:
        return None
    cycles, label, margin = figures[CYCLES]
    if label is Label.SAMPLED:
        samples = [
            figures[e.name][0] // e.period for e in events if e.name in (CYCLES, INSTRUCTIONS)
        ]
        if min(samples) < _MIN_SAMPLES:
            return None
    margin += figures[INSTRUCTIONS].margin
    ratio = Ratio(figures[INSTRUCTIONS].amount / cycles, label, margin)
    return ratio if margin <= names.MAX_MARGIN else None


def by_subject(report: CounterReport) -> dict[tuple[int | None, int], dict[str, Value]]:
    """The figures of each domain and vCPU, and then of each physical CPU."""
    groups: dict[tuple[int | None, int], dict[str, Value]] = {}
    for figure, value in sorted(report.values().items(), key=lambda item: _sort_key(item[0])):
        groups.setdefault(figure[:2], {})[figure.name] = value
    return groups


def _sort_key(figure: Figure) -> tuple[bool, int, int, bool]:
    is_event = figure.label is not Label.MEASURED or figure.name == names.LOST_SAMPLES
    return figure.domain is None, figure.domain or 0, figure.number, is_event


class StatFormatter:
    def __init__(self, domains: Sequence[Domain], events: Sequence[Event], origin: int) -> None:
        self._names = {domain.id: domain.name for domain in domains}
        self._events = events
        self._origin = origin

    def lines(self, report: CounterReport, interval: bool) -> Iterator[str]:
        mark = f" ({SIMULATED})" if report.simulated else ""
        for (domain, number), figures in by_subject(report).items():
            subject = Figure(domain, number, "").subject
            if domain is not None:
                subject = f"'{printable(self._names[domain])}' (domain {domain}), {subject}"
            yield f"\n Counters for {subject}{mark}:\n"
            rows = [
                (amount, name, f"{label:<9}{mark}", f" # {remark}")
                for amount, name, label, remark in self._rows(figures, report)
            ]
            yield from align(rows, "><<<", _COLUMN_WIDTHS, gap=" ")
        elapsed = f"\n{(report.end - report.start) / SECOND:18.3f} s  elapsed{mark}"
        if interval:
            elapsed += f", up to {(report.end - self._origin) / SECOND:.3f} s"
        yield elapsed
        if report.gap:
            yield f"{report.gap / SECOND:18.3f} s  of that was lost to restarts"

    def document(self, report: CounterReport) -> dict[str, Any]:
        """Times are in nanoseconds."""
        vcpus, cpus = [], []
        for (domain, number), figures in by_subject(report).items():
            entries = {
                name: _entry(*value, "ns" if name in names.TIMES else "", report)
                for name, value in figures.items()
            }
            if ratio := instructions_per_cycle(figures, self._events):
                entries["ipc"] = _entry(round(ratio.value, 4), *ratio[1:], "", report)
            if domain is None:
                cpus.append({"cpu": number, "figures": entries})
            else:
                name = self._names[domain]
                vcpus.append({"domain": name, "id": domain, "vcpu": number, "figures": entries})
        return {
            "simulated": report.simulated,
            "start": report.start - self._origin,
            "elapsed": report.end - report.start,
            "gap": report.gap,
            "vcpus": vcpus,
            "cpus": cpus,
            "notes": report.notes,
        }

    def _rows(
        self, figures: Figures, report: CounterReport
    ) -> Iterator[tuple[str, str, Label, str]]:
        """Amount, name, label and remark. An amount without a unit leaves room for one."""
        for name, (value, label, margin) in figures.items():
            if margin > names.MAX_MARGIN:
                yield "<withheld>   ", name, label, _WITHHELD
            elif value or name not in names.EXCEPTIONAL:
                is_time = name in names.TIMES
                amount = f"{value / MILLISECOND:,.2f} ms" if is_time else f"{value:,}   "
                yield (
                    amount,
                    name,
                    label,
                    _margin(margin) + self._remark(name, value, label, report),
                )
        if ratio := instructions_per_cycle(figures, self._events):
            remark = _margin(ratio.margin) + "instructions per cycle"
            yield f"{ratio.value:.2f}   ", "IPC", ratio.label, remark

    def _remark(self, name: str, value: int, label: Label, report: CounterReport) -> str:
        elapsed = max(report.end - report.start, 1)
        if name in names.TIMES:
            figure = f"{value / elapsed:6.1%}"
        elif label is Label.SAMPLED:
            period = next(event.period for event in self._events if event.name == name)
            figure = f"{value // period:,} samples of {period:,}"
        else:
            figure = _per_second(value * SECOND / elapsed)
        return f"{figure} {_REMARKS.get(name, '')}".rstrip()


def _per_second(rate: float) -> str:
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "K")):
        if rate >= size:
            return f"{rate / size:.2f} {prefix}/s"
    return f"{rate:.1f} /s"


def _margin(share: float) -> str:
    return f"+- {ceil(share * 1000) / 10}%, " if share else ""


def _entry(
    value: float, label: Label, margin: float, unit: str, report: CounterReport
) -> dict[str, Any]:
    """A simulated figure is never labelled as a real one. `method` says which it imitates."""
    shown = SIMULATED if report.simulated else label.value
    entry = {"value": value, "unit": unit, "label": shown, "method": label.value}
    if margin > names.MAX_MARGIN:
        return entry | {"value": None, "margin": None}
    return entry | {"margin": round(margin, 4)} if label is Label.ESTIMATED else entry
