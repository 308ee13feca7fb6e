"""The modules' global variables, and their names.

`caml_globals` has an entry for each module, in the order in which they are initialised. That leads
to a list of static blocks whose fields are the variables. Both lists end with a zero.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from symbolize.errors import HeapError
from symbolize.ocaml.frametable import Place
from symbolize.ocaml.heap.frames import Holder
from symbolize.ocaml.heap.roots import FunctionAt
from symbolize.ocaml.mangling import readable
from symbolize.ocaml.state import Runtime
from symbolize.ocaml.x86_64.initialisers import definitions
from symbolize.words import WORD, Words

_MAX_STARTUP_DATA = 4 << 20
_MAX_VARIABLES = 1 << 20
_MAX_CODE_READ = 4 << 20
_TABLES_OF_NO_MODULE = 2  # the start-up code's and the runtime's


class Global(NamedTuple):
    holder: Holder
    value: int


def global_variables(
    runtime: Runtime, words: Words, function_at: FunctionAt, in_heap: Callable[[int], object]
) -> Iterator[Global]:
    """Those whose values are in the heap."""
    tables = [table + runtime.bias for table in runtime.frames.table_addresses]
    variables_left, code_left = _MAX_VARIABLES, _MAX_CODE_READ
    data = runtime.image.segment_at(tables[0] - runtime.bias)
    for module in _caml_globals(tables, data.address + runtime.bias if data else tables[0], words):
        variables = _variables(words, module, variables_left)
        variables_left -= len(variables)
        held = [(number, *each) for number, each in enumerate(variables) if in_heap(each[1])]
        if not held:
            continue
        # A module's data ends with its frame table, which lists the initialiser's last call first.
        count, last_call = words.many(tables[bisect_left(tables, module)], 2)
        call = last_call - 1 - runtime.bias if count else 0
        start, end = runtime.image.bounds.around(call) or (0, 0)
        end = min(end, start + code_left)
        code_left -= end - start
        places = definitions(runtime.image, runtime.frames, start, end)
        function = function_at(call) if count else None
        name = function.base_name.rpartition(".")[0] if function else ""
        for number, address, value in held:
            place = places.get(address - runtime.bias)
            yield Global(_holder(name or f"module_{module - runtime.bias:x}", number, place), value)


def _holder(module: str, number: int, place: Place | None) -> Holder:
    if place is None:
        return Holder(f"{module}.(global {number})")
    name = readable(place.definition)
    if "." not in place.definition:  # it is bound by a pattern, or comes of an `include`
        name += f".(line {place.line})"
    return Holder(name, "", place.file, place.line)


def _caml_globals(tables: Sequence[int], data_start: int, words: Words) -> Sequence[int]:
    """It lies before the first frame table, and points once into the data before each other."""
    size = min(tables[0] - data_start, _MAX_STARTUP_DATA) & -WORD
    data = words.many(tables[0] - size, size // WORD)
    count, known = len(tables) - _TABLES_OF_NO_MODULE, set(tables)
    modules: dict[int, int] = {}
    for word in reversed(data):
        following = bisect_left(tables, word) if tables[0] < word < tables[-1] else 0
        if not following or following in modules or word in known:
            modules.clear()
            continue
        modules[following] = word
        if len(modules) == count:
            return list(reversed(modules.values()))
    raise HeapError("the list of the program's modules is not where it should be")


def _variables(words: Words, module: int, limit: int) -> list[tuple[int, int]]:
    """Addresses and values."""
    found: list[tuple[int, int]] = []
    entries = range(module, module + WORD * limit, WORD)
    for block in takewhile(bool, map(words.at, entries)):
        count = words.at(block - WORD) >> 10
        if len(found) + max(count, 1) > limit:
            raise HeapError("its modules have more variables than a program can")
        addresses = range(block, block + WORD * count, WORD)
        found += zip(addresses, words.many(block, count), strict=True) if count else [(block, 0)]
    return found
