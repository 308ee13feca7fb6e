"""Finds the image of the kernel, or of a file that a process has mapped. The guest names them."""

import os
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from symbolize.elf.file import ElfFile
from symbolize.elf.source import ByteSource, FileSource, open_source
from symbolize.elf.writer import FILE_HEADER, SECTION_HEADER, SHT_NOBITS
from symbolize.errors import ImageError
from symbolize.image import Image, open_image, parse_image
from symbolize.linux.kernel import LinuxKernel
from symbolize.words import PAGE_SIZE

Pages = dict[int, bytes]


def find_vmlinux(kernel: LinuxKernel, debug_dirs: Sequence[Path]) -> Image | None:
    names = [_by_build_id(kernel.build_id), "vmlinux"]
    if (release := kernel.release) and "/" not in release and not release.startswith("."):
        names += [f"vmlinux-{release}", f"boot/vmlinux-{release}", f"lib/modules/{release}/vmlinux"]
    for path in (folder / name for folder in debug_dirs for name in names):
        with suppress(ImageError):
            if (image := open_image(path)).build_id == kernel.build_id:
                return image
    return None


def open_in(root: Path, path: bytes) -> ByteSource | None:
    """The file at this absolute path under `root`, unless a link leads out of it."""
    if not path.startswith(b"/") or b".." in path.split(b"/"):
        return None
    with suppress(OSError, ImageError):
        # This opens nothing yet, and the check then holds even if the guest swaps a link.
        place = os.open(root / os.fsdecode(path.lstrip(b"/")), os.O_PATH)
        try:
            found = Path(f"/proc/self/fd/{place}")
            if found.readlink().is_relative_to(root.resolve()):
                return FileSource(found)
        finally:
            os.close(place)
    return None


def holds(source: ByteSource, size: int, pages: Pages) -> bool:
    """Whether this is the file of which these pages are in memory. It takes the first to tell."""
    if source.size != size or 0 not in pages:
        return False
    parts = ((index * PAGE_SIZE, page[: size - index * PAGE_SIZE]) for index, page in pages.items())
    return all(source.read(start, len(part), "content") == part for start, part in parts)


def image_from_pages(path: Path, size: int, pages: Pages) -> Image:
    """Its code has zeros where pages are missing, and any other such section is left out."""

    def is_whole(start: int, length: int) -> bool:
        indexes = range(start // PAGE_SIZE, -(-(start + length) // PAGE_SIZE))
        return start + length <= size and all(index in pages for index in indexes)

    content = bytearray(max(size, PAGE_SIZE))
    for index, page in pages.items():
        content[index * PAGE_SIZE : (index + 1) * PAGE_SIZE] = page
    *_, table, _, _, _, _, _, count, names = FILE_HEADER.unpack_from(content)
    if not (is_whole(0, 1) and is_whole(table, count * SECTION_HEADER.size) and names < count):
        raise ImageError(f"the headers of {path} are not in memory")
    image = parse_image(bytes(content), path)
    sections = image.elf.sections
    whole = [s.executable or s.type == "SHT_NOBITS" or is_whole(s.offset, s.size) for s in sections]
    if not whole[names]:
        raise ImageError(f"the headers of {path} are not in memory")
    if all(whole):
        return image
    for index, section in enumerate(sections):
        if not whole[index] or (section.link < count and not whole[section.link]):
            struct.pack_into("<I", content, table + index * SECTION_HEADER.size + 4, SHT_NOBITS)
    return parse_image(bytes(content), path)


def add_debug_file(image: Image, sysroot: Path | None, debug_dirs: Iterable[Path]) -> None:
    """Only by build id, since any other name for it would be the guest's choice."""
    if not image.build_id:
        return
    name = _by_build_id(image.build_id)
    for folder in (None, *debug_dirs):
        with suppress(ImageError):
            if folder:
                source: ByteSource | None = open_source(folder / name)
            else:
                source = open_in(sysroot, f"/usr/lib/debug/{name}".encode()) if sysroot else None
            if source and (found := ElfFile(source)).build_id == image.build_id:
                image.debug_file = found
                return


def _by_build_id(build_id: bytes) -> str:
    return f".build-id/{build_id[:1].hex()}/{build_id[1:].hex()}.debug"
