"""The tables that the recordings of one profile share, and the limits on their size."""

from array import array
from collections.abc import Callable
from itertools import groupby

from agent.base.errors import AgentError
from agent.profile import column_ops
from agent.profile.code_table import CodeTable
from agent.profile.condense import Condenser, RepeatedContexts
from agent.profile.model import Profile, Run, Samples, Thread, merge_intervals
from agent.profile.numbering import Numbering
from agent.profile.rare_stacks import RARE_CALLS, merge_rare
from agent.recording import memory
from agent.recording.blocks import BlockKind
from agent.recording.tree import Column, Tree

MAX_SAMPLES = 100_000_000
MAX_NODES = 100_000_000
MAX_LOCATIONS = 5_000_000
# A run ends by loading itself in dom0, and a guest can make up new stacks without end.
MAX_CONDENSED_NODES = 1_000_000

_MAX_INTERVALS = 500
_SMALL_SAMPLES, _SMALL_LOCATIONS = 500_000, 100_000


class TooLargeError(AgentError):
    pass


class Merger:
    def __init__(
        self, condenser: Condenser | None, take_piece: Callable[[Profile], None] | None = None
    ) -> None:
        self._condenser = condenser
        self._take_piece = take_piece
        self._merged_stacks = False
        self._limits = MAX_SAMPLES, MAX_NODES, MAX_LOCATIONS
        self.runs: list[Run] = []
        self.events = Numbering[str]()
        self.threads = Numbering[Thread]()
        self.contexts = RepeatedContexts()
        self.code = CodeTable(whole_functions=condenser is not None)
        self.stacks = Tree()
        self.samples = Samples.empty()
        self.awaited: Samples | None = None
        """The same samples with their await stacks, from when the first has one."""
        self._await_condenser = Condenser()

    def keep_small(self) -> None:
        """Lowers the limits to what needs no more memory than condensing may."""
        self._limits = _SMALL_SAMPLES, MAX_CONDENSED_NODES, _SMALL_LOCATIONS

    def end_block(self, kind: int) -> None:
        if self._condenser:
            self._condense(self._condenser, self.runs[-1])
            # No later block names a node from before these, and a recorder resets often.
            if kind in (BlockKind.RESET, BlockKind.END):
                self._bound_stacks()
        self._check_size()

    def _condense(self, condenser: Condenser, run: Run) -> None:
        origin = self.runs[0].header.started
        self.samples = condenser.shrink(self.samples, self.contexts, origin)
        self.awaited = self.awaited and self._await_condenser.shrink(
            self.awaited, self.contexts, origin
        )
        if len(run.intervals) > _MAX_INTERVALS:
            # A power of two, so that earlier groups merge whole.
            span = run.intervals[-1].end - run.intervals[0].start
            bits = (2 * span // _MAX_INTERVALS).bit_length()
            groups = groupby(run.intervals, lambda interval: interval.start >> bits)
            run.intervals[:] = [merge_intervals(list(group)) for _, group in groups]
            run.memory = memory.thinned(run.memory)

    def _bound_stacks(self) -> None:
        if self.stacks.size <= MAX_CONDENSED_NODES:
            return
        if self._take_piece:
            self._take_piece(self.profile())
            self.stacks, self.samples, self.awaited = Tree(), Samples.empty(), None
            return
        samples, awaited = self.samples, self.awaited or Samples.empty()
        counts = column_ops.take(self._repeats(), samples.contexts + awaited.contexts)
        marker = self.code.number_marker(RARE_CALLS)
        self.stacks, stacks = merge_rare(
            self.stacks, samples.stacks + awaited.stacks, counts, marker, MAX_CONDENSED_NODES // 2
        )
        self.samples = samples._replace(stacks=stacks[: len(samples.stacks)])
        self.awaited = self.awaited and awaited._replace(stacks=stacks[len(samples.stacks) :])
        self._merged_stacks = True

    def _repeats(self) -> Column:
        return array("Q", [repeats for _, repeats in self.contexts])

    def _check_size(self) -> None:
        counts = len(self.samples.times), self.stacks.size, len(self.code)
        names = "samples", "distinct partial stacks", "addresses and functions"
        for count, limit, what in zip(counts, self._limits, names, strict=True):
            if count > limit:
                raise TooLargeError(f"a report can hold at most {limit:,} {what}. Try fewer files")

    def profile(self) -> Profile:
        if not self.runs:
            raise AgentError("there is no recording to read")
        runs = sorted(self.runs, key=lambda run: run.header.started)
        samples = _in_time_order(self.samples)
        times = samples.times
        if times and not runs[0].header.started <= times[0] <= times[-1] < 2**63:
            raise AgentError("a recording is damaged: it has samples centuries from its start")
        return Profile(
            runs,
            list(self.events),
            list(self.threads),
            [context for context, _ in self.contexts],
            self._repeats(),
            [module for module in self.code.modules if module],
            self.code.locations(),
            self.stacks,
            samples,
            resolution=max(
                each.slice_length for each in (self._condenser, self._await_condenser) if each
            ),
            alternate=self.awaited and _in_time_order(self.awaited),
            whole_functions=self._condenser is not None,
            abridged=self._merged_stacks or self.code.merged_addresses,
        )


def _in_time_order(samples: Samples) -> Samples:
    order = column_ops.sorting_order(samples.times)
    return samples if order is None else Samples(*(column_ops.take(c, order) for c in samples))
