"""Reads lists of symbols: `nm` output, System.map, kallsyms and perf maps."""

import re
from collections.abc import Iterator
from pathlib import Path

from symbolize.elf.source import open_source
from symbolize.elf.strings import MAX_NAME_LENGTH
from symbolize.elf.symbols import Symbol, SymbolTable
from symbolize.errors import ImageError
from symbolize.names.generated import CodeMap, GeneratedCode

MAX_SYMBOL_FILE_SIZE = 64 << 20

_HEX = r"(?:0[xX])?[0-9a-fA-F]"
_NM = re.compile(rf"({_HEX}{{1,16}})\s+(?:({_HEX}{{8,16}})\s+)?([A-Za-z?-])\s+(\S.*)")
_PERF_MAP = re.compile(rf"({_HEX}{{1,16}})\s+({_HEX}{{1,16}})\s+(\S.*)")
_UNDEFINED = re.compile(r"[Uwv]\s+\S.*")
_CODE_BINDINGS = {"T": "global", "t": "local", "W": "weak", "w": "weak", "i": "global"}
_NO_ADDRESS = "aAnNuU?-"


def read_symbol_file(path: Path) -> SymbolTable:
    source = open_source(path, in_proc=True)
    if source.size > MAX_SYMBOL_FILE_SIZE:
        raise ImageError(f"{path} is over the limit of {MAX_SYMBOL_FILE_SIZE >> 20} MiB of symbols")
    content = source.read(0, source.size, "content")
    if content.startswith(b"\x7fELF"):
        raise ImageError(f"{path} is an ELF file, not a list of symbols; give it with --elf")
    lines = _lines(content.decode("utf-8-sig", errors="backslashreplace"))
    symbols = _parse(lines, path)
    if len(symbols) > 1 and not any(symbol.address for symbol in symbols):
        raise ImageError(f"every address in {path} is zero; read kallsyms as root to see them")
    return SymbolTable.from_symbols(symbols)


def parse_perf_map(text: str) -> list[GeneratedCode]:
    """The entries in the order written. Other lines, such as a half-written one, are left out."""
    return list(_perf_map_entries(_lines(text)))


def _lines(text: str) -> list[str]:
    lines = (line.strip()[:MAX_NAME_LENGTH] for line in re.split(r"[\r\n]+", text))
    return [line for line in lines if line and line[0] != "#" and not _UNDEFINED.fullmatch(line)]


def _parse(lines: list[str], path: Path) -> list[Symbol]:
    # `1000 b name` fits both formats, but only nm has the type T.
    symbols = list(_nm_symbols(lines))
    if not any(symbol.kind == "function" for symbol in symbols) or 2 * len(symbols) < len(lines):
        placed = CodeMap()
        for code in _perf_map_entries(lines):
            placed.add(code)
        mapped = [Symbol(code.name, code.start, code.size, "function") for code in placed.codes]
        if len(mapped) >= max(len(symbols), 1):
            return mapped
    if not any(symbol.kind == "function" for symbol in symbols):
        raise ImageError(
            f"{path} lists no functions; expected UTF-8 lines of `ADDRESS TYPE NAME` "
            "(nm -n, System.map, kallsyms) or `START SIZE NAME` (perf map)"
        )
    _refuse_gaps(lines, path)
    return symbols


def _refuse_gaps(lines: list[str], path: Path) -> None:
    """A heading or a prompt is harmless, but a symbol lost would give its code to its neighbour."""
    fits = [bool(_NM.fullmatch(line)) for line in lines]
    first, end = fits.index(True), len(fits) - fits[::-1].index(True)
    if not all(fits[first:end]):
        line = lines[fits.index(False, first)]
        raise ImageError(f"{path} has {line[:60]!r} amid its symbols; expected `ADDRESS TYPE NAME`")


def _nm_symbols(lines: list[str]) -> Iterator[Symbol]:
    for found in filter(None, map(_NM.fullmatch, lines)):
        address, size, letter, rest = found.groups()
        if letter in _NO_ADDRESS:
            continue
        # After the name, kallsyms puts the module and `nm -l` the source line.
        name = re.split(r"\t| \[\w+\]$", rest)[0].rstrip()
        kind = "function" if letter in _CODE_BINDINGS else "object"
        binding = _CODE_BINDINGS.get(letter, "local")
        yield Symbol(name, int(address, 16), int(size or "0", 16), kind, binding)


def _perf_map_entries(lines: list[str]) -> Iterator[GeneratedCode]:
    for found in filter(None, map(_PERF_MAP.fullmatch, lines)):
        yield GeneratedCode(found[3], int(found[1], 16), int(found[2], 16))
