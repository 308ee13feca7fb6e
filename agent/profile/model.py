"""A profile: the samples of one or more runs, and the code that they point at."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from agent.recording import columns
from agent.recording.code import Location, ModuleInfo
from agent.recording.facts import Header, Tally
from agent.recording.payloads import TALLY_FIGURES
from agent.recording.tree import Column, Tree


class Thread(NamedTuple):
    """A vCPU of a domain, or a thread of a process."""

    name: str
    """The domain's or the process's, like `id` and `kind`."""
    id: int
    number: int
    kind: str

    @property
    def label(self) -> str:
        return f"{'vCPU' if self.kind == 'domain' else 'thread'} {self.number}"


class Context(NamedTuple):
    """The part of a sample that takes few values. Filters and totals work on these."""

    thread: int
    """An index into `Profile.threads`."""
    event: int
    """An index into `Profile.events`."""
    idle: bool
    end: int


class Row(NamedTuple):
    """One sample."""

    time: int
    """Nanoseconds since `Profile.started`."""
    thread: int
    weight: int
    event: int
    idle: bool
    end: int
    stack: int


class Samples(NamedTuple):
    """Parallel columns, in time order."""

    times: Column
    """Unix time in nanoseconds."""
    weights: Column
    contexts: Column
    stacks: Column

    @classmethod
    def empty(cls) -> "Samples":
        return cls(array("Q"), array("Q"), array("I"), array("I"))


class Stretch(NamedTuple):
    """A batch's tally, left in columns until it is needed."""

    start: int
    figures: Column
    pause_length_steps: Column
    pause_counts: Column

    @property
    def end(self) -> int:
        return self.start + self.figures[0]


@dataclass
class Run:
    """One recording."""

    header: Header
    stretches: list[Stretch] = field(default_factory=list)
    facts: list[tuple[str, Any]] = field(default_factory=list)
    flaw: str = ""
    """Says so if the recording is cut or damaged."""


@dataclass
class Profile:
    runs: list[Run]
    """Oldest first. Never empty."""
    events: list[str]
    threads: list[Thread]
    contexts: list[Context]
    modules: list[ModuleInfo]
    locations: list[Location]
    stacks: Tree
    """Its keys are indexes into `locations`."""
    samples: Samples
    filters: tuple[str, ...] = ()
    """The filters that were applied, in words."""
    unfiltered: "Profile | None" = None
    """Before the filters that the tally cannot follow: by vCPU, event and pattern."""

    @property
    def header(self) -> Header:
        return self.runs[0].header

    @property
    def simulated(self) -> bool:
        return any(run.header.simulated for run in self.runs)

    @property
    def names(self) -> list[str]:
        """Of the domains or processes."""
        return list(dict.fromkeys(run.header.name for run in self.runs))

    @cached_property
    def started(self) -> int:
        """Unix time in nanoseconds."""
        starts = [r.stretches[0].start if r.stretches else r.header.started for r in self.runs]
        return min([*starts, *self.samples.times[:1]])

    @cached_property
    def duration(self) -> int:
        """From the start to the end of the last run, gaps included."""
        ends = [run.stretches[-1].end for run in self.runs if run.stretches]
        return max([self.started, *ends, *self.samples.times[-1:]]) - self.started

    @cached_property
    def tally(self) -> Tally:
        stretches = [stretch for run in self.runs for stretch in run.stretches]
        pauses: Counter[int] = Counter()
        for _, _, steps, counts in stretches:
            for length, count in zip(columns.from_steps(steps, 0), counts, strict=True):
                pauses[length] = pauses.get(length, 0) + count
        sums = {n: sum(s.figures[i] for s in stretches) for i, n in enumerate(TALLY_FIGURES)}
        return Tally(**sums, pauses=pauses)

    @property
    def notes(self) -> list[str]:
        """Caveats that every report repeats."""
        notes = [note for run in self.runs for note in (run.flaw, *run.header.notes)]
        notes += [str(note) for note in self.facts("note")]
        notes += [module.advice for module in self.modules]
        return [note for note in dict.fromkeys(notes) if note]

    def facts(self, kind: str) -> list[Any]:
        """The values given to `Recorder.add_facts`. Their shape is not checked."""
        return [value for run in self.runs for name, value in run.facts if name == kind]

    def stack(self, stack: int) -> list[int]:
        """Indexes into `locations`, leaf first."""
        return self.stacks.path(stack)

    def iter_samples(self, idle: bool = False) -> Iterator[Row]:
        """In time order. Idle samples are included only on request."""
        return self.rows(self.samples, idle)

    def rows(self, samples: Samples, idle: bool) -> Iterator[Row]:
        started, contexts = self.started, self.contexts
        for time, weight, context, stack in zip(*samples, strict=True):
            thread, event, is_idle, end = contexts[context]
            if idle or not is_idle:
                yield Row(time - started, thread, weight, event, is_idle, end, stack)
