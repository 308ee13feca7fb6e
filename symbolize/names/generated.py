"""Code made at run time, as a perf map or a jitdump describes it."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple


class GeneratedCode(NamedTuple):
    name: str
    start: int
    size: int
    lines: tuple[tuple[int, str, int], ...] = ()  # (address, file, line), in address order

    def position(self, address: int) -> tuple[str, int] | None:
        index = bisect_right(self.lines, address, key=lambda row: row[0])
        return self.lines[index - 1][1:] if index else None


class CodeMap:
    """Ranges that never overlap: new code evicts whatever lay where it was put."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self.codes: list[GeneratedCode] = []

    def add(self, code: GeneratedCode) -> None:
        if code.size <= 0:
            return
        first = bisect_left(self._starts, code.start)
        if first and code.start < self._starts[first - 1] + self.codes[first - 1].size:
            first -= 1
        last = bisect_left(self._starts, code.start + code.size)
        self._starts[first:last] = [code.start]
        self.codes[first:last] = [code]

    def at(self, address: int) -> GeneratedCode | None:
        index = bisect_right(self._starts, address) - 1
        if index >= 0 and address - self._starts[index] < self.codes[index].size:
            return self.codes[index]
        return None
