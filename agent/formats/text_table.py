"""Lays out every table that is shown as text."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import BinaryIO

DEFAULT_ROWS = 25
GAP = "  "

Rows = Sequence[Sequence[str]]


def pad_cells(rows: Rows, sides: str, min_widths: Sequence[int] = ()) -> list[list[str]]:
    """Gives the cells of each column one width, aligned left (<) or right (>)."""
    widest = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths = map(max, zip_longest(widest, min_widths, fillvalue=0))
    specs = [f"{side}{width}" for side, width in zip(sides, widths, strict=False)]
    return [[format(*cell) for cell in zip(row, specs, strict=True)] for row in rows]


def align(rows: Rows, sides: str, min_widths: Sequence[int] = (), gap: str = GAP) -> list[str]:
    """The lines of a table."""
    return [gap.join(cells).rstrip() for cells in pad_cells(rows, sides, min_widths)]


def limited(count: int, limit: int | None) -> tuple[int, list[str]]:
    """How many rows to show, and a line that counts the rest, if there are any."""
    shown = min(count, DEFAULT_ROWS if limit is None else limit or count)
    return shown, [f"... and {count - shown:,} more (--limit 0 shows all)"] if shown < count else []


def abridged(lines: list[str], first: int, last: int) -> list[str]:
    """Of a long stack, so many frames at each end."""
    hidden = len(lines) - first - last
    return [*lines[:first], f"... {hidden:,} more", *lines[-last:]] if hidden > 1 else lines


def write_lines(stream: BinaryIO, lines: Iterable[str]) -> None:
    stream.write("".join(f"{line}\n" for line in lines).encode())
