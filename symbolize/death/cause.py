"""Why a guest ended, as far as its last stack shows."""

from collections.abc import Sequence
from typing import NamedTuple

from symbolize.death import x86_64
from symbolize.death.exceptions import last_raised, reported_as_uncaught
from symbolize.image import Image
from symbolize.ocaml.frametable import Place
from symbolize.ocaml.state import UnknownRuntime, find_runtime
from symbolize.words import ReadMemory

# The way out is short, and each frame costs the decoding of a function.
_FRAMES_EXAMINED = 12
# Functions are known by strings that only they use, since `strip` takes their names.
_OCAML_FATAL_ERROR = "Fatal error: "
_OCAML_UNCAUGHT = "Printexc.handle_uncaught_exception"
_SOLO5_ABORT, _SOLO5_ASSERTION = "Solo5: ABORT: ", ": Assertion `"
_ABORT = "Aborted\n"


class Cause(NamedTuple):
    words: str
    """What completes "it ended on", such as `a page fault`."""
    frame: int | None = None
    """The index of the frame that is to blame, if one is."""
    backtrace: Sequence[Place] = ()
    """Of an exception, from where it was raised outwards."""


def find_cause(image: Image, read: ReadMemory, stack: Sequence[int]) -> Cause | None:
    """Outer frames go first, since a fault or a fatal error ends in an abort."""
    frames = stack[:_FRAMES_EXAMINED]
    for index, address in reversed(list(enumerate(frames))):
        if trap := x86_64.trap_at(image, address):
            return Cause(trap, index + 1)
        strings = x86_64.strings_used(image, address)
        caller = stack[index + 1] if index + 1 < len(stack) else 0
        if _OCAML_UNCAUGHT in strings:
            return _exception(image, read, certain=True)
        if _OCAML_FATAL_ERROR in strings:
            message, _, _ = x86_64.string_arguments(image, caller)
            return Cause(_with("a fatal error in OCaml's runtime", message), index + 1)
        if _SOLO5_ABORT in strings:
            _, _, message = x86_64.string_arguments(image, caller)
            what = "a failed assertion" if _SOLO5_ASSERTION in strings else "an abort"
            return Cause(_with(f"{what} in Solo5", message), index + 1)
        if _ABORT in strings:
            return Cause("a call of abort", index + 1)
    # Lwt reports an exception by itself, and then leaves as any program would.
    return _exception(image, read, certain=False)


def _exception(image: Image, read: ReadMemory, certain: bool) -> Cause | None:
    """`certain` says that the runtime's handler of uncaught exceptions is on the stack."""
    unnamed = Cause("an uncaught exception") if certain else None
    try:
        runtime = find_runtime(image, read)
    except UnknownRuntime:
        return unnamed
    if found := reported_as_uncaught(runtime, read):
        return Cause(_with("an uncaught exception", found.name), None, found.backtrace)
    if certain and (found := last_raised(runtime, read)):
        words = f"an uncaught exception; the last one that was raised is {found.name}"
        return Cause(words, None, found.backtrace)
    return unnamed


def _with(words: str, detail: str | None) -> str:
    return f"{words} ({detail.strip()})" if detail else words
