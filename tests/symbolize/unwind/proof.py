"""Compares the walk with a shadow call stack at every instruction of a simulated guest.

python -m tests.symbolize.unwind.proof [--instructions N] [GUEST...]
"""

import itertools
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from sim.machine.machine import Machine
from symbolize.image import open_image
from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.walker import Walker
from symbolize.x86_64.registers import Register
from tests import guests
from tests.sim.helpers import single_step
from tests.symbolize.unwind.copied_memory import PAGE_SIZE, CopiedMemory
from tests.symbolize.unwind.shadow import ShadowStack
from tests.symbolize.unwind.support import symbol_for

# Enough instructions for the start-up and a few rounds.
PROVED = {
    "ocaml4-torture": 1_500_000,
    "ocaml5-torture": 2_500_000,
    "c-deep": 20_000,
    "pv-split": 20_000,
    "pv-framepointer": 20_000,
}
_SYSTEM_STACK = 512 << 10
_LONGEST_LANDING = 4  # instructions from the reset of rsp to the handler


@dataclass
class GuestState:
    """A guest that is about to run an instruction. Valid until the next one is asked for."""

    registers: list[int]
    callers: list[int]
    landing: bool
    memory: CopiedMemory

    @property
    def pc(self):
        return self.registers[Register.RIP]


def guest_states(elf: Path, root: str, skip: int = 0) -> Iterator[GuestState]:
    """Every instruction once a root function has started, with the callers below that one."""
    image, machine = open_image(elf), Machine(elf)
    start = symbol_for(image, root).address
    while skip:
        skip -= machine.run(skip)[0]
    steps = itertools.dropwhile(lambda step: step[Register.RIP] != start, single_step(machine))
    before = next(steps)
    top = image.symbols.find("stack_top").address
    shadow = ShadowStack(
        image,
        range(top - _SYSTEM_STACK, top + 1),
        lambda address: int.from_bytes(machine.read(address, 8), "little"),
    )
    for after in steps:
        shadow.step(before, after)
        memory = CopiedMemory(lambda address: machine.read(address, PAGE_SIZE))
        yield GuestState(after, shadow.callers, shadow.landing, memory)
        before = after


def compare_with_shadow(walker: Walker, run: Iterator[GuestState]) -> Counter[tuple[str, int]]:
    """Counts each (verdict, pc).

    A truncated walk must still be true as far as it goes. A walk may start at another address than
    the pc only if the guest is about to get there, with those callers.
    """
    verdicts = Counter()
    pending = []
    for number, state in enumerate(run):
        for expectation in list(pending):
            deadline, pc, frames = expectation
            if frames[0] == state.pc or number == deadline:
                verdicts["right" if frames == [state.pc, *state.callers] else "wrong", pc] += 1
                pending.remove(expectation)
        frames, end = walker.walk(state.memory, state.registers)
        truth = [state.pc, *state.callers]
        if end != End.ROOT:
            verdict = "truncated" if frames == truth[: len(frames)] else "truncated and wrong"
        elif frames[0] != state.pc:
            pending.append((number + _LONGEST_LANDING, state.pc, frames))
            continue
        else:
            verdict = "right" if frames == truth and not state.landing else "wrong"
        verdicts[verdict, state.pc] += 1
    return verdicts


def totals(verdicts):
    counts = Counter()
    for (verdict, _), count in verdicts.items():
        counts[verdict] += count
    return counts


def locator(image):
    """A function that gives the symbol at or before an address."""
    symbols = sorted(image.symbols, key=lambda symbol: (symbol.address, symbol.size))
    addresses = [symbol.address for symbol in symbols]
    return lambda address: symbols[bisect_right(addresses, address) - 1]


def faults(verdicts, elf):
    """A line for each address at which a walk was not right, the most frequent first."""
    locate = locator(open_image(elf))
    lines = []
    for (verdict, pc), count in verdicts.most_common():
        if verdict != "right":
            near = locate(pc)
            lines.append(f"{count:8} {verdict} at {pc:#x} {near.name}+{pc - near.address:#x}")
    return lines


@click.command(help=__doc__.splitlines()[0])
@click.option("--instructions", type=click.IntRange(min=1), help="For each guest.")
@click.argument("names", nargs=-1, type=click.Choice(list(PROVED)))
def main(instructions, names):
    wrong = 0
    for name in names or PROVED:
        elf = guests.build(name)
        walker = Walker([(build_table(open_image(elf)), 0)])
        run = itertools.islice(
            guest_states(elf, guests.GUESTS[name].root), instructions or PROVED[name]
        )
        verdicts = compare_with_shadow(walker, run)
        counts = totals(verdicts)
        addresses = len({pc for _, pc in verdicts})
        click.echo(f"{name}: {counts.total():,} instructions at {addresses:,} addresses")
        for verdict in ("right", "truncated", "truncated and wrong", "wrong"):
            click.echo(f"  {counts[verdict] / counts.total():9.4%} {verdict} ({counts[verdict]:,})")
        for line in faults(verdicts, elf)[:20]:
            click.echo(line)
        wrong += counts["wrong"]
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
