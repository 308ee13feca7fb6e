"""Follows which code a process has mapped, and keeps an unwind table for each image."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from agent.targets.process.code import Code, FileId, News, Placement, Wire
from agent.targets.process.landmarks import MARK_BYTES, Landmarks
from agent.targets.process.maps import VDSO, Mapping, code_mappings, locate
from agent.targets.process.memory import read_memory
from symbolize.errors import ImageError
from symbolize.image import Image, open_image
from symbolize.match import image_from_memory
from symbolize.unwind.walker import Walker

# Tables of images that are no longer mapped are kept up to this number, in case they return.
_SPARE_TABLES = 256


class Layout:
    """The parent prepares it before the first sampler starts, and each sampler then has a copy.

    `extra` is an image that a loader puts at its link-time addresses, in memory of its own.
    """

    def __init__(self, wire: Wire, extra: Image | None) -> None:
        self.walker = Walker(generated_code=True)
        self.landmarks = Landmarks()
        self.descriptor = wire.sender.fileno()
        self._wire = wire
        self._codes: dict[FileId, Code | None] = {}
        self._placements: list[Placement] = []
        self._opened: dict[FileId, int] = {}
        self._extra: tuple[FileId, Code, int] | None = None
        if extra and not extra.position_independent:
            file, code = FileId(str(extra.path)), Code.of(extra)
            self._codes[file] = code
            self._extra = file, code, extra.text_ranges[0][1] - extra.text_ranges[0][0]

    def prepare(self, thread: int) -> list[Placement]:
        """Build the tables for what a process has mapped now, so that no sampler need wait."""
        placements = list(self._survey(thread))
        self._wire.keep(self._news([]))
        return placements

    def prepare_files(self, paths: Iterable[Path]) -> None:
        """The same, for files that it is expected to map."""
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.stat()
                self._load(FileId(str(path.resolve()), status.st_ino, status.st_mtime_ns), path)
        self._wire.keep(self._news([]))

    def refresh(self, threads: Iterable[int]) -> bool:
        """Catch up with the process that has these threads. Returns whether its images changed."""
        surveys = (list(self._survey(thread)) for thread in threads)
        old, new = self._placements, next(filter(None, surveys), [])
        self._wire.send(self._news(list(set(new) - set(old))))
        if not new:
            return False
        self._placements = new
        self._forget_old_tables()
        self.landmarks = Landmarks(map(self._stretch, new))
        images = _images(new)
        if images == _images(old):
            return False
        codes = ((self._codes[file], bias) for file, bias in images)
        self.walker.set_tables([(code.table, bias) for code, bias in codes if code])
        return True

    def _forget_old_tables(self) -> None:
        in_use = {placement.file for placement in self._placements}
        in_use.add(self._extra[0] if self._extra else None)
        for file in [file for file in self._codes if file not in in_use][:-_SPARE_TABLES]:
            del self._codes[file]

    def _news(self, placements: list[Placement]) -> News:
        opened, self._opened = self._opened, {}
        return News(time.monotonic_ns(), placements, opened)

    def _stretch(self, placement: Placement) -> tuple[int, int, int, bytes]:
        code = self._codes[placement.file] if placement.file else None
        if code is None or len(code.mark) < MARK_BYTES:
            return placement.start, placement.end, 0, b""
        return placement.start, placement.end, code.mark_address + placement.bias, code.mark

    def _survey(self, thread: int) -> Iterator[Placement]:
        for mapping in code_mappings(thread):
            placement = Placement(mapping.start, mapping.end, mapping.path)
            if file := self._extra_in(thread, mapping):
                yield placement._replace(path=file.path, file=file)
            elif (file := self._identify(thread, mapping)) and (code := self._codes[file]):
                bias = 0 if file.copied_from else code.bias_in(mapping)
                yield placement if bias is None else placement._replace(file=file, bias=bias)
            else:
                yield placement

    def _extra_in(self, thread: int, mapping: Mapping) -> FileId | None:
        if self._extra is None:
            return None
        file, code, size = self._extra
        start = code.table.start
        if not mapping.start <= start < mapping.end:
            return None
        return file if read_memory(thread, start, size) == code.table.text[:size] else None

    def _identify(self, thread: int, mapping: Mapping) -> FileId | None:
        """The mapping's file, which `_codes` then has."""
        if mapping.path == VDSO:
            file = FileId(VDSO)
            if file not in self._codes:
                content = read_memory(thread, mapping.start, mapping.end - mapping.start)
                return self._load_bytes(file, content) if content else None
            return file
        if not mapping.inode:
            return None
        if found := locate(thread, mapping):
            path, status = found
            with contextlib.suppress(OSError):
                return self._load(FileId(mapping.path, mapping.inode, status.st_mtime_ns), path)
        return self._recall(thread, mapping) or self._recover(thread, mapping)

    def _recall(self, thread: int, mapping: Mapping) -> FileId | None:
        """A file that was loaded before it was deleted."""
        for file, code in self._codes.items():
            if (file.path, file.inode) != (mapping.path, mapping.inode):
                continue
            if code is None:
                return file
            bias = 0 if file.copied_from else code.bias_in(mapping)
            if bias is not None:
                found = read_memory(thread, code.mark_address + bias, len(code.mark))
                if found == code.mark:
                    return file
        return None

    def _recover(self, thread: int, mapping: Mapping) -> FileId:
        file = FileId(mapping.path, mapping.inode, copied_from=mapping.start)
        self._codes[file] = None
        with _ordinary_priority():
            image = image_from_memory(partial(read_memory, thread), mapping.start)
        if image:
            self._load_bytes(file, image.elf.source.read(0, image.elf.source.size, "content"))
        return file

    def _load(self, file: FileId, path: Path | str) -> FileId:
        if file not in self._codes:
            self._adopt(file, os.open(path, os.O_RDONLY))
        return file

    def _load_bytes(self, file: FileId, content: bytes) -> FileId:
        descriptor = os.memfd_create("image")
        os.write(descriptor, content)
        self._adopt(file, descriptor)
        return file

    def _adopt(self, file: FileId, descriptor: int) -> None:
        """The parent gets the open file, since its path may be gone a moment later."""
        self._opened[file] = descriptor
        self._codes[file] = None
        with _ordinary_priority(), contextlib.suppress(ImageError):
            self._codes[file] = Code.of(open_descriptor(descriptor, file))


def open_descriptor(descriptor: int, file: FileId, debug_dirs: Iterable[Path] = ()) -> Image:
    """By its own path while that still leads to it, so that a debug file beside it is found."""
    path = Path(f"/proc/self/fd/{descriptor}")
    with contextlib.suppress(OSError):
        path = Path(file.path) if path.samefile(file.path) else path
    image = open_image(path, tuple(debug_dirs))
    image.path = Path(file.path)
    return image


def _images(placements: Iterable[Placement]) -> set[tuple[FileId, int]]:
    return {(placement.file, placement.bias) for placement in placements if placement.file}


@contextlib.contextmanager
def _ordinary_priority() -> Iterator[None]:
    """Long work at real-time priority would starve a thread that shares our CPU."""
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    if policy != os.SCHED_FIFO:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    try:
        yield
    finally:
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, policy, priority)
