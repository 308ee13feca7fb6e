"""Puts a unit's rows and inlined calls together."""

from collections.abc import Iterable, Iterator

from symbolize.image import Image
from symbolize.lines.inlining import Scope, scopes_around, within
from symbolize.lines.table import LineTable
from symbolize.lines.units import AT_STMT_LIST, Dwarf, Unit
from symbolize.names import Names, SourceLine
from symbolize.ocaml.frametable import read_frame_table
from symbolize.ocaml.mangling import readable

Chain = tuple[SourceLine, ...]


def resolve(image: Image, addresses: Iterable[int], names: Names | None = None) -> dict[int, Chain]:
    """The lines of each address that has any, innermost first. The last is in the real function,
    which is called what `names` calls it."""
    wanted = sorted({address for address in addresses if image.is_text(address)})
    chains: dict[int, Chain] = {}
    for unit, share in _share_out(Dwarf(image), wanted, image.is_text(0)):
        chains.update(_from_unit(unit, share))
    chains.update(_from_frame_table(image, [a for a in wanted if a not in chains]))
    names = names or Names(image)
    return {address: _named(chain, names, address) for address, chain in chains.items()}


def _share_out(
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


def _from_unit(unit: Unit, addresses: list[int]) -> Iterator[tuple[int, Chain]]:
    table = LineTable(unit)
    scopes = scopes_around(unit, addresses)
    for address, (file, line) in table.rows(addresses).items():
        chain = []
        for scope in reversed(scopes.get(address) or [Scope("", 0, 0)]):
            chain.append(SourceLine(scope.name, file, line))
            file, line = table.path(scope.call_file), scope.call_line
        yield address, tuple(chain)


def _from_frame_table(image: Image, addresses: list[int]) -> Iterator[tuple[int, Chain]]:
    frames = read_frame_table(image)
    for address in addresses:
        if frames and (places := frames.places(address + 1)):
            yield address, tuple(SourceLine(readable(p.definition), p.file, p.line) for p in places)


def _named(chain: Chain, names: Names, address: int) -> Chain:
    function = names.function_at(address)
    name = function.name if function else chain[-1].function or f"{address:#x}"
    return (*chain[:-1], chain[-1]._replace(function=name))
