"""What counting yields: figures that say how they are known, and overflow samples."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

TIMES = ("running", "waiting", "blocked", "paused", "unknown", "cpu-time", "mixed", "gap")
"""The figures that are in nanoseconds. All others are counts."""
RUNNING, WAITING, BLOCKED, PAUSED, UNKNOWN, CPU_TIME, MIXED, GAP = TIMES
TSC_CYCLES = "tsc-cycles"
PAUSES = "pauses"
LOST_SAMPLES = "lost-samples"
EXCEPTIONAL = (PAUSED, PAUSES, UNKNOWN, MIXED, LOST_SAMPLES)
"""These are not worth a line when they are zero."""

SIMULATED = "simulated"
ALL_VCPUS = -1


class Label(StrEnum):
    MEASURED = "measured"
    """There was a reading at both ends of every run."""
    SAMPLED = "sampled"
    """Overflow samples times the period."""
    ESTIMATED = "estimated"
    """Readings that span several vCPUs were shared out by running time."""


class Figure(NamedTuple):
    domain: int | None
    """None if `number` is that of a physical CPU, and not of a vCPU."""
    number: int
    name: str
    label: Label = Label.MEASURED

    @property
    def unit(self) -> str:
        return "ns" if self.name in TIMES else ""

    @property
    def subject(self) -> str:
        if self.number == ALL_VCPUS:
            return "all vCPUs"
        return f"physical CPU {self.number}" if self.domain is None else f"vCPU {self.number}"


class Overflow(NamedTuple):
    time: int
    """On the transport's clock. Xen gives none, so it is only as exact as our polling."""
    domain: int
    vcpu: int
    event: int
    address: int
    in_xen: bool


@dataclass
class CounterReport:
    """A stretch of time on the transport's clock. Reports that follow each other can be joined."""

    start: int
    end: int
    simulated: bool = False
    gap: int = 0
    """The part of the stretch in which events, or all figures, were not being counted."""
    figures: Counter[Figure] = field(default_factory=Counter)
    overflows: list[Overflow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    endings: dict[int, str] = field(default_factory=dict)
    """What happened to each domain that has ended, by id."""

    def extended(self, later: "CounterReport") -> "CounterReport":
        """Changes this report, and returns it."""
        self.gap += later.gap
        self.end = later.end
        self.figures.update(later.figures)
        self.overflows += later.overflows
        self.notes += [note for note in later.notes if note not in self.notes]
        self.endings = later.endings | self.endings
        return self

    def of_domain(self, domain_id: int | None) -> dict[Figure, int]:
        return {key: value for key, value in self.figures.items() if key.domain == domain_id}

    def label_of(self, figure: Figure) -> str:
        """A simulated figure is never labelled as a real one."""
        return SIMULATED if self.simulated else figure.label.value

    def rows(self, domain_id: int | None) -> list[dict[str, str | int]]:
        """One domain's figures, or the physical CPUs', as a recording's "counters" fact."""
        figures = self.of_domain(domain_id)
        if self.gap and domain_id is not None:
            figures[Figure(domain_id, ALL_VCPUS, GAP)] = self.gap
        return [
            {
                "subject": figure.subject,
                "name": figure.name,
                "value": value,
                "unit": figure.unit,
                "label": self.label_of(figure),
            }
            for figure, value in figures.items()
            if value or figure.name not in EXCEPTIONAL
        ]
