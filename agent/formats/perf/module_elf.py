"""Turns a module into an ELF file for perf.

perf is never pointed at the original. That may be stripped or compressed, and a Solo5 image has no
build id, so after a rebuild perf would name old samples from the new file without a warning.
"""

from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from agent.formats.perf.elf import Elf, Symbol, build_elf
from agent.profile.resymbolize import recorded_image
from agent.recording.code import JIT_LABEL, Function, ModuleInfo
from agent.recording.modules import MAX_TEXT, Module
from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.lookup import Names
from symbolize.names.jitdump import JitDump

# Code that is spread more widely than this gets names only.
MAX_CODE_SPAN = 512 << 20

_PACKED_START = 0x10000
# With these, all modules fit in one address space, whatever sizes a guest or a symbol file claims.
_MAX_MAPPING, MAX_FUNCTION = 1 << 40, 1 << 28
_DEBUG_SECTIONS = "info abbrev line str line_str str_offsets addr aranges ranges rnglists"


class ModuleElf(NamedTuple):
    elf: Elf
    moved: dict[Function, int] | None = None
    """Where each function starts in the file, if that is not its link-time address."""


def of_live_module(module: Module) -> Elf:
    info = module.info()
    return _build(info, module.image, _all_symbols(module.names) if module.names else [])


def of_recorded_module(module: ModuleInfo, functions: Collection[Function]) -> ModuleElf:
    """The recording gives the names of sampled functions; the image, if still there, the rest."""
    symbols = sorted({Symbol(f.start, f.size, f.name) for f in functions})
    if module.label == JIT_LABEL:
        return _pack(module, functions, _jitted_code(Path(module.path)))
    if image := recorded_image(module):
        recorded = {symbol.address for symbol in symbols}
        symbols += [s for s in _all_symbols(Names(image)) if s.address not in recorded]
    elif module.end - module.start > _MAX_MAPPING or any(
        a.address + a.size > b.address for a, b in pairwise(symbols)
    ):
        return _pack(module, functions, {})
    return ModuleElf(_build(module, image, symbols))


def _all_symbols(names: Names) -> list[Symbol]:
    return [Symbol(f.start, f.size, f.name[:MAX_TEXT]) for f in names.functions()]


def _build(module: ModuleInfo, image: Image | None, symbols: Iterable[Symbol]) -> Elf:
    # perf ends each question to addr2line with address 0, and hangs if that one has an answer.
    start = max((module.start - module.bias) % 2**64, 1)
    span = range(start, min(start + module.end - module.start, 2**64 - 1))
    if not image:
        return build_elf(module.name, span, b"", symbols)
    text = range(max(image.text_ranges[0][0], span.start), min(image.text_ranges[-1][1], span.stop))
    if not 0 < text.stop - text.start <= MAX_CODE_SPAN:
        return build_elf(module.name, span, b"", symbols)
    return build_elf(module.name, text, _code(image, text), symbols, _debug_sections(image))


def _code(image: Image, span: range) -> bytes:
    code = bytearray(len(span))
    for start, end in image.text_ranges:
        start, end = max(start, span.start), min(end, span.stop)
        data = image.read(start, end - start)
        code[start - span.start : start - span.start + len(data)] = data
    return bytes(code)


def _debug_sections(image: Image) -> dict[str, bytes]:
    """They let `perf annotate` show source. Damaged ones cost only that."""
    names = [f".debug_{name}" for name in _DEBUG_SECTIONS.split()]
    try:
        return {name: section.data for name in names if (section := image.section(name))}
    except ImageError:
        return {}


def _pack(
    module: ModuleInfo, functions: Iterable[Function], code: dict[Symbol, bytes]
) -> ModuleElf:
    """Lay functions end to end, since generated code reuses addresses and an ELF file cannot."""
    moved, symbols, pieces, end = {}, [], [], _PACKED_START
    for function in sorted(functions):
        size = min(max(function.size, 1), MAX_FUNCTION)
        moved[function] = end
        symbols.append(Symbol(end, size, function.name))
        pieces.append(code.get(Symbol(function.start, function.size, function.name), b""))
        end += size
    content = b"".join(pieces) if all(pieces) else b""
    return ModuleElf(build_elf(module.name, range(_PACKED_START, end), content, symbols), moved)


def _jitted_code(path: Path) -> dict[Symbol, bytes]:
    try:
        placed = JitDump(path).refresh() if path.is_file() else []
    except (ImageError, OSError):
        return {}
    return {Symbol(c.address, len(c.code), c.name[:MAX_TEXT]): c.code for c in placed}
