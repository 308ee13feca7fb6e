"""A target's memory at one moment, as a recording holds it with each batch."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from agent.recording.tree import Column

MEMORY = "memory"
"""A sink gets a `MemoryReading` as a fact of this kind, before the batch at whose end it held."""
EXEC = "exec"
"""A fact of this kind says that the readings before it were of another program."""

_WORD_RANGE = 2**64
_MAX_ROWS = 4000


class MemoryReading(NamedTuple):
    """Sizes are in bytes, and counts run from the program's start. None is not known."""

    size: int | None = None
    """A guest's memory, or a process's resident size."""
    ocaml_heap: int | None = None
    """The major heap, with its free space."""
    c_heap: int | None = None
    """What is in use of it. On Solo5 that includes all of OCaml's heaps."""
    c_heap_extent: int | None = None
    """The same with its holes."""
    c_heap_limit: int | None = None
    minor_words: int | None = None
    promoted_words: int | None = None
    major_words: int | None = None
    minor_collections: int | None = None
    major_collections: int | None = None


FIGURES = len(MemoryReading._fields)
ROW = 1 + FIGURES
COUNTS = MemoryReading._fields[MemoryReading._fields.index("minor_words") :]


def stored(reading: MemoryReading) -> list[int]:
    """Each figure plus one, and 0 for an unknown one."""
    return [0 if figure is None else (figure + 1) % _WORD_RANGE for figure in reading]


def of_stored(figures: Sequence[int]) -> MemoryReading:
    return MemoryReading._make(figure - 1 if figure else None for figure in figures)


def to_changes(before: Sequence[int], after: Sequence[int]) -> Column:
    """Zigzag-coded, so that most take one byte."""
    changes = (
        (new - old + 2**63) % _WORD_RANGE - 2**63 for old, new in zip(before, after, strict=True)
    )
    return array("Q", [change << 1 if change >= 0 else ~(change << 1) for change in changes])


def with_changes(before: Sequence[int], changes: Column) -> list[int]:
    """Figures that a later release added are left out."""
    if len(changes) < FIGURES:
        raise ValueError("a reading of memory is malformed")
    pairs = zip(before, changes, strict=False)
    return [(old + (change >> 1 ^ -(change & 1))) % _WORD_RANGE for old, change in pairs]


def thinned(rows: Column) -> Column:
    """Bounds a long run's rows of a time and its figures, which stay evenly spread in time."""
    if len(rows) <= _MAX_ROWS * ROW:
        return rows
    step = 2 * (rows[-ROW] - rows[0]) // _MAX_ROWS + 1
    starts = {(rows[at] - rows[0]) // step: at for at in range(ROW, len(rows), ROW)}
    return array("Q", [figure for at in (0, *starts.values()) for figure in rows[at : at + ROW]])
