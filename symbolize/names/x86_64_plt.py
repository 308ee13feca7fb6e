"""Names the x86-64 stubs through which a dynamically linked program calls other libraries."""

import re
import struct
from collections.abc import Iterator

from symbolize.elf.symbols import Symbol, SymbolTable
from symbolize.image import Image

_RELOCATION = struct.Struct("<QIIq")
_R_X86_64_IRELATIVE = 37
# [endbr64] [bnd] jmp *slot(%rip)
_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
_SECTIONS = (".plt", ".plt.sec", ".plt.got")


def plt_symbols(image: Image) -> SymbolTable:
    stubs = list(_stubs(image))
    targets = _slot_names(image, {slot for _, _, slot in stubs}) if stubs else {}
    return SymbolTable.from_symbols(
        Symbol(f"{targets[slot]}@plt", start, size, "function")
        for start, size, slot in stubs
        if slot in targets
    )


def _stubs(image: Image) -> Iterator[tuple[int, int, int]]:
    """The start and size of each stub, and the slot that it jumps through."""
    for header in filter(None, map(image.elf.section, _SECTIONS)):
        code = image.read(header.address, header.size)
        size = header.entry_size if header.entry_size in (8, 16) else max(header.alignment, 8)
        for offset in range(0, len(code), size):
            if jump := _JUMP.match(code, offset):
                distance = int.from_bytes(jump[1], "little", signed=True)
                yield header.address + offset, size, header.address + jump.end() + distance


def _slot_names(image: Image, slots: set[int]) -> dict[int, str]:
    dynamic = SymbolTable.of(image.elf, dynamic=True)
    names, resolvers = {}, {}
    for _, data in filter(None, map(image.section, (".rela.plt", ".rela.dyn"))):
        whole = data[: len(data) - len(data) % _RELOCATION.size]
        for slot, kind, index, addend in _RELOCATION.iter_unpack(whole):
            if slot in slots and kind == _R_X86_64_IRELATIVE:
                resolvers[addend] = slot
            elif slot in slots and 0 < index < len(dynamic):
                names[slot] = dynamic[index].name
    if resolvers:  # such a slot is filled by a function that bears the name of what it chooses
        table = image.symbols
        chosen = (table[i] for i, address in enumerate(table.addresses) if address in resolvers)
        for symbol in sorted(chosen, key=lambda symbol: -len(symbol.name)):
            if symbol.kind == "function":
                names[resolvers[symbol.address]] = symbol.name
    return names
