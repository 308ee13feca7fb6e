"""A profile: the samples of one or more runs, and the code that they point at."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

from agent.profile import column_ops
from agent.recording import columns
from agent.recording.code import Location, ModuleInfo
from agent.recording.facts import SNAPSHOT_EVENTS, Header, Tally
from agent.recording.payloads import TALLY_FIGURES
from agent.recording.tree import Column, Tree

_ABRIDGED = (
    "The stacks were too varied to hold, so [rare calls] or [rare addresses] stands for the rarest "
    "frames. Every sample counts, but callers' totals may be low. `report` on a recording shows "
    "all frames."
)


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


class Interval(NamedTuple):
    """The time that a batch covers, and its tally, left in columns until it is needed."""

    start: int
    figures: Column
    pause_length_steps: Column
    pause_counts: Column
    states: Column

    @property
    def end(self) -> int:
        return self.start + self.figures[0]


def merge_intervals(intervals: list[Interval]) -> Interval:
    every_length, counts = array("Q"), array("Q")
    for interval in intervals:
        every_length += columns.from_steps(interval.pause_length_steps, 0)
        counts += interval.pause_counts
    lengths = Tree()
    sums = column_ops.sum_by(
        column_ops.split_pairs(lengths.number(every_length))[1], counts, lengths.size
    )
    figures = [
        sum(each.figures[i] for each in intervals) % 2**64 for i in range(len(TALLY_FIGURES))
    ]
    by_figure = zip_longest(*(each.states for each in intervals), fillvalue=0)
    states = [sum(times) % 2**64 for times in by_figure]
    start = intervals[0].start if intervals else 0
    steps = columns.to_steps(lengths.keys[1 : lengths.size])
    return Interval(start, array("Q", figures), steps, sums[1:], array("Q", states))


class Stall(NamedTuple):
    """A stretch in which Lwt's event loop did not turn, in Unix time. Its last sample ends it."""

    start: int
    end: int
    thread: int
    """An index into `Profile.threads`."""

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass
class Run:
    """One recording."""

    header: Header
    intervals: list[Interval] = field(default_factory=list)
    facts: list[tuple[str, Any]] = field(default_factory=list)
    damage: str = ""
    """A note for the user, if the recording is cut short or damaged."""
    memory: Column = field(default_factory=lambda: array("Q"))
    """Row after row: the Unix time of a reading of memory, and then its figures as stored."""
    stalls: dict[tuple[int, int], int] = field(default_factory=dict)
    """The end of each `Stall`, by its start and its thread."""


@dataclass
class Profile:
    runs: list[Run]
    """Oldest first. Never empty."""
    events: list[str]
    threads: list[Thread]
    contexts: list[Context]
    repeats: Column
    """For each context, how many samples a row stands for: 1, unless the profile is condensed."""
    modules: list[ModuleInfo]
    locations: list[Location]
    stacks: Tree
    """Its keys are indexes into `locations`."""
    samples: Samples
    applied_filters: tuple[str, ...] = ()
    """In words."""
    unfiltered: "Profile | None" = None
    """Before the filters that the tally cannot follow: by vCPU, event and pattern."""
    resolution: int = 0
    """In a condensed profile, times are rounded down to multiples of this from the start."""
    whole_functions: bool = False
    """In a condensed profile, one address and its line stand for all of a function."""
    abridged: bool = False
    """Whether a condensed profile has marker frames in place of its rarest ones."""
    source: str = ""
    """The files that the user named."""
    alternate: Samples | None = None
    """If any sample is in an Lwt callback: all of them again, with the other kind of stack."""
    awaited: bool = False
    """Whether `samples` have await stacks, and not physical ones. See `with_stacks`."""

    @property
    def header(self) -> Header:
        return self.runs[0].header

    @property
    def simulated(self) -> bool:
        return any(run.header.simulated for run in self.runs)

    @property
    def is_snapshot(self) -> bool:
        return all(event in SNAPSHOT_EVENTS for event in self.events)

    @property
    def names(self) -> list[str]:
        """Of the domains or processes."""
        return list(dict.fromkeys(run.header.name for run in self.runs))

    @cached_property
    def started(self) -> int:
        """Unix time in nanoseconds."""
        starts = [r.intervals[0].start if r.intervals else r.header.started for r in self.runs]
        return min([*starts, *self.samples.times[:1]])

    @cached_property
    def duration(self) -> int:
        """From the start to the end of the last run, gaps included."""
        ends = [run.intervals[-1].end for run in self.runs if run.intervals]
        return max([self.started, *ends, *self.samples.times[-1:]]) - self.started

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """The start and end of each stretch in which anything was being recorded."""
        runs = (run.intervals for run in self.runs if run.intervals)
        spans: list[tuple[int, int]] = []
        for start, end in sorted((each[0].start, each[-1].end) for each in runs):
            if spans and start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, max(start, end)))
        return spans

    @property
    def recorded_time(self) -> int:
        """Runs side by side count once."""
        return sum(end - start for start, end in self.spans)

    @cached_property
    def tally(self) -> Tally:
        whole = merge_intervals([interval for run in self.runs for interval in run.intervals])
        lengths = columns.from_steps(whole.pause_length_steps, 0)
        pauses = Counter(dict(zip(lengths, whole.pause_counts, strict=True)))
        figures = dict(zip(TALLY_FIGURES, whole.figures, strict=True))
        return Tally(**figures, pauses=pauses, states=Counter())

    @property
    def notes(self) -> list[str]:
        """Caveats that every report repeats."""
        notes = [note for run in self.runs for note in (run.damage, *run.header.notes)]
        notes += [str(note) for note in self.facts("note")]
        notes += [module.advice for module in self.modules]
        if self.abridged:
            notes.append(_ABRIDGED)
        return [note for note in dict.fromkeys(notes) if note]

    def facts(self, kind: str) -> list[Any]:
        """The values given to `Recorder.add_facts`. Their shape is not checked."""
        return [value for run in self.runs for name, value in run.facts if name == kind]

    def counts(self, samples: Samples) -> Column:
        """How many samples each row stands for."""
        return column_ops.take(self.repeats, samples.contexts)

    def totals(self, samples: Samples, groups: Column, size: int) -> list[Column]:
        """The number and the weight of the samples in each group."""
        return [column_ops.sum_by(groups, c, size) for c in (self.counts(samples), samples.weights)]

    def by_context(self) -> Iterator[tuple[Context, int, int]]:
        """Each context that has samples, with their number and their weight."""
        sums = self.totals(self.samples, self.samples.contexts, len(self.contexts))
        return (row for row in zip(self.contexts, *sums, strict=True) if row[1])

    def stack(self, stack: int) -> list[int]:
        """Indexes into `locations`, leaf first."""
        return self.stacks.path(stack)
