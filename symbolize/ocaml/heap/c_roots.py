"""The values that C code and the runtime itself keep: global and local roots, and finalisers."""

from collections.abc import Callable, Iterator
from itertools import islice

from symbolize.ocaml.state import Runtime
from symbolize.words import PAGE_SIZE, WORD, Words

_MAX_VALUES = 2_000_000  # of each sort
_MAX_CANDIDATES = 64
_SKIP_LEVELS = 17
_SKIP_LINK = 2 * WORD  # a cell has a key, a datum and then its links
_LOCAL_TABLES = 5
_FIRST_FINALISERS = 30  # the table doubles from here
_FINALISER_WORDS = 3  # the function, the value and an offset
_FINAL_INFO_TABLES = (0, 5 * WORD)


def c_roots(runtime: Runtime, words: Words) -> list[int]:
    addresses = islice(_global_roots(runtime, words), _MAX_VALUES)
    local = islice(_local_roots(runtime, words), _MAX_VALUES)
    return [words.at(address) for group in (addresses, local) for address in group]


def finalisers(runtime: Runtime, words: Words, is_closure: Callable[[int], bool]) -> list[int]:
    """The functions. The values that they wait for are not kept by them."""
    found: list[int] = []
    for table, _, count, _ in islice(_finaliser_tables(runtime, words), _MAX_CANDIDATES):
        if is_closure(words.at(table)):
            count = min(count, _MAX_VALUES - len(found))
            found += words.many(table, _FINALISER_WORDS * count)[::_FINALISER_WORDS]
    return found


def _global_roots(runtime: Runtime, words: Words) -> Iterator[int]:
    """They are the keys of three skip lists, which are the only ones whose data are all zero."""
    statics = runtime.statics.words
    heads = (at for at in range(len(statics) - _SKIP_LEVELS) if statics[at] > PAGE_SIZE)
    for at in islice((at for at in heads if _is_skip_list(statics, at)), _MAX_CANDIDATES):
        last = 0
        for cell in words.chain(statics[at], _SKIP_LINK, _MAX_VALUES):
            key, datum = words.many(cell, 2)
            if datum or key % WORD or key <= last:
                break
            last = key
            yield key


def _is_skip_list(statics: tuple[int, ...], at: int) -> bool:
    """A link for each level, and then the highest level in use."""
    level = statics[at + _SKIP_LEVELS]
    if level >= _SKIP_LEVELS:
        return False
    used, unused = statics[at : at + level + 1], statics[at + level + 1 : at + _SKIP_LEVELS]
    return all(link > PAGE_SIZE and not link % WORD for link in used) and not any(unused)


def _local_roots(runtime: Runtime, words: Words) -> Iterator[int]:
    """What `CAMLparam` and `CAMLlocal` declare."""
    for state in runtime.states:
        first = words.at(runtime.field(state, "local_roots"))
        for block in words.chain(first, 0, _MAX_VALUES):
            _, table_count, length, *tables = words.many(block, 3 + _LOCAL_TABLES)
            for table in tables[:table_count]:
                yield from range(table, table + WORD * length, WORD)


def _finaliser_tables(runtime: Runtime, words: Words) -> Iterator[tuple[int, ...]]:
    """Each is an address, how many entries are old, how many there are, and its capacity."""
    if runtime.major_version == 5:
        for state in runtime.states:
            info = words.at(runtime.field(state, "final_info"))
            yield from (words.many(info + offset, 4) for offset in _FINAL_INFO_TABLES)
        return
    statics = runtime.statics.words
    capacities = {_FIRST_FINALISERS << shift for shift in range(32)}
    for at in range(3, len(statics)):
        if statics[at] in capacities and statics[at - 2] <= statics[at - 1] <= statics[at]:
            yield statics[at - 3 : at + 1]
