"""The parent's side of a process's code: turns the sampler's news into modules with names."""

import contextlib
import os
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from pathlib import Path

from agent.recording.code import JIT_LABEL, Function, ModuleInfo
from agent.recording.modules import Module
from agent.sampling.source import Sink
from agent.targets.image_options import ImageOptions
from agent.targets.process.code import FileId, News, Placement, close_files
from agent.targets.process.generated import Generated
from agent.targets.process.layout import open_descriptor
from agent.targets.process.maps import VDSO
from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.module_map import ModuleMap
from symbolize.names import Names


class _GeneratedModule(Module):
    def info(self) -> ModuleInfo:
        return super().info()._replace(advice="")


class _FileModule(Module):
    """A library that was unloaded may be overwritten before its last samples are named."""

    def info(self) -> ModuleInfo:
        # Nobody has the vDSO's debug file.
        return super().info()._replace(advice="") if self.path == VDSO else super().info()

    def function_at(self, address: int) -> Function | None:
        with contextlib.suppress(ImageError):
            return super().function_at(address)
        return None

    def line_at(self, address: int) -> tuple[str, int]:
        with contextlib.suppress(ImageError):
            return super().line_at(address)
        return "", 0


class Library:
    """`--symbols` describe the image that `--elf` names, or else the program."""

    def __init__(self, options: ImageOptions, generated: Generated) -> None:
        self.notes: list[str] = []
        self.extra_was_found = False
        self._modules = ModuleMap[Module]()
        # Those that the sink has, and in which nothing has hidden any part since.
        self._told: set[Module] = set()
        self._options = options
        self._generated = generated
        self._images: dict[FileId, tuple[Image, Names]] = {}
        self._extra: tuple[Image, Names] | None = None
        if extra := options.load():
            self._extra = extra, Names(extra, options.symbol_files)
            self._images[FileId(str(extra.path))] = self._extra

    def name_program(self, path: Path) -> None:
        """Raises if the symbol files are not those of this file."""
        inode = path.stat().st_ino
        for file, (image, _) in self._images.items():
            if file.inode == inode:
                self._images[file] = image, Names(image, self._options.symbol_files)

    def holds_extra(self, files: Iterable[FileId | None]) -> bool:
        return any(file and self._images.get(file) is self._extra for file in files)

    def take_in(self, news: News) -> list[Module]:
        for file, descriptor in news.files.items():
            if file not in self._images:
                with contextlib.suppress(ImageError):
                    self._open(file, descriptor)
        close_files(news)
        return [self._module(placement) for placement in news.placements]

    def show(self, module: Module) -> None:
        self._modules.add(module)
        self._told.intersection_update(self._modules)

    def tell(self, sink: Sink, addresses: Sequence[int]) -> None:
        """Gives the sink the modules that it needs for these sorted addresses, and no others."""
        for module in self._modules:
            hit = bisect_left(addresses, module.start) < bisect_left(addresses, module.end)
            if hit and module not in self._told:
                sink.add_module(_readable(module))
                self._told = {
                    m for m in self._told if m.end <= module.start or m.start >= module.end
                }
                self._told.add(module)

    def is_generated(self, address: int) -> bool:
        module = self._modules.at(address)
        return module is not None and module.label == JIT_LABEL

    def _open(self, file: FileId, descriptor: int) -> None:
        if file.modified and file.modified != os.fstat(descriptor).st_mtime_ns:
            return
        image = open_descriptor(descriptor, file, self._options.debug_dirs)
        if self._extra and _same_code(self._extra[0], image):
            self._images[file] = self._extra
            self.extra_was_found = True
            return
        if file.copied_from:
            self.notes.append(
                f"{file.path} was deleted or replaced, so its code was read from memory and "
                "its functions have no names. As root, the agent could have read the file."
            )
        self._images[file] = image, Names(image)

    def _module(self, placement: Placement) -> Module:
        start, end, path, file, bias = placement
        if file is None:
            self._generated.add_region(placement)
            names = self._generated.names
            return _GeneratedModule(path or JIT_LABEL, start, end, names=names, label=JIT_LABEL)
        if file in self._images:
            image, names = self._images[file]
            self.extra_was_found |= self._images[file] is self._extra
            return _FileModule(path, start, end, bias, names, image)
        return Module(path, start, end, bias)


def _readable(module: Module) -> Module:
    """Without its image, if that has been overwritten."""
    try:
        module.info()
    except ImageError:
        return Module(module.path, module.start, module.end, module.bias)
    return module


def _same_code(given: Image, mapped: Image) -> bool:
    return given.text_ranges == mapped.text_ranges and given.text_hash == mapped.text_hash
