"""The figures of `Gc.quick_stat`, read from outside."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from symbolize.ocaml.state import LARGE_WORDS, POOL_WORDS, Runtime
from symbolize.ocaml.x86_64.logged_variables import logged_variable
from symbolize.words import WORD, ReadMemory, Words

_WORD_COUNTS = ("stat_minor_words", "stat_promoted_words", "stat_major_words")


class GcStats(NamedTuple):
    heap_words: int
    minor_words: int
    promoted_words: int
    major_words: int
    minor_collections: int | None
    major_collections: int | None
    """These two are None if the runtime's code does not show where it keeps them."""


class GcCounters:
    """Read the word at each of `addresses` at one moment, and give the words to `decode`.

    It covers the domains that the runtime had when it was found.
    """

    def __init__(self, runtime: Runtime, read: ReadMemory) -> None:
        self._ocaml_4 = runtime.major_version == 4
        self._places = _ocaml_4(runtime) if self._ocaml_4 else _ocaml_5(runtime, Words(read))
        self.addresses = [address for _, address in self._places]

    def decode(self, words: Sequence[int]) -> GcStats:
        sums: dict[str, int] = {}
        for (name, _), word in zip(self._places, words, strict=True):
            is_double = self._ocaml_4 and name in _WORD_COUNTS
            sums[name] = sums.get(name, 0) + (_from_double(word) if is_double else word)
        # OCaml 4 adds what has been allocated since the last collection, and OCaml 5 does not.
        young = max(sums.get("young_end", 0) - sums.get("young_ptr", 0), 0) // WORD
        return GcStats(
            sums["stat_heap_wsz"],
            sums["stat_minor_words"] + young,
            sums["stat_promoted_words"],
            sums["stat_major_words"] + sums.get("allocated_words", 0),
            sums.get("stat_minor_collections"),
            sums.get("stat_major_collections"),
        )


def _ocaml_4(runtime: Runtime) -> list[tuple[str, int]]:
    collections = ("stat_minor_collections", "stat_major_collections")
    names = (*_WORD_COUNTS, *collections, "stat_heap_wsz", "young_end", "young_ptr")
    fields = [(name, runtime.field(runtime.states[0], name)) for name in names]
    return fields + _logged(runtime, allocated_words=b"allocated_words = %lu\n")


def _ocaml_5(runtime: Runtime, words: Words) -> list[tuple[str, int]]:
    places = _logged(
        runtime,
        stat_minor_collections=b"minor_collections: %ld\n",
        stat_major_collections=b"major_collections: %ld\n",
    )
    for state in runtime.states:
        heap = words.at(runtime.field(state, "shared_heap"))
        places += [(name, runtime.field(state, name)) for name in _WORD_COUNTS]
        places += [("stat_heap_wsz", heap + POOL_WORDS), ("stat_heap_wsz", heap + LARGE_WORDS)]
    return places


def _logged(runtime: Runtime, **messages: bytes) -> list[tuple[str, int]]:
    statics = range(
        runtime.statics.address - runtime.bias, runtime.statics.end - runtime.bias, WORD
    )
    found = {name: logged_variable(runtime.image, text, statics) for name, text in messages.items()}
    return [(name, address + runtime.bias) for name, address in found.items() if address]


def _from_double(word: int) -> int:
    (number,) = struct.unpack("<d", word.to_bytes(WORD, "little"))
    return int(number) if 0 <= number < 2**63 else 0
