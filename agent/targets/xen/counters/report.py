"""What counting yields: figures that say how they are known, and overflow samples."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from agent.targets.xen.counters.rates import Correction, Mixture
from hypercall.xentrace_records import vcpu_key

TIMES = ("running", "waiting", "blocked", "paused", "unknown", "cpu-time", "mixed", "gap")
"""The figures that are in nanoseconds. All others are counts."""
RUNNING, WAITING, BLOCKED, PAUSED, UNKNOWN, CPU_TIME, MIXED, GAP = TIMES
SWITCHES, PAUSES, MIGRATIONS, TSC_CYCLES = "context-switches", "pauses", "migrations", "tsc-cycles"
LOST_SAMPLES = "lost-samples"
EXCEPTIONAL = (PAUSED, PAUSES, UNKNOWN, MIXED, LOST_SAMPLES)
"""These are not worth a line when they are zero."""

SIMULATED = "simulated"
ALL_VCPUS = -1
TIME_TOLERANCE = 0.02
"""By how much the ledger's running time may differ from Xen's cpu_time."""

MAX_MARGIN = 0.2
"""An estimate that may be off by more than this share is withheld."""

DISAGREEMENT = (
    "Xen's trace contradicts itself or Xen's cpu_time. Where it does, running time is cpu_time, "
    "the rest is unknown, and switches are not counted. One cause is sched-gran=core on a Xen that "
    "does not tell of it: 4.14, or one built without hypfs"
)


class Label(StrEnum):
    MEASURED = "measured"
    """There was a reading at both ends of every run."""
    SAMPLED = "sampled"
    """Overflow samples times the period."""
    ESTIMATED = "estimated"
    """Readings that span several vCPUs were shared out by the rate solved for each."""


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


class Value(NamedTuple):
    amount: int
    label: Label
    margin: float = 0.0
    """For an estimate: the true count is within this share of it in about 19 cases of 20."""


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
    slack: int = 0
    """The most by which the ledger's figures and Xen's cpu_time were not taken at one moment."""
    figures: Counter[Figure] = field(default_factory=Counter)
    shares: Counter[tuple[Figure, int]] = field(default_factory=Counter)
    """Events as the ledger shared them out, with each one's index. `values` corrects them."""
    mixture: Mixture = field(default_factory=Mixture)
    overflows: list[Overflow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    endings: dict[int, str] = field(default_factory=dict)
    """What happened to each domain that has ended, by id."""

    def extended(self, later: "CounterReport") -> "CounterReport":
        """Changes this report, and returns it."""
        self.gap += later.gap
        self.end = later.end
        self.slack = max(self.slack, later.slack)
        self.figures.update(later.figures)
        self.shares.update(later.shares)
        self.mixture.extend(later.mixture)
        self.overflows += later.overflows
        self.notes += [note for note in later.notes if note not in self.notes]
        self.endings = later.endings | self.endings
        return self

    def check_times(self, contradicted: bool = False) -> None:
        """Strike out the ledger's figures of each vCPU whose time Xen counts otherwise, or all."""
        figures, elapsed = self.figures, self.end - self.start - self.gap
        for key, cpu_time in [(key, n) for key, n in figures.items() if key.name == CPU_TIME]:
            running, unknown = (key._replace(name=name) for name in (RUNNING, UNKNOWN))
            # Each end may be off by the slack, and the two clocks drift apart by a little.
            allowed = TIME_TOLERANCE * cpu_time + 2 * self.slack + elapsed // 1000
            missing = cpu_time - figures[running]
            if contradicted or not -allowed <= missing <= allowed + figures[unknown]:
                for name in (WAITING, BLOCKED, PAUSED, SWITCHES, PAUSES, MIGRATIONS, TSC_CYCLES):
                    del figures[key._replace(name=name)]
                figures[running], figures[unknown] = cpu_time, max(elapsed - cpu_time, 0)
                if DISAGREEMENT not in self.notes:
                    self.notes.append(DISAGREEMENT)

    def values(self) -> dict[Figure, Value]:
        """The figures, and the estimates that follow from the shares."""
        values = {figure: Value(amount, figure.label) for figure, amount in self.figures.items()}
        corrections = self.mixture.corrections()
        for (figure, event), share in self.shares.items():
            assert figure.domain is not None
            key = vcpu_key(figure.domain, figure.number)
            correction = corrections.get((key, event), Correction())
            amount = max(round(share + correction.amount), 0)
            running, unknown = (
                self.figures[Figure(figure.domain, figure.number, name)]
                for name in (RUNNING, UNKNOWN)
            )
            # It may have run for all of the unknown time, whose events went to nobody.
            margin = correction.margin / max(amount, 1) + unknown / max(running, 1)
            values[figure] = Value(amount, figure.label, margin)
        return values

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
