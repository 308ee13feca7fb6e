"""Says which definition a piece of compiled OCaml belongs to, from the calls that it makes."""

from collections import Counter
from itertools import takewhile

from symbolize.image import Image
from symbolize.ocaml.frametable import FrameTable, Place
from symbolize.ocaml.mangling import readable

_MAX_CALLS_POLLED = 64
_CALL, _CALL_SIZE = b"\xe8", 5


def definition_of(frames: FrameTable, start: int, end: int) -> Place | None:
    """The readable name, file and first known line of the function at [start, end).

    A local function that is only ever jumped to lends its name to calls in its parent, so the
    parent is what the names have in common. In a module's initialiser, that is just the module.
    """
    calls = frames.calls_within(start, end)
    polled = calls[:: len(calls) // _MAX_CALLS_POLLED + 1]
    places = [place for index in polled if (place := frames.outermost_place(index))]
    if not places:
        return None
    paths = sorted({place.definition for place in places}, key=len)
    columns = zip(*(path.split(".") for path in paths), strict=False)
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns)]
    shared = shared or paths[0].split(".")
    name = ".".join(shared if len(shared) > 1 else (*shared, "entry"))
    file = next(place.file for place in places if place.definition == paths[0])
    line = min((place.line for place in places if place.file == file and place.line), default=0)
    return Place(readable(name), file, line)


def module_at(frames: FrameTable, start: int, end: int) -> str | None:
    """The module of a function whose own calls say nothing, if it lies amid that module's."""
    own = frames.calls_within(start, end)
    if own:
        first = last = own[0]
    else:
        first, last = own.start - 1, own.start
    if first < 0 or last >= len(frames) or not frames.in_one_module(first, last):
        return None
    calls = frames.module_calls(first)[:_MAX_CALLS_POLLED]
    place = next(filter(None, map(frames.outermost_place, calls)), None)
    return readable(place.definition.partition(".")[0]) if place else None


def find_gc_entry(image: Image, frames: FrameTable) -> int | None:
    """The address of `caml_call_gc`, which is what allocation sites call."""
    targets: Counter[int] = Counter()
    for address in frames.allocation_sites(_MAX_CALLS_POLLED):
        call = image.read(address - _CALL_SIZE, _CALL_SIZE)
        if call.startswith(_CALL):
            targets[address + int.from_bytes(call[1:], "little", signed=True)] += 1
    return next((target for target, n in targets.most_common(1) if 2 * n > targets.total()), None)
