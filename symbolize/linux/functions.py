"""The functions of the kernel or of a module, from symbols that have no sizes."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress

from symbolize.names import native
from symbolize.names.function import Function


class Functions:
    """A `FunctionSource`, at addresses less `bias`.

    `symbols` are in order, and each lasts until the next. One without a name ends a stretch of
    code, as the last must. Of several at one address the first counts, as it does for the kernel.
    """

    def __init__(self, symbols: Sequence[tuple[int, str]], bias: int) -> None:
        self.bias = bias
        named = dict(reversed(symbols))
        self._starts = array("Q", sorted(named))
        self._names = list(map(named.__getitem__, self._starts))

    def __len__(self) -> int:
        return len(self._starts)

    def where(self, is_wanted: Callable[[str], object]) -> Iterator[tuple[str, range]]:
        """Each function with such a name, at its run-time addresses."""
        for index in compress(range(len(self._names) - 1), map(is_wanted, self._names)):
            yield self._names[index], range(*self._starts[index : index + 2])

    def name_at(self, address: int) -> str:
        """At a run-time address."""
        index = bisect_right(self._starts, address) - 1
        return self._names[index] if index >= 0 else ""

    def start_at(self, address: int) -> int | None:
        index = bisect_right(self._starts, address + self.bias) - 1
        return self._starts[index] - self.bias if index >= 0 and self._names[index] else None

    def family(self, start: int) -> list[Function]:
        own = bisect_left(self._starts, start + self.bias)
        return [self._function(index) for index in self._namesakes.get(self._names[own], [own])]

    def starts(self) -> Iterable[int]:
        return (start - self.bias for start in compress(self._starts, self._names))

    @cached_property
    def _namesakes(self) -> dict[str, list[int]]:
        counts, found = Counter(self._names), defaultdict(list)
        for index, name in enumerate(self._names):
            if name and counts[name] > 1:
                found[name].append(index)
        return found

    def _function(self, index: int) -> Function:
        symbol, (start, end) = self._names[index], self._starts[index : index + 2]
        name, language = native.demangle(symbol)
        key = native.without_copy_numbers(name)
        return Function(name, symbol, start - self.bias, end - start, "", 0, language, name, key)
