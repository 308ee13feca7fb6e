"""Finds the file that holds a stripped image's symbols, and proves that it belongs to it."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from symbolize.elf.file import ElfFile
from symbolize.elf.source import BufferSource, FileSource, open_source, unpacked
from symbolize.elf.symbols import SymbolTable
from symbolize.errors import ImageError

SYSTEM_DEBUG_DIR = Path("/usr/lib/debug")
_ENDINGS = (".debug", ".dbg", "-debug")
_PACKED = ("", ".gz", ".xz")
_MAX_LISTED = 64
_MAX_NEIGHBOURS = 4096
_IDENTITY_SIZE = 32  # of an ELF header: up to and including the entry point
_CHUNK = 1 << 20

FitsCode = Callable[[SymbolTable], bool]  # whether these symbols fall where the functions are


class DebugFileSearch(NamedTuple):
    found: ElfFile | None
    rejected: tuple[Path, ...] = ()  # named as its debug file would be, but of another build


def find_debug_file(image: ElfFile, debug_dirs: Sequence[Path], fits: FitsCode) -> DebugFileSearch:
    rejected = []
    named = dict.fromkeys(_named_candidates(image, debug_dirs))
    listed = (path for path in _listed_candidates(image, debug_dirs) if path not in named)
    for path in chain(named, listed):
        with suppress(ImageError):
            candidate = ElfFile(open_source(path))
            if not _adds_to(image, candidate):
                continue
            if _belongs_to(image, candidate, fits):
                return DebugFileSearch(candidate)
            if path in named:
                rejected.append(path)
    return DebugFileSearch(None, tuple(rejected))


def embedded_symbols(image: ElfFile) -> SymbolTable:
    """The functions that .dynsym lacks, which Fedora packs into a stripped file as a small ELF."""
    if section := image.section(".gnu_debugdata"):
        with suppress(ImageError):
            packed = BufferSource(image.path, image.content(section))
            return SymbolTable.of(ElfFile(unpacked(packed)))
    return SymbolTable()


def expected_name(image: ElfFile) -> str:
    """The name under which the debug file is most likely to exist."""
    if image.debug_link:
        return image.debug_link.name
    name = _plain_name(image.path)
    if image.path.parent.name == "mirage-firewall":
        return "qubes-firewall.xen.debug"
    return name + (".dbg" if name.endswith("_xen-x86_64") else ".debug")


def _plain_name(path: Path) -> str:
    return path.stem if path.suffix in _PACKED else path.name


def _named_candidates(image: ElfFile, debug_dirs: Sequence[Path]) -> Iterator[Path]:
    if build_id := image.build_id:
        for root in (*debug_dirs, SYSTEM_DEBUG_DIR):
            yield root / ".build-id" / build_id[:1].hex() / f"{build_id[1:].hex()}.debug"
    name = _plain_name(image.path)
    names = [expected_name(image), name]
    names += [stem + ending for stem in (name, Path(name).stem) for ending in _ENDINGS]
    own_folder = image.path.resolve().parent
    mirror = SYSTEM_DEBUG_DIR / own_folder.relative_to(own_folder.anchor)
    for folder in (*debug_dirs, image.path.parent, own_folder, own_folder / ".debug", mirror):
        for name in names:
            paths = (folder / (name + packed) for packed in _PACKED)
            yield from (path for path in paths if path != image.path)


def _listed_candidates(image: ElfFile, debug_dirs: Sequence[Path]) -> Iterator[Path]:
    """Installing renames an image (Qubes calls every kernel vmlinuz), so names are only hints."""
    beside = () if image.position_independent else (image.path.parent,)
    for folder in (*debug_dirs, *beside):
        endings = _ENDINGS if folder in beside else (*_ENDINGS, ".xen", ".elf")
        with suppress(OSError):
            listed = (path for path in folder.iterdir() if path.name.endswith(endings))
            yield from sorted(islice(listed, _MAX_LISTED))
    if not image.section(".symtab"):
        for folder in dict.fromkeys((*debug_dirs, *beside)):
            with suppress(OSError):
                others = sorted(set(islice(folder.iterdir(), _MAX_NEIGHBOURS)) - {image.path})
                yield from islice(filter(partial(_may_be_unstripped, image), others), _MAX_LISTED)


def _may_be_unstripped(image: ElfFile, path: Path) -> bool:
    """Cheaply, whether this is a larger ELF file of the same type and with the same entry point."""
    try:
        other = FileSource(path)
        own, found = (source.read(0, _IDENTITY_SIZE, "header") for source in (image.source, other))
    except (OSError, ImageError):
        return False
    return other.size > image.source.size and found == own


def _adds_to(image: ElfFile, candidate: ElfFile) -> bool:
    return any(
        candidate.section(name) and not image.section(name) for name in (".symtab", ".debug_info")
    )


def _belongs_to(image: ElfFile, candidate: ElfFile, fits: FitsCode) -> bool:
    """Decides on the strongest evidence that the two files offer."""
    if image.build_id and candidate.build_id:
        return image.build_id == candidate.build_id
    if not _layout(image) or _layout(image) != _layout(candidate):
        return False
    # OCaml's frame table is in .data, and is all that differs when only lines have moved.
    code = [
        s for s in image.sections if (s.executable or s.name == ".data") and image.section(s.name)
    ]
    pairs = [(section, other) for section in code if (other := candidate.section(section.name))]
    if any(section.executable for section, _ in pairs):
        return all(image.content(section) == candidate.content(other) for section, other in pairs)
    if image.debug_link:
        return image.debug_link.checksum == _checksum(candidate)
    return fits(SymbolTable.of(candidate))


def _layout(elf: ElfFile) -> set[tuple[str, int, int]]:
    return {(s.name, s.address, s.size) for s in elf.sections if s.loaded and s.size}


def _checksum(elf: ElfFile) -> int:
    checksum, size = 0, elf.source.size
    for offset in range(0, size, _CHUNK):
        chunk = elf.source.read(offset, min(_CHUNK, size - offset), "content")
        checksum = zlib.crc32(chunk, checksum)
    return checksum
