"""Puts a unit's rows and inlined calls together."""

from collections.abc import Iterator

from symbolize.dwarf.inlining import Demangle, Scope, scopes_around, within
from symbolize.dwarf.line_table import LineTable
from symbolize.dwarf.units import AT_STMT_LIST, Dwarf, Unit

Line = tuple[str, str, int]  # function, file, line


def find_lines(
    dwarf: Dwarf, addresses: list[int], text_at_zero: bool, demangle: Demangle
) -> Iterator[tuple[int, list[Line]]]:
    """Those of the sorted addresses that have lines, each with its innermost line first."""
    for unit, share in _assign_to_units(dwarf, addresses, text_at_zero):
        table = LineTable(unit)
        scopes = scopes_around(unit, share, demangle)
        for address, (file, line) in table.rows(share).items():
            chain = []
            for scope in reversed(scopes.get(address) or [Scope("", 0, 0)]):
                chain.append((scope.name, file, line))
                file, line = table.path(scope.call_file), scope.call_line
            yield address, chain


def opening_lines(dwarf: Dwarf, starts: list[int]) -> Iterator[tuple[int, tuple[str, int]]]:
    """The file and line with which the functions at these sorted addresses open."""
    for unit, share in _assign_to_units(dwarf, starts, text_at_zero=False):
        yield from LineTable(unit).rows(share, opening=True).items()


def _assign_to_units(
    dwarf: Dwarf, wanted: list[int], text_at_zero: bool
) -> Iterator[tuple[Unit, list[int]]]:
    """Gives each address to one unit.

    Discarded code is said to lie at 0, where Mini-OS and Unikraft have real code. There the real
    span is taken to be the longest from 0 that runs into no other.
    """
    units = [(unit, unit.spans(unit.root)) for unit in dwarf.units if AT_STMT_LIST in unit.root]
    lowest = min((a for _, spans in units for a, b in spans if 0 < a < b), default=2**64)
    from_zero = [
        (b, unit.offset) for unit, spans in units for a, b in spans if not a and b <= lowest
    ]
    real_end, real_unit = max(from_zero) if from_zero and text_at_zero else (0, 0)
    taken: set[int] = set()
    for unit, spans in units:
        real = [(a, b) for a, b in spans if a or (b, unit.offset) == (real_end, real_unit)]
        covered = within(wanted, real)
        dwarf.spend(len(covered))
        if share := [address for address in covered if address not in taken]:
            taken.update(share)
            yield unit, share
