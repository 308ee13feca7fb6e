"""The parent's side of a process's code: turns the sampler's updates into modules with names."""

import contextlib
import os
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agent.recording.code import JIT_LABEL, ModuleInfo
from agent.recording.modules import FileModule, Module
from agent.recording.sink import Sink
from agent.targets.image_options import ImageOptions
from agent.targets.process.images import open_descriptor
from agent.targets.process.jit_names import JitNames
from agent.targets.process.maps import VDSO, Mapping
from agent.targets.process.updates import FileId, ResolvedMapping
from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.lookup import Names
from symbolize.module_map import ModuleMap


@dataclass(frozen=True, eq=False)
class _JitModule(Module):
    pid: int = 0

    def info(self) -> ModuleInfo:
        return super().info()._replace(advice="")


class _FileModule(FileModule):
    def info(self) -> ModuleInfo:
        # Nobody has the vDSO's debug file.
        return super().info()._replace(advice="") if self.path == VDSO else super().info()


class ModuleCatalog:
    """`--symbols` describe the image that `--elf` names, or else the program."""

    def __init__(self, options: ImageOptions) -> None:
        self.notes: list[str] = []
        self.given_image_found = False
        """Whether the process has had the code that `--elf` names."""
        self._modules = ModuleMap[Module]()
        # Those that the sink has, and in which nothing has hidden any part since.
        self._announced: set[Module] = set()
        self._options = options
        self.jit_names: dict[int, JitNames] = {}
        """For each process that has generated code."""
        self._images: dict[FileId, tuple[Image, Names]] = {}
        self._of_files: dict[tuple[str, int, int], Module] = {}
        self._given: tuple[Image, Names] | None = None
        if given := options.load():
            self._given = given, Names(given, options.symbol_files)
            self._images[FileId(str(given.path))] = self._given

    def apply_symbol_files(self, path: Path) -> None:
        """Raises if the symbol files are not those of this file."""
        inode = path.stat().st_ino
        for file, (image, _) in self._images.items():
            if file.inode == inode:
                self._images[file] = image, Names(image, self._options.symbol_files)

    def includes_given_image(self, files: Iterable[FileId | None]) -> bool:
        return any(file and self._images.get(file) is self._given for file in files)

    def load(self, files: Iterable[tuple[FileId, int]]) -> None:
        for file, descriptor in files:
            if file not in self._images:
                with contextlib.suppress(ImageError):
                    self._open(file, descriptor)

    def add(self, mapping: ResolvedMapping) -> None:
        self._modules.add(module := self.module(mapping))
        if file := mapping.file:
            self._of_files[file.path, file.inode, mapping.end - mapping.start] = module
        self._announced.intersection_update(self._modules)

    def loaded_at(self, mappings: Iterable[Mapping]) -> list[Module]:
        """The known files among one process's mappings, at the addresses that it has them at."""
        found = []
        for start, end, _, inode, path, _ in mappings:
            if module := self._of_files.get((path, inode, end - start)):
                bias = (module.bias + start - module.start) % 2**64
                found.append(replace(module, start=start, end=end, bias=bias))
        return found

    def announce(self, sink: Sink, addresses: Sequence[int]) -> None:
        """Gives the sink the modules that it needs for these sorted addresses, and no others."""
        for module in self._modules:
            hit = addresses[
                bisect_left(addresses, module.start) : bisect_left(addresses, module.end)
            ]
            if isinstance(module, _JitModule):
                self.jit_names[module.pid].note_sampled(hit, module.bias)
            if hit and module not in self._announced:
                sink.add_module(_readable(module))
                self._announced = {
                    m for m in self._announced if m.end <= module.start or m.start >= module.end
                }
                self._announced.add(module)

    def module(self, mapping: ResolvedMapping) -> Module:
        start, end, path, file, bias, pid = mapping
        if file is None:
            if pid not in self.jit_names:
                self.jit_names[pid] = JitNames(pid)
            self.jit_names[pid].add_region(mapping)
            names = self.jit_names[pid].names
            return _JitModule(path or JIT_LABEL, start, end, bias, names, label=JIT_LABEL, pid=pid)
        if file in self._images:
            image, names = self._images[file]
            self.given_image_found |= self._images[file] is self._given
            return _FileModule(path, start, end, bias, names, image)
        return Module(path, start, end, bias)

    def _open(self, file: FileId, descriptor: int) -> None:
        if file.modified and file.modified != os.fstat(descriptor).st_mtime_ns:
            return
        image = open_descriptor(descriptor, file, self._options.debug_dirs)
        if self._given and _same_code(self._given[0], image):
            self._images[file] = self._given
            self.given_image_found = True
            return
        if file.copied_from:
            self.notes.append(
                f"{file.path} was deleted or replaced, so its code was read from memory and "
                "its functions have no names. As root, the agent could have read the file."
            )
        self._images[file] = image, Names(image)


def _readable(module: Module) -> Module:
    """Without its image, if that has been overwritten."""
    try:
        module.info()
    except ImageError:
        return Module(module.path, module.start, module.end, module.bias)
    return module


def _same_code(given: Image, mapped: Image) -> bool:
    return given.text_ranges == mapped.text_ranges and given.text_hash == mapped.text_hash
