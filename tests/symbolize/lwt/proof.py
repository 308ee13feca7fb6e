"""Compares await stacks with the guest's own record of who asked for its work.

python -m tests.symbolize.lwt.proof [--steps N] [--stride N]
"""

import random
import sys
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path

import click

from agent.recording.await_stacks import AwaitStacks
from agent.recording.facts import Sample
from agent.sampling.turns import Turns
from agent.targets.image_options import ImageOptions
from agent.targets.xen.kernel import Kernel
from sim.machine.machine import Machine
from symbolize.address_space import AddressSpace
from symbolize.image import open_image
from symbolize.module_map import ModuleMap
from symbolize.unwind.end import End
from symbolize.unwind.memory import Memory
from tests.symbolize.lwt.waiting import Scenario, build, line_of
from tests.symbolize.unwind.copied_memory import PAGE_SIZE, CopiedMemory

_PAST_START_UP = 5_000_000
_WORK = line_of("work")


class Proof:
    """`unikprof` sees `image`, which may be a stripped copy of `elf`."""

    def __init__(self, elf, image=None):
        self.machine = Machine(elf)
        self._askers = open_image(elf).symbols.find("askers").address
        kernel = Kernel(open_image(image or elf), "guest", True, ImageOptions())
        space = AddressSpace(Memory(), [kernel.loaded])
        self._walker, self._reader = space.walker, space.callback_reader()
        self._stacks = AwaitStacks(ModuleMap([kernel.module]))
        self._function_at = kernel.module.names.function_at
        self.collecting = Counter()
        """The verdicts during collections."""
        self.run(_PAST_START_UP)

    def run(self, instructions):
        while instructions:
            instructions -= self.machine.run(instructions)[0]

    def truth(self):
        """The lines of those who wait, innermost first. Empty outside `work`."""
        return list(self.machine.read(self._askers, 8).rstrip(b"\0"))

    def await_stack(self):
        """Its functions, innermost first, and its end."""
        memory = CopiedMemory(lambda address: self.machine.read(address, PAGE_SIZE))
        registers = self.machine.processors[0].registers()
        frames, end, state = self._reader.walk(memory, self._walker, registers)
        sample = Sample(0, 0, 0, 0, False, end, frames, *Turns().read(0, end, state, 1))
        addresses = memoryview(self._stacks.of(sample)).cast("Q")
        return list(map(self._function_at, addresses)), (sample.waiters or sample).end

    def verdict(self):
        """A chain that is marked must still be true as far as it goes."""
        functions, end = self.await_stack()
        lines = [f.line for f in functions if f and f.file == "waiting.ml"]
        found = [
            line for line, _ in groupby(lines[lines.index(_WORK) + 1 :] if _WORK in lines else [])
        ]
        truth = self.truth()
        if end == End.ROOT:
            verdict = "right" if found == truth else f"wrong: {found} for {truth}"
        else:
            verdict = "marked" if found == truth[: len(found)] else f"wrong: {found} in {truth}"
        self.collecting[verdict] += any(f and f.name.startswith("caml_call_gc") for f in functions)
        return verdict

    def verdicts(self, count, stride, seed=1):
        """At so many instructions within `work`, which lie `stride` apart on average."""
        chance, verdicts, askers = random.Random(seed), Counter(), set()
        while verdicts.total() < count:
            self.run(chance.randint(1, 2 * stride - 1))
            if truth := self.truth():
                verdicts[self.verdict()] += 1
                askers.update(truth)
        return verdicts, askers


@click.command(help=__doc__.splitlines()[0])
@click.option("--steps", default=300_000, help="For each guest.")
@click.option("--stride", default=1, help="The mean number of instructions in a step.")
def main(steps, stride):
    wrong = False
    for version in (4, 5):
        for scenario in (Scenario.EVERY_FORM, Scenario.SMALL_HEAP):
            with tempfile.TemporaryDirectory() as folder:
                verdicts, _ = Proof(build(version, scenario, Path(folder))).verdicts(steps, stride)
            click.echo(f"OCaml {version}, {scenario.name.lower()}:")
            for verdict, count in verdicts.most_common(12):
                click.echo(f"  {count / steps:9.4%} {verdict} ({count:,})")
            wrong |= not verdicts.keys() <= {"right", "marked"}
    sys.exit(wrong)


if __name__ == "__main__":
    main()
