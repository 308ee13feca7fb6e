"""Finds Lwt in an image, and those of its calls that say what it is doing.

The frame table names each call, so this needs no symbols.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from symbolize.image import Image
from symbolize.ocaml.corrections import has_runtime
from symbolize.ocaml.frametable import RETURN_TO_C, FrameTable, read_frame_table
from symbolize.ocaml.x86_64.closure_calls import called_field, is_indirect_call
from symbolize.ocaml.x86_64.todo_list import todo_lists
from symbolize.words import WORD

MAX_SITES = 128
_MAX_TODO_LISTS = 8
_MAX_CALLS = 10_000
_MAX_FRAME_WORDS = 64
_CALLBACK = re.compile(r"Lwt\.(\w+\.)*callback")
_DISPATCH = re.compile(r"Lwt\.(\w+\.)*iter_callback_list")


class SiteKind(IntEnum):
    CONTINUATION = 0
    """The callback of `bind` or its like calls the program's function."""
    DISPATCH = 1
    """Lwt calls one of a promise's callbacks."""
    RESOLVE = 2
    """It has resolved a promise, and runs all that follows from that."""
    FIRST_CALLBACKS = 3
    """It runs that promise's own callbacks, before the ones that those defer."""


class Site(NamedTuple):
    address: int
    """A lookup address."""
    kind: SiteKind
    live: int
    dead: int
    """Each has a bit for a word of the frame. The collector updates only the live ones."""
    field: int
    """For a continuation: where the callback's closure has the function that it calls."""


class LwtCode(NamedTuple):
    """At link-time addresses."""

    ocaml: range
    generated_end: int
    own: range
    """The code of the module `Lwt`."""
    sites: tuple[Site, ...]
    todo_lists: tuple[int, ...]
    """Variables, one of which may lead to the blocks that OCaml 4 has not finished promoting."""


def find_lwt(image: Image) -> LwtCode | None:
    frames = read_frame_table(image) if has_runtime(image) else None
    if not frames or not frames.has_places:
        return None
    addresses = frames.return_addresses
    for calls in _modules(frames):
        place = next(filter(None, map(frames.outermost_place, calls[:8])), None)
        if place and place.definition.partition(".")[0] == "Lwt":
            sites = filter(None, (_site(image, frames, call) for call in calls[1:_MAX_CALLS]))
            own = range(addresses[calls[0]], addresses[calls[-1]])
            lists = tuple(islice(todo_lists(image, frames.code.stop), _MAX_TODO_LISTS))
            return LwtCode(frames.code, frames.generated_end, own, tuple(sites)[:MAX_SITES], lists)
    return None


def _modules(frames: FrameTable) -> Iterator[range]:
    first = 0
    while first < len(frames):
        yield (calls := frames.module_calls(first))
        first = calls.stop


def _site(image: Image, frames: FrameTable, call: int) -> Site | None:
    place = None if frames.allocates(call) else frames.outermost_place(call)
    previous, address = frames.return_addresses[call - 1 : call + 1]
    size = frames.frame_sizes[call]
    if not place or size == RETURN_TO_C or not WORD <= size <= WORD * _MAX_FRAME_WORDS:
        return None
    name, field = place.definition, 0
    if _DISPATCH.fullmatch(name):
        kind = SiteKind.DISPATCH
    elif name == "Lwt.Resolution_loop.resolve":
        kind = SiteKind.RESOLVE
    elif name == "Lwt.Resolution_loop.run_in_resolution_loop" and is_indirect_call(
        image, previous, address
    ):
        kind = SiteKind.FIRST_CALLBACKS
    elif _CALLBACK.fullmatch(name) and (field := called_field(image, previous, address)):
        kind = SiteKind.CONTINUATION
    else:
        return None
    # The last word is the return address, and a frame pointer may lie before it.
    whole = (1 << size // WORD - 1) - 1
    live = sum({1 << slot // WORD for slot in frames.live_slots(address) if not slot & 1}) & whole
    return Site(address - 1, kind, live, whole & ~live, field)
