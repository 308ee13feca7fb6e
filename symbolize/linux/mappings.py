# cython: language_level=3, cdivision=True
# mypy: disable-error-code="attr-defined, has-type"
"""Finds the file that a process has mapped at an address. This runs during a pause.

It cannot wait, since a process may be gone a moment later. Each file gets a number when it is
first seen, in memory that a forked sampler shares with its parent.
"""

import ctypes
import mmap
from typing import NamedTuple

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcmp, memcpy, strlen
from cython.cimports.symbolize.linux.mappings import (
    PATH_SIZE,
    REMEMBERED,
    File,
    Identity,
    Mapping,
)
from cython.cimports.symbolize.linux.trees import peek32
from cython.cimports.symbolize.unwind.memory import copy_out, peek

from symbolize.linux import addresses
from symbolize.linux.trees import Trees
from symbolize.unwind.memory import Memory

VDSO = 0
"""The number of the code that the kernel maps into every process."""

_FILES = cython.declare(uint64_t, addresses.FILES)
_FILE_BITS = cython.declare(cython.int, addresses.FILE_BITS)
_MAX_FILES = cython.declare(uint64_t, addresses.MAX_FILES)
_USER_CODE = cython.declare(uint64_t, addresses.USER_CODE)
_ANONYMOUS_CODE = cython.declare(uint64_t, addresses.ANONYMOUS_CODE)
_VM_EXEC = cython.declare(uint64_t, 4)
_MAX_PROBES = cython.declare(uint64_t, 32)
_MAX_PATH_STEPS = cython.declare(cython.int, 24)
_GOLDEN_RATIO = cython.declare(uint64_t, 0x9E3779B97F4A7C15)


class MappedFile(NamedTuple):
    path: bytes
    """It is relative if its start could not be read."""
    size: int
    inode: int
    cache: int
    """The address of its `struct address_space`, when it was last seen."""


class Mappings:
    def __init__(self, trees: Trees) -> None:
        self.trees = trees
        self.at = trees.at
        self.shared = mmap.mmap(-1, _MAX_FILES * cython.sizeof(File))
        start: cython.size_t = ctypes.addressof(ctypes.c_char.from_buffer(self.shared))
        self.files = cython.cast(cython.pointer[File], start)

    def file(self, number: int) -> MappedFile:
        file: cython.pointer[File] = self.files + cython.cast(uint64_t, number % _MAX_FILES)
        path: bytes = file.path[file.path_start : PATH_SIZE]
        return MappedFile(path, file.identity.size, file.identity.number, file.cache)

    def begin_walk(self, mm: uint64_t) -> cython.void:
        """With an `mm` of 0, nothing is mapped."""
        self.mm = mm
        self.seen_count = 0

    def find(self, memory: Memory, address: uint64_t) -> cython.pointer[cython.const[Mapping]]:
        """NULL unless there is code at the address. It is valid until the next call."""
        index: cython.int
        for index in range(min(self.seen_count, REMEMBERED)):
            if self.seen[index].start <= address < self.seen[index].end:
                return self.seen + index
        vma: uint64_t = self.trees.vma(memory, self.mm, address) if self.mm else 0
        if not vma or peek(memory, vma + self.at.vma_mm) != self.mm:
            return cython.NULL
        start: uint64_t = peek(memory, vma + self.at.vma_start)
        end: uint64_t = peek(memory, vma + self.at.vma_end)
        if not (start <= address < end and peek(memory, vma + self.at.vma_flags) & _VM_EXEC):
            return cython.NULL
        mapping: cython.pointer[Mapping] = self.seen + self.seen_count % REMEMBERED
        self.seen_count += 1
        mapping.start, mapping.end = start, end
        mapping.place = self._place(memory, vma, mapping)
        return mapping

    def _place(
        self, memory: Memory, vma: uint64_t, mapping: cython.pointer[cython.const[Mapping]]
    ) -> uint64_t:
        file: uint64_t = peek(memory, vma + self.at.vma_file)
        page: uint64_t = peek(memory, vma + self.at.vma_page) if file else 0
        if not file and mapping.start != peek(memory, self.mm + self.at.mm_vdso):
            return _ANONYMOUS_CODE
        if (page | (page << 12) + (mapping.end - mapping.start)) >> _FILE_BITS:
            return _USER_CODE
        number: cython.int = self._number(memory, file) if file else 0
        if number < 0:
            return _USER_CODE
        return _FILES + (cython.cast(uint64_t, number) << _FILE_BITS) + (page << 12)

    def _number(self, memory: Memory, file: uint64_t) -> cython.int:
        """-1 if the file cannot be read, or there is no room for it."""
        inode: uint64_t = peek(memory, file + self.at.file_inode)
        identity: Identity = Identity(
            peek(memory, inode + self.at.inode_system),
            peek(memory, inode + self.at.inode_number),
            peek(memory, inode + self.at.inode_size),
            peek(memory, inode + self.at.inode_time),
            peek32(memory, inode + self.at.inode_generation),
        )
        if not (identity.system and identity.size):
            return -1
        first: uint64_t = (identity.system + identity.number) * _GOLDEN_RATIO + identity.time
        probe: uint64_t
        for probe in range(_MAX_PROBES):
            number: uint64_t = 1 + ((first * _GOLDEN_RATIO >> 32) + probe) % (_MAX_FILES - 1)
            known: cython.pointer[File] = self.files + number
            if not known.is_ready:
                known.identity = identity
                self._copy_path(memory, file, known)
                # A sample may have run out of mappings, and the next one will do better.
                known.is_ready = known.path_start < PATH_SIZE
                if not known.is_ready:
                    break
            if not memcmp(
                cython.address(known.identity), cython.address(identity), cython.sizeof(Identity)
            ):
                known.cache = peek(memory, file + self.at.file_cache)
                return number
        return -1

    def _copy_path(self, memory: Memory, file: uint64_t, into: cython.pointer[File]) -> cython.void:
        """From the last name to the first, and from each mount to the one that it hangs in."""
        name = cython.declare(cython.char[256])
        dentry: uint64_t = peek(memory, file + self.at.file_dentry)
        mount: uint64_t = peek(memory, file + self.at.file_mount) - self.at.mount_public
        start: cython.int = PATH_SIZE
        for _ in range(_MAX_PATH_STEPS):
            if dentry == peek(memory, mount + self.at.mount_root):
                if (outer := peek(memory, mount + self.at.mount_parent)) == mount:
                    into.path_start = start
                    return
                dentry, mount = peek(memory, mount + self.at.mount_point), outer
                continue
            copy_out(memory, peek(memory, dentry + self.at.dentry_name), name, 255)
            name[255] = 0
            size: cython.int = strlen(name)
            if not 0 < size < start:
                break
            start -= size + 1
            into.path[start] = 47  # a slash
            memcpy(into.path + start + 1, name, size)
            if (parent := peek(memory, dentry + self.at.dentry_parent)) == dentry:
                break
            dentry = parent
        into.path_start = min(start + 1, PATH_SIZE)
