"""Captures a snapshot of each unwinding fault. The expected frames come from the shadow stack.

python -m tests.symbolize.unwind.capture [NAME...]
"""

import itertools
import re
from typing import NamedTuple

import click

from symbolize.dwarf.frame_section import FrameSection
from symbolize.image import open_image
from symbolize.ocaml.x86_64.runtime import find_runtime
from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.inputs import read_inputs
from symbolize.unwind.walker import Walker
from tests import guests
from tests.symbolize.unwind.proof import guest_states, locator
from tests.symbolize.unwind.snapshot import Snapshot, encode

_MAX_INSTRUCTIONS = 5_000_000
_SMALL_FUNCTION = 1024  # bytes; of a larger one only the code around a frame is kept


class Fault(NamedTuple):
    """The first instruction that starts with `code`, where the stack's symbols match `stack`."""

    stack: str  # a regular expression over "leaf;caller;..."
    code: str = ""
    landing: int = 0  # instructions until a raise reaches its handler


_BOTH = {
    "collection-inside-try": Fault(r"caml_garbage_collection;caml_call_gc;\S*collect_inside_try"),
    "bounds-error-inside-try": Fault(r"caml_array_bound_error\w*;(caml_c_call;)?\S*raise_excep"),
    "raise-with-backtrace": Fault(r"caml_stash_backtrace;caml_raise_exn;\S*reraise", "c3"),
    "raise-from-c": Fault(r"caml_stash_backtrace;caml_raise_ex\w+;[^;]*(;\S*)?raise_exceptions"),
    "raise-reaching-handler": Fault(r"caml_raise_exn;\S*raise_exceptions", "c3", landing=1),
    "inline-raise": Fault(r"\S*raise_exceptions_\d+;", "41 5b 41 ff e3", landing=2),
    "exception-leaving-callback": Fault(r"caml_start_program;", "48 83 c8 02"),
}
_OCAML4 = {
    "raise-before-first-entry": Fault(r"caml_next_frame_descriptor;\w+;caml_raise_exn;", "c3"),
}
_OCAML5 = {
    "stack-growth": Fault(r"caml_try_realloc_stack;caml_call_realloc_stack;\S*grow_stack"),
    "stack-arguments": Fault(r"scramble;torture_stack_arguments;", "c3"),
    "noalloc-call": Fault(r"scramble;torture_noalloc;", "5b"),
    "callback-in-fiber": Fault(r"\S*collect_inside_try_\d+;.*caml_start_program;.*caml_runstack"),
    "exception-leaving-fiber": Fault(r"caml_runstack;", "4c 8d 5c 24 10"),
    "resumed-elsewhere": Fault(r"\S*performer_\d+;.*resume_elsewhere"),
}
FAULTS = {
    **{f"ocaml4-{name}": fault for name, fault in (_BOTH | _OCAML4).items()},
    **{f"ocaml5-{name}": fault for name, fault in (_BOTH | _OCAML5).items()},
}


class SnapshotMaker:
    def __init__(self, guest):
        self.elf = guests.build(guest)
        self.image = open_image(self.elf)
        self.locate = locator(self.image)
        self.inputs = read_inputs(self.image)
        self.walker = Walker([(build_table(self.image), 0)])

    def capture(self, wanted):
        """Yields (name, snapshot), and takes each out of `wanted`."""
        run = itertools.islice(guest_states(self.elf, "_start"), _MAX_INSTRUCTIONS)
        for state in run:
            for name, fault in list(wanted.items()):
                if self._matches(state, fault):
                    yield name, self._snapshot(state, run, fault.landing)
                    del wanted[name]
                    break
            if not wanted:
                return

    def _matches(self, state, fault):
        code = bytes.fromhex(fault.code)
        if not re.fullmatch(fault.stack.split(";")[0], self.locate(state.pc).name):
            return False
        stack = ";".join(self.locate(frame).name for frame in (state.pc, *state.callers))
        return re.match(fault.stack, stack) and self.image.read(state.pc, len(code)) == code

    def _snapshot(self, state, run, landing):
        self.walker.walk(state.memory, state.registers)  # copies the pages before they change
        arrived = [state, *itertools.islice(run, landing)][-1]
        frames = [arrived.pc, *arrived.callers]
        text, eh_frame = self._code_around([state.pc, *frames])
        snapshot = Snapshot(
            frames=[f"{frame:x} {self.locate(frame).name}" for frame in frames],
            registers=" ".join(f"{value:x}" for value in state.registers),
            image_size=self.inputs.start + self.inputs.image_size - min(text),
            text=encode(text),
            eh_frame=encode(eh_frame),
            memory=encode(_words(state.memory.pages)),
        )
        return self._minimise(snapshot, frames)

    def _code_around(self, addresses):
        base, content = self.inputs.eh_frame
        raise_exn = self.inputs.start + find_runtime(self.inputs.text).raise_exn
        # The runtime is recognised by the start of caml_raise_exn.
        text, eh_frame = {raise_exn: self.image.read(raise_exn, 20)}, {}
        for start, end, offset in FrameSection(content, base, True).functions():
            for address in (address for address in addresses if start <= address < end):
                small = end - start <= _SMALL_FUNCTION
                low, high = (start, end) if small else (address - 16, address + 16)
                text[low] = self.image.read(low, high - low)
                common = offset + 4 - _u32(content, offset + 4)
                for at in (common, offset):
                    eh_frame[base + at] = content[at : at + 4 + _u32(content, at)]
        return text, eh_frame

    def _minimise(self, snapshot, frames):
        """Drops each word without which the walk is still right."""
        walker = snapshot.walker()
        if snapshot.walk(walker) == (frames, End.ROOT):
            for address in list(snapshot.memory):
                word = snapshot.memory.pop(address)
                if snapshot.walk(walker) != (frames, End.ROOT):
                    snapshot.memory[address] = word
        return snapshot


def _u32(content, offset):
    return int.from_bytes(content[offset : offset + 4], "little")


def _words(pages):
    return {
        address + at: page[at : at + 8]
        for address, page in pages.items()
        for at in range(0, len(page or b""), 8)
        if any(page[at : at + 8])
    }


@click.command(help=__doc__.splitlines()[0])
@click.argument("names", nargs=-1, type=click.Choice(list(FAULTS)))
def main(names):
    for version, chosen in itertools.groupby(sorted(names or FAULTS), lambda name: name[:6]):
        wanted = {name: FAULTS[name] for name in chosen}
        for name, snapshot in SnapshotMaker(f"{version}-torture").capture(wanted):
            snapshot.save(name)
            click.echo(f"{name}: {len(snapshot.frames)} frames, {len(snapshot.memory)} words")
        if wanted:
            raise click.ClickException(f"the guest never showed {', '.join(wanted)}")


if __name__ == "__main__":
    main()
