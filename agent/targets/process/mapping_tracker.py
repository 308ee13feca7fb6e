"""Follows which code a process has mapped, and keeps an unwind table for each image."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from agent.base import syscalls
from agent.targets.process.maps import VDSO, Mapping, code_mappings, find_file
from agent.targets.process.memory import ProcessMemory, read_memory
from agent.targets.process.updates import FileId, MappingUpdate, ResolvedMapping, UpdateChannel
from symbolize.address_space import AddressSpace, LoadedModule, PreparedImage
from symbolize.errors import ImageError
from symbolize.image import Image, open_image
from symbolize.recover import image_from_memory

# Tables of images that are no longer mapped are kept up to this number, in case they return.
_MAX_UNMAPPED_TABLES = 256


class MappingTracker:
    """The parent prepares it before the first sampler starts, and each sampler then has a copy.

    `given` is the image that `--elf` names, which a loader such as solo5-spt may copy to its
    link-time addresses instead of mapping its file.
    """

    def __init__(self, channel: UpdateChannel, given: Image | None) -> None:
        self.address_space = AddressSpace(ProcessMemory(), generated_code=True)
        self.descriptor = channel.sender.fileno()
        self._channel = channel
        self._images: dict[FileId, PreparedImage | None] = {}
        self._mappings: list[ResolvedMapping] = []
        self._unsent_files: dict[FileId, int] = {}
        self._given: tuple[FileId, PreparedImage, int] | None = None
        if given and not given.position_independent:
            file, image = FileId(str(given.path)), PreparedImage.of(given)
            self._images[file] = image
            self._given = file, image, given.text_ranges[0][1] - given.text_ranges[0][0]

    def prepare(self, thread: int) -> list[ResolvedMapping]:
        """Build the tables for what a process has mapped now, so that no sampler need wait."""
        mappings = list(self._scan(thread))
        self._channel.send_locally(self._take_update([]))
        return mappings

    def prepare_files(self, paths: Iterable[Path]) -> None:
        """The same, for files that it is expected to map."""
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.stat()
                file = FileId(str(path.resolve()), status.st_ino, status.st_mtime_ns)
                self._load_path(file, path)
        self._channel.send_locally(self._take_update([]))

    def refresh(self, threads: Iterable[int]) -> bool:
        """Catch up with the process that has these threads. Returns whether its images changed."""
        scans = (list(self._scan(thread)) for thread in threads)
        old, new = self._mappings, next(filter(None, scans), [])
        self._channel.send(self._take_update(list(set(new) - set(old))))
        if not new:
            return False
        self._mappings = new
        self._forget_old_tables()
        return self.address_space.set_modules(self.loaded_modules(new))

    def loaded_modules(self, mappings: Iterable[ResolvedMapping]) -> list[LoadedModule]:
        return [
            LoadedModule(start, end, self._images[file] if file else None, bias)
            for start, end, _, file, bias in mappings
        ]

    def _forget_old_tables(self) -> None:
        in_use = {resolved.file for resolved in self._mappings}
        in_use.add(self._given[0] if self._given else None)
        for file in [file for file in self._images if file not in in_use][:-_MAX_UNMAPPED_TABLES]:
            del self._images[file]

    def _take_update(self, mappings: list[ResolvedMapping]) -> MappingUpdate:
        files, self._unsent_files = self._unsent_files, {}
        return MappingUpdate(time.monotonic_ns(), mappings, files)

    def _scan(self, thread: int) -> Iterator[ResolvedMapping]:
        for mapping in code_mappings(thread):
            resolved = ResolvedMapping(mapping.start, mapping.end, mapping.path)
            if file := self._given_image_in(thread, mapping):
                yield resolved._replace(path=file.path, file=file)
            elif (file := self._identify(thread, mapping)) and (image := self._images[file]):
                bias = _bias(file, image, mapping)
                yield resolved if bias is None else resolved._replace(file=file, bias=bias)
            else:
                yield resolved

    def _given_image_in(self, thread: int, mapping: Mapping) -> FileId | None:
        if self._given is None:
            return None
        file, image, size = self._given
        start = image.table.start
        if not mapping.start <= start < mapping.end:
            return None
        return file if read_memory(thread, start, size) == image.table.text[:size] else None

    def _identify(self, thread: int, mapping: Mapping) -> FileId | None:
        """The mapping's file, which `_images` then has."""
        if mapping.path == VDSO:
            file = FileId(VDSO)
            if file not in self._images:
                content = read_memory(thread, mapping.start, mapping.end - mapping.start)
                return self._load_bytes(file, content) if content else None
            return file
        if not mapping.inode:
            return None
        if found := find_file(thread, mapping):
            path, status = found
            file = FileId(mapping.path, mapping.inode, status.st_mtime_ns)
            with contextlib.suppress(OSError):
                return self._load_path(file, path)
        return self._find_deleted(thread, mapping) or self._recover_from_memory(thread, mapping)

    def _find_deleted(self, thread: int, mapping: Mapping) -> FileId | None:
        """A file that was loaded before it was deleted."""
        for file, image in self._images.items():
            if (file.path, file.inode) != (mapping.path, mapping.inode):
                continue
            if image is None:
                return file
            bias = _bias(file, image, mapping)
            if bias is not None and image.is_loaded(partial(read_memory, thread), bias):
                return file
        return None

    def _recover_from_memory(self, thread: int, mapping: Mapping) -> FileId:
        file = FileId(mapping.path, mapping.inode, copied_from=mapping.start)
        self._images[file] = None
        with _ordinary_priority():
            recovered = image_from_memory(partial(read_memory, thread), mapping.start)
        if recovered:
            source = recovered.elf.source
            self._load_bytes(file, source.read(0, source.size, "content"))
        return file

    def _load_path(self, file: FileId, path: Path | str) -> FileId:
        if file not in self._images:
            self._load_descriptor(file, os.open(path, os.O_RDONLY))
        return file

    def _load_bytes(self, file: FileId, content: bytes) -> FileId:
        descriptor = syscalls.memfd_create("image")
        os.write(descriptor, content)
        self._load_descriptor(file, descriptor)
        return file

    def _load_descriptor(self, file: FileId, descriptor: int) -> None:
        """The parent gets the open file, since its path may be gone a moment later."""
        self._unsent_files[file] = descriptor
        self._images[file] = None
        with _ordinary_priority(), contextlib.suppress(ImageError):
            self._images[file] = PreparedImage.of(open_descriptor(descriptor, file))


def open_descriptor(descriptor: int, file: FileId, debug_dirs: Iterable[Path] = ()) -> Image:
    """By its own path while that still leads to it, so that a debug file beside it is found."""
    path = Path(f"/proc/self/fd/{descriptor}")
    with contextlib.suppress(OSError):
        path = Path(file.path) if path.samefile(file.path) else path
    image = open_image(path, tuple(debug_dirs))
    image.path = Path(file.path)
    return image


def _bias(file: FileId, image: PreparedImage, mapping: Mapping) -> int | None:
    """An image that was recovered from memory has its run-time addresses already."""
    return 0 if file.copied_from else image.load_bias(mapping.start, mapping.end, mapping.offset)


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
