"""Finds the image behind each executable mapping, and keeps an unwind table for each image."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from agent.base import syscalls
from agent.targets.process.maps import VDSO, Mapping, code_mappings, find_file
from agent.targets.process.memory import read_memory
from agent.targets.process.updates import FileChannel, FileId, ResolvedMapping
from symbolize.address_space import LoadedModule, PreparedImage
from symbolize.errors import ImageError
from symbolize.image import Image, open_image
from symbolize.recover import image_from_memory

# Past this number the table that was used longest ago is dropped, unless a process still has it.
_MAX_TABLES = 1024
_COMPARED_TEXT = 1 << 20

Code = tuple[ResolvedMapping, LoadedModule]
"""A mapping as the parent names it, and as the walker sees it."""


class Images:
    """The parent prepares it before the first sampler starts, and each sampler then has a copy.

    `given` is the image that `--elf` names, which a loader such as solo5-spt may copy to its
    link-time addresses instead of mapping its file.
    """

    def __init__(self, channel: FileChannel, given: Image | None) -> None:
        self.descriptor = channel.sender.fileno()
        self._channel = channel
        self._images: dict[FileId, PreparedImage | None] = {}
        self.given: tuple[FileId, PreparedImage] | None = None
        if given and not given.position_independent:
            self.given = FileId(str(given.path)), PreparedImage.of(given)

    def prepare_files(self, paths: Iterable[Path]) -> None:
        """Build the tables of files that are expected, so that no sampler need wait for them."""
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.stat()
                file = FileId(str(path.resolve()), status.st_ino, status.st_mtime_ns)
                self._load_path(file, path)

    def resolve(self, pid: int, thread: int, mapping: Mapping) -> Code:
        """Builds the table if the image is new, which may take seconds."""
        for file, image, bias in self._candidates(thread, mapping):
            return (
                ResolvedMapping(mapping.start, mapping.end, file.path, file, bias),
                LoadedModule(mapping.start, mapping.end, image, bias),
            )
        start, end = mapping.start, mapping.end
        return ResolvedMapping(start, end, mapping.path, pid=pid), LoadedModule(start, end)

    def _candidates(
        self, thread: int, mapping: Mapping
    ) -> Iterator[tuple[FileId, PreparedImage, int]]:
        if self.given and _holds_text(thread, mapping, self.given[1], 0):
            yield *self.given, 0
        file = self._identify(thread, mapping)
        image = self._use(file) if file else None
        if file and image and (bias := _bias(file, image, mapping)) is not None:
            yield file, image, bias
        # A loader may move a program's text onto huge pages, which belong to no file or another.
        for neighbour in mapping.neighbours:
            file = self._identify_file(thread, neighbour)
            if file and (image := self._use(file)):
                for bias in image.load_biases(*neighbour[:3], with_data=True):
                    if _holds_text(thread, mapping, image, bias):
                        yield file, image, bias

    def _use(self, file: FileId) -> PreparedImage | None:
        image = self._images[file] = self._images.pop(file)
        if len(self._images) > _MAX_TABLES:
            del self._images[next(iter(self._images))]
        return image

    def _identify(self, thread: int, mapping: Mapping) -> FileId | None:
        """The mapping's file, which `_images` then has."""
        if mapping.path == VDSO:
            file = FileId(VDSO)
            if file not in self._images:
                # Ours is the same, and the sampled process may have gone on to another program.
                [own] = [each for each in code_mappings(os.getpid()) if each.path == VDSO]
                content = read_memory(os.getpid(), own.start, own.end - own.start)
                return self._load_bytes(file, content) if content else None
            return file
        if not mapping.inode:
            return None
        return (
            self._identify_file(thread, mapping)
            or self._find_deleted(thread, mapping)
            or self._recover_from_memory(thread, mapping)
        )

    def _identify_file(self, thread: int, mapping: Mapping) -> FileId | None:
        if found := find_file(thread, mapping):
            path, status = found
            with contextlib.suppress(OSError):
                return self._load_path(
                    FileId(mapping.path, mapping.inode, status.st_mtime_ns), path
                )
        return None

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
        self._images[file] = None
        with _ordinary_priority(), contextlib.suppress(ImageError):
            self._images[file] = PreparedImage.of(open_descriptor(descriptor, file))
        self._channel.send(file, descriptor)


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


def _holds_text(thread: int, mapping: Mapping, image: PreparedImage, bias: int) -> bool:
    """Whether the mapping has a copy of the part of the image's text that belongs there."""
    text, start = image.table.text, image.table.start + bias
    ranges = ((low + bias, high + bias) for low, high in image.text_ranges)
    shared = [(max(low, mapping.start), min(high, mapping.end)) for low, high in ranges]
    low, high = max(shared, key=lambda span: span[1] - span[0])
    size = min(high - low, _COMPARED_TEXT)
    return size > 0 and read_memory(thread, low, size) == text[low - start : low - start + size]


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
