"""An ELF symbol table, kept as the file has it and unpacked an entry at a time.

pyelftools makes an object for every symbol, which takes seconds for a large image.
"""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from symbolize.elf.file import ElfFile
from symbolize.elf.strings import string_at

SYMBOL_ENTRY = struct.Struct("<IBBHQQ")
_KINDS = ("label", "object", "function")
_BINDINGS = ("local", "global", "weak")
_STT_FUNC, _STT_FILE, _STT_GNU_IFUNC = 2, 4, 10
_MAX_SEARCHES = 64
_MAX_STRETCHES = 4  # a file's code is sorted into cold, start-up, hot and the rest


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    kind: str  # "function", "object", "label" (no type) or "other"
    binding: str = "global"  # or "weak" or "local"


class SymbolTable:
    def __init__(
        self,
        entries: bytes = b"",
        strings: bytes = b"",
        code_sections: frozenset[int] = frozenset(),
    ) -> None:
        self._entries = entries[: len(entries) - len(entries) % SYMBOL_ENTRY.size]
        self.strings = strings
        self._code_sections = code_sections

    @classmethod
    def of(cls, elf: ElfFile, dynamic: bool = False) -> "SymbolTable":
        kind = "SHT_DYNSYM" if dynamic else "SHT_SYMTAB"
        table = next((section for section in elf.sections if section.type == kind), None)
        if table is None or table.link >= len(elf.sections):
            return cls()
        code = frozenset(i for i, s in enumerate(elf.sections) if s.executable)
        return cls(elf.content(table), elf.content(elf.sections[table.link]), code)

    @classmethod
    def from_symbols(cls, symbols: Iterable[Symbol]) -> "SymbolTable":
        """Packs symbols from elsewhere as an ELF would. All of them count as lying in code."""
        entries, strings = bytearray(), bytearray(1)
        for name, address, size, kind, binding in symbols:
            info = _BINDINGS.index(binding) << 4 | _KINDS.index(kind)
            entries += SYMBOL_ENTRY.pack(len(strings), info, 0, 1, address, size)
            strings += name.encode() + b"\0"
        return cls(bytes(entries), bytes(strings), frozenset({1}))

    def __len__(self) -> int:
        return len(self._entries) // SYMBOL_ENTRY.size

    def __getitem__(self, index: int) -> Symbol:
        name, info, _, _, address, size = SYMBOL_ENTRY.unpack_from(
            self._entries, index * SYMBOL_ENTRY.size
        )
        binding = _BINDINGS[info >> 4] if info >> 4 < len(_BINDINGS) else "global"
        code = _STT_FUNC if info & 15 == _STT_GNU_IFUNC else info & 15
        kind = _KINDS[code] if code < len(_KINDS) else "other"
        return Symbol(string_at(self.strings, name), address, size, kind, binding)

    def __iter__(self) -> Iterator[Symbol]:
        """Every defined symbol. Slow on a large image: prefer `find` and `starting_with`."""
        return (self[index] for index in range(len(self)) if self._sections[index])

    def _column(self, code: str, start: int) -> memoryview:
        view = memoryview(self._entries).cast(code)  # type: ignore[call-overload]
        return view[start // view.itemsize :: SYMBOL_ENTRY.size // view.itemsize]

    @cached_property
    def _sections(self) -> memoryview:
        return self._column("H", 6)

    @cached_property
    def _name_offsets(self) -> bytes:
        return self._column("I", 0).tobytes()

    @cached_property
    def addresses(self) -> memoryview:
        return self._column("Q", 8)

    @cached_property
    def sizes(self) -> memoryview:
        return self._column("Q", 16)

    @cached_property
    def _infos(self) -> bytes:
        return self._column("B", 4).tobytes()

    def names(self, indexes: Iterable[int]) -> Iterator[str]:
        offsets = self._column("I", 0)
        return (string_at(self.strings, offsets[index]) for index in indexes)

    def source_file(self, index: int) -> str:
        """The file of a local symbol, which the table lists ahead of that file's symbols."""
        file = self._infos.rfind(_STT_FILE, 0, index)
        known = file >= 0 and self[index].binding == "local" and file not in self._scattered_files
        return self[file].name if known else ""

    @cached_property
    def _scattered_files(self) -> set[int]:
        """Symbols that objcopy has made local, as most of Solo5's are, follow the last file
        whichever they came from. Its functions then seem to lie all over the text."""
        file, placed = -1, []
        for index, info in enumerate(self._infos):
            if info == _STT_FILE:
                file = index
            elif info == _STT_FUNC:  # the binding "local" is 0
                placed.append((self.addresses[index], file))
        stretches = Counter(file for file, _ in groupby(file for _, file in sorted(placed)))
        return {file for file, count in stretches.items() if count > _MAX_STRETCHES}

    def in_code(self) -> list[int]:
        """The indexes of the symbols that lie in executable sections."""
        code = self._code_sections
        return [index for index, section in enumerate(self._sections) if section in code]

    def functions(self) -> list[int]:
        """The indexes of the symbols that are marked as functions."""
        return [index for index in self.in_code() if self._infos[index] & 15 == _STT_FUNC]

    def find(self, name: str) -> Symbol | None:
        return next(self._matching(name.encode() + b"\0"), None)

    def starting_with(self, prefix: str) -> list[Symbol]:
        return list(self._matching(prefix.encode()))

    def _matching(self, text: bytes) -> Iterator[Symbol]:
        # The linker lets one name be the tail of another, so a name may start anywhere.
        offsets = list(_occurrences(self.strings, text))
        if len(offsets) > _MAX_SEARCHES:
            wanted = set(offsets)
            indexes = [i for i, offset in enumerate(self._column("I", 0)) if offset in wanted]
        else:
            indexes = [
                position // 4
                for offset in offsets
                for position in _occurrences(self._name_offsets, offset.to_bytes(4, "little"))
                if position % 4 == 0
            ]
        return (self[index] for index in indexes if self._sections[index])


def _occurrences(haystack: bytes, needle: bytes) -> Iterator[int]:
    position = haystack.find(needle)
    while position >= 0:
        yield position
        position = haystack.find(needle, position + 1)
