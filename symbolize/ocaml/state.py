"""Finds OCaml's runtime in a program's memory, by its structures and without symbols.

Everything starts from the domain state, `Caml_state`, which is laid out by domain_state.tbl. It is
the first thing that the runtime allocates. In OCaml 4 a variable points to it, and in OCaml 5 a
variable points to `all_domains`, whose entries do.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.ocaml.frametable import FrameTable, read_frame_table
from symbolize.words import WORD, ReadMemory, Words

# The index of each field's word. 4.13 and 4.14 have the same layout.
_OCAML_4 = {
    "young_ptr": 1,
    "young_start": 6,
    "young_end": 7,
    "young_middle": 8,
    "minor_heap_wsz": 10,
    "in_minor_collection": 11,
    "custom_table": 15,
    "bottom_of_stack": 26,
    "last_return_address": 27,
    "gc_regs": 28,
    "backtrace_active": 29,
    "backtrace_pos": 30,
    "backtrace_buffer": 31,
    "backtrace_last_exn": 32,
    "local_roots": 36,
    "stat_minor_words": 37,
    "stat_promoted_words": 38,
    "stat_major_words": 39,
    "stat_minor_collections": 40,
    "stat_major_collections": 41,
    "stat_heap_wsz": 42,
    "stat_top_heap_wsz": 43,
    "stat_heap_chunks": 46,
}
_OCAML_5 = {
    "young_ptr": 1,
    "young_start": 2,
    "young_end": 3,
    "current_stack": 5,
    "gc_regs": 11,
    "minor_tables": 12,
    "local_roots": 20,
    "final_info": 22,
    "backtrace_pos": 23,
    "backtrace_active": 24,
    "backtrace_buffer": 25,
    "backtrace_last_exn": 26,
    "minor_heap_wsz": 34,
    "shared_heap": 35,
    "stat_minor_words": 48,
    "stat_promoted_words": 49,
    "stat_major_words": 50,
}
FIELDS = {4: _OCAML_4, 5: _OCAML_5}
_STATE_WORDS = 51
# In OCaml 5's `caml_heap_state`: four lists of pools for each of 32 sizes, two lists of large
# blocks, a number, the owner and then `heap_stats`.
POOL_LISTS = 128
_HEAP_OWNER = WORD * (POOL_LISTS + 3)
POOL_WORDS, LARGE_WORDS = _HEAP_OWNER + WORD, _HEAP_OWNER + 6 * WORD

_ALL_DOMAINS_WORDS = 128 * 40  # the most that the default number of entries take
_MAX_STATIC_SIZE = 16 << 20
_UNKNOWN_STATIC_SIZE = 1 << 20
_MAX_CANDIDATES = 4096


class UnknownRuntime(ImageError):
    """The program has no OCaml runtime that we can read."""


class Statics(NamedTuple):
    """The program's variables that start as zero, as most of the runtime's do."""

    address: int
    words: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.address + WORD * len(self.words)


@dataclass(frozen=True)
class Runtime:
    """All addresses are run-time ones."""

    image: Image
    bias: int
    frames: FrameTable
    major_version: int
    states: tuple[int, ...]
    """One for each of OCaml's domains, the first of which runs the main program."""
    statics: Statics

    @property
    def code(self) -> range:
        return range(self.frames.code.start + self.bias, self.frames.code.stop + self.bias)

    def field(self, state: int, name: str) -> int:
        """The address of a field of a domain state."""
        return state + WORD * FIELDS[self.major_version][name]


def find_runtime(image: Image, read: ReadMemory, bias: int = 0) -> Runtime:
    """What this relies on does not change once the program has started, so it may be running."""
    frames = read_frame_table(image)
    if not frames:
        raise UnknownRuntime(
            f"{image.path} is not a native OCaml program, or is from before OCaml 4.11; "
            "only OCaml's heap can be read"
        )
    words = Words(read)
    statics = _read_statics(image, frames, words, bias)
    end = statics.address
    # The C heap mostly starts just after the image. In this order the state comes early, so that
    # few stray numbers are taken for addresses and read.
    pointers = (word for word in set(statics.words) if not word % WORD)
    for pointer in sorted(pointers, key=lambda word: (word - end) % 2**64)[:_MAX_CANDIDATES]:
        if _is_ocaml_4_state(words, pointer):
            return Runtime(image, bias, frames, 4, (pointer,), statics)
        if states := tuple(_ocaml_5_states(words, pointer)):
            return Runtime(image, bias, frames, 5, states, statics)
    raise UnknownRuntime(
        f"the memory of {image.path} holds no runtime of OCaml 4.13, 4.14 or 5.3, which are the "
        "ones that unikprof can read; if it has only just started, try again"
    )


def _read_statics(image: Image, frames: FrameTable, words: Words, bias: int) -> Statics:
    segment = max(
        image.segments, key=lambda each: (each.memory_size - each.file_size, each.address)
    )
    start = segment.address + segment.file_size
    size = segment.memory_size - segment.file_size
    if image.from_memory:
        # It ends anywhere past the runtime's frame table, which is linked last.
        start, size = frames.table_addresses[-1], _UNKNOWN_STATIC_SIZE
    address = bias + start + -start % WORD
    return Statics(address, words.many(address, min(size, _MAX_STATIC_SIZE) // WORD))


def _read_state(words: Words, address: int, fields: Mapping[str, int]) -> dict[str, int] | None:
    """None unless the fields that describe the minor heap agree with each other."""
    found = words.many(address, _STATE_WORDS)
    state = {name: found[index] for name, index in fields.items()}
    size = state["young_end"] - state["young_start"]
    sound = size > 0 and size == WORD * state["minor_heap_wsz"] and state["backtrace_active"] < 2
    return state if sound else None


def _is_ocaml_4_state(words: Words, address: int) -> bool:
    state = _read_state(words, address, _OCAML_4)
    return (
        state is not None
        and 2 * state["young_middle"] == state["young_start"] + state["young_end"]
        and 0 < state["stat_heap_chunks"] < state["stat_heap_wsz"] <= state["stat_top_heap_wsz"]
    )


def _ocaml_5_states(words: Words, all_domains: int) -> Iterator[int]:
    """An entry starts with its number, its state, and the address of that state's first field."""
    number, state, first_field = words.many(all_domains, 3)
    if number & 0xFFFF_FFFF or state != first_field or not _is_ocaml_5_state(words, state):
        return
    # The size of an entry depends on the C library's mutexes.
    entries = words.many(all_domains, _ALL_DOMAINS_WORDS)
    twice = dict.fromkeys(word for word, following in pairwise(entries) if word == following)
    yield from (state for state in twice if _is_ocaml_5_state(words, state))


def _is_ocaml_5_state(words: Words, address: int) -> bool:
    state = _read_state(words, address, _OCAML_5)
    return state is not None and words.at(state["shared_heap"] + _HEAP_OWNER) == address
