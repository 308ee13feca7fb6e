"""Finds the inlined calls that an address lies within."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from symbolize.dwarf.forms import Attributes
from symbolize.dwarf.units import AT_NAME, Span, Unit

_AT_ORIGIN, _AT_SPECIFICATION, _AT_CALL_FILE, _AT_CALL_LINE = 0x31, 0x47, 0x58, 0x59
_AT_LINKAGE_NAMES = (0x6E, 0x2007)
_MAX_REFERENCES = 8
_MAX_DEPTH = 256

Demangle = Callable[[str], str]


class Scope(NamedTuple):
    """A function, or a copy of one that was inlined at `call_file` (a number) and `call_line`."""

    name: str
    call_file: int
    call_line: int


def within(addresses: Sequence[int], spans: Iterable[Span]) -> list[int]:
    """Those of the sorted addresses that the spans cover, in order."""
    covered: list[int] = []
    done = 0
    for start, end in sorted(spans):
        first = bisect_left(addresses, start, done)
        done = bisect_left(addresses, end, first)
        covered += addresses[first:done]
    return covered


def scopes_around(
    unit: Unit, addresses: Sequence[int], demangle: Demangle
) -> dict[int, list[Scope]]:
    """For each address, the function that holds it and then each call inlined there."""
    chains: dict[int, list[Scope]] = defaultdict(list)
    enclosing: list[list[int]] = []  # what each open scope covers
    for offset, depth, inlined in unit.scopes():
        del enclosing[depth:]
        if inlined and not (0 < depth < _MAX_DEPTH and enclosing[-1]):
            enclosing.append([])
            continue
        entry = unit.attributes(offset)
        spans = unit.spans(entry)
        covered = within(enclosing[-1] if inlined else addresses, spans)
        unit.dwarf.spend(len(covered))
        if not inlined and any(start == 0 for start, _ in spans):  # perhaps discarded
            covered = [address for address in covered if address not in chains]
        enclosing.append(covered)
        if covered:
            scope = _describe(unit, entry, demangle)
            for address in covered:
                chains[address] = [*chains[address], scope] if inlined else [scope]
    return chains


def _describe(unit: Unit, entry: Attributes, demangle: Demangle) -> Scope:
    file, line = (entry.get(name, (0, 0))[1] for name in (_AT_CALL_FILE, _AT_CALL_LINE))
    return Scope(_name(unit, entry, demangle), file, line)


def _name(unit: Unit, entry: Attributes, demangle: Demangle) -> str:
    """The mangled name has the namespace and class, so it is worth following references for."""
    plain = ""
    for _ in range(_MAX_REFERENCES):
        for attribute in _AT_LINKAGE_NAMES:
            if attribute in entry and (mangled := unit.text(*entry[attribute])):
                return demangle(mangled)
        plain = plain or unit.text(*entry.get(AT_NAME, (0, 0)))
        reference = entry.get(_AT_ORIGIN) or entry.get(_AT_SPECIFICATION)
        if reference is None:
            break
        unit, entry = unit.follow(*reference)
    return plain or "[inlined]"
