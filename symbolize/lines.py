"""Source lines and inlined frames, from DWARF or else from the tables of the image's runtime."""

from collections.abc import Iterable

from symbolize.dwarf.lines import find_lines
from symbolize.image import Image
from symbolize.lookup import Names
from symbolize.names import SourceLine, native
from symbolize.runtimes import naming_for

Chain = tuple[SourceLine, ...]


def resolve(image: Image, addresses: Iterable[int], names: Names | None = None) -> dict[int, Chain]:
    """The lines of each address that has any, innermost first. The last is in the real function,
    which is called what `names` calls it."""
    wanted = sorted({address for address in addresses if image.is_text(address)})
    dwarf = image.dwarf()
    found = find_lines(dwarf, wanted, image.is_text(0), lambda symbol: native.demangle(symbol)[0])
    chains = {address: tuple(map(SourceLine._make, lines)) for address, lines in found}
    naming = naming_for(image)
    for address in wanted:
        if address not in chains and (chain := naming.lines_at(address)):
            chains[address] = chain
    names = names or Names(image)
    return {address: _named(chain, names, address) for address, chain in chains.items()}


def _named(chain: Chain, names: Names, address: int) -> Chain:
    function = names.function_at(address)
    name = function.name if function else chain[-1].function or f"{address:#x}"
    return (*chain[:-1], chain[-1]._replace(function=name))
