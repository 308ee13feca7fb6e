"""Names the files that a guest's processes run, and builds their unwind tables."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath

from agent.recording.code import GUEST_PREFIX, ModuleInfo
from agent.recording.modules import FileModule, Module
from agent.targets.image_options import ImageOptions
from agent.targets.xen.linux.tables import TableFeed
from symbolize.elf.file import ElfFile
from symbolize.errors import ImageError
from symbolize.image import Image, parse_image
from symbolize.linux.addresses import FILE_BITS, FILES
from symbolize.linux.images import add_debug_file, holds, image_from_pages, open_in
from symbolize.linux.layout import Layout
from symbolize.linux.mappings import VDSO, MappedFile, Mappings
from symbolize.linux.page_cache import cached_pages
from symbolize.lookup import Names
from symbolize.names.generated import GeneratedCode
from symbolize.runtimes import build_table
from symbolize.words import PAGE_SIZE, ReadMemory, Words

# A guest may run any number of files, and each one that is read stays in dom0's memory.
_MAX_IMAGES = 256
_BUDGET = 128 << 20
_MAX_COPIED = 32 << 20
_COMPARED_PAGES = 256
_MAX_VDSO = 64 << 10

_UNREAD = (
    "Some of the guest's files could not be read from its memory, so their code is shown as "
    "[FILE] and its callers are missing. Give a copy of the guest's files with --sysroot."
)
_NOT_IN_SYSROOT = (
    "Some of the guest's files are not under --sysroot as they are in its memory, and could not "
    "be read from there. Their code is shown as [FILE], and its callers are missing."
)
_TOO_MANY = "The guest ran more code than is read, so that of its later files is shown as [FILE]."


class _GuestFile(FileModule):
    @cached_property
    def _info(self) -> ModuleInfo:
        # Most of a system's files are stripped, and a note on each would bury the report.
        return super().info()._replace(advice="")

    def info(self) -> ModuleInfo:
        return self._info


class Files:
    def __init__(self, layout: Layout, mappings: Mappings, options: ImageOptions) -> None:
        self.feed = TableFeed()
        self.notes: set[str] = set()
        self._layout = layout
        self._mappings = mappings
        self._options = options
        self._room, self._images = _BUDGET, 0

    def load(self, read: ReadMemory, number: int) -> Module:
        file, start = self._mappings.file(number), FILES + (number << FILE_BITS)
        path = Path("[vdso]" if number == VDSO else GUEST_PREFIX + _text(file.path))
        end = start + (1 << FILE_BITS)
        with suppress(ImageError):
            image = self._vdso(read, path) if number == VDSO else self._image(read, path, file)
            if image and (bias := _bias(image, start)) is not None:
                add_debug_file(image, self._options.sysroot, self._options.debug_dirs)
                module = _GuestFile(path, start, end, bias, Names(image), image)
                table, _ = build_table(image), module.info()
                self._room -= len(table.text) + len(table.rows)
                self._images += 1
                self.feed.send(table, bias)
                return module
        if self._is_full():
            self.notes.add(_TOO_MANY)
        elif number != VDSO:
            self.notes.add(_NOT_IN_SYSROOT if self._options.sysroot else _UNREAD)
        name = f"[{PurePath(path).name.removeprefix(GUEST_PREFIX).strip('[]')}]"
        whole = GeneratedCode(name, 0, end - start)
        return Module(path, start, end, start, Names(None, generated=[whole]))

    def _is_full(self) -> bool:
        return self._room <= 0 or self._images >= _MAX_IMAGES

    def _image(self, read: ReadMemory, path: Path, file: MappedFile) -> Image | None:
        if self._is_full():
            return None
        count, root = -(-file.size // PAGE_SIZE), self._options.sysroot
        if source := open_in(root, file.path) if root else None:
            pages = cached_pages(read, self._layout, file, min(count, _COMPARED_PAGES))
            source.path = path
            if holds(source, file.size, pages):
                return Image(ElfFile(source))
        if file.size > _MAX_COPIED:
            return None
        self._room -= file.size
        return image_from_pages(path, file.size, cached_pages(read, self._layout, file, count))

    def _vdso(self, read: ReadMemory, path: Path) -> Image:
        words, at = Words(read), self._layout
        size = min(words.at(at["vdso_size"]), _MAX_VDSO)
        return parse_image(words.data(words.at(at["vdso_data"]), size), path)


def _text(path: bytes) -> str:
    return os.fsdecode(path).encode(errors="replace").decode()


def _bias(image: Image, start: int) -> int | None:
    """None unless its code lies in memory as it does in the file, and within the file's place."""
    code = [segment for segment in image.segments if segment.executable]
    biases = {start + segment.file_offset - segment.address for segment in code}
    if len(biases) != 1:
        return None
    [bias], (low, _), (_, high) = biases, image.text_ranges[0], image.text_ranges[-1]
    return bias if bias > 0 and start <= low + bias <= high + bias <= start + 2**FILE_BITS else None
