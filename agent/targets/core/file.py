"""Reads the file that `xl dump-core` writes, of a PV, PVH or HVM guest. It may be hostile."""

import ctypes
import errno
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent.base.errors import AgentError
from hypercall.layouts import PAGE_SIZE, VCPU_CONTEXT
from hypercall.transport import SharedRegion, Transport
from symbolize.elf.headers import SectionHeader
from symbolize.elf.parser import ElfParser
from symbolize.elf.source import FileSource

_MAX_SIZE = 1 << 40
_MAX_VCPUS = 512
_INVALID_FRAME = 2**64 - 1
_ELF_64 = b"\x7fELF\x02"


class CoreFile(Transport):
    """It maps frames as a host would, so the walk of page tables is the same as for a domain."""

    def __init__(self, path: Path) -> None:
        try:
            self._source = FileSource(path, _MAX_SIZE)
        except OSError as error:
            raise AgentError(f"cannot open {path}: {error.strerror}") from error
        self.path = path
        start = self._source.read(0, min(self._source.size, len(_ELF_64)), "header")
        headers = ElfParser(self._source, core=True).section_headers() if start == _ELF_64 else []
        sections = {section.name: section for section in headers}
        self.hvm = ".xen_pfn" in sections
        try:
            self._pages = sections[".xen_pages"]
            index, contexts = (
                sections[".xen_pfn" if self.hvm else ".xen_p2m"],
                sections[".xen_prstatus"],
            )
        except KeyError:
            raise AgentError(
                f"{path} is not a core file of Xen's. Make one with `xl dump-core DOMAIN FILE`, "
                "and unpack it if it is compressed"
            ) from None
        self.contexts = self._read_contexts(contexts)
        self._read_index(index)

    @property
    def memory_size(self) -> int:
        return len(self._frames) * PAGE_SIZE

    def map_frames(
        self, domain_id: int, frames: Sequence[int], writable: bool = False
    ) -> SharedRegion:
        runs: list[list[int]] = []
        for position in map(self._position, frames):
            if runs and runs[-1][1] == position:
                runs[-1][1] += 1
            else:
                runs.append([position, position + 1])
        content = bytearray().join(
            self._source.read(
                self._pages.offset + first * PAGE_SIZE, (end - first) * PAGE_SIZE, "pages"
            )
            for first, end in runs
        )
        address = ctypes.addressof(ctypes.c_char.from_buffer(content)) if content else 0
        return SharedRegion(address, memoryview(content), lambda: None)

    def _position(self, frame: int) -> int:
        at = bisect_left(self._frames, frame)
        if at == len(self._frames) or self._frames[at] != frame:
            raise OSError(errno.EFAULT, "no such frame")
        return self._positions[at]

    def _read_contexts(self, section: SectionHeader) -> list[Any]:
        count, rest = divmod(section.size, VCPU_CONTEXT.size)
        if rest or not 1 <= count <= _MAX_VCPUS:
            raise AgentError(
                f"{self.path} does not hold the registers of an x86-64 guest. Dump it again"
            )
        content = memoryview(self._source.read(section.offset, section.size, "registers"))
        return [VCPU_CONTEXT.parse(content[at * VCPU_CONTEXT.size :]) for at in range(count)]

    def _read_index(self, section: SectionHeader) -> None:
        """A PV guest's page tables hold machine frames, which are every second word here."""
        words = 1 if self.hvm else 2
        count = self._pages.size // PAGE_SIZE
        if count:
            self._source.read(self._pages.offset + count * PAGE_SIZE - 1, 1, "pages")
        if section.size != 8 * words * count:
            raise AgentError(f"{self.path} is damaged: it has no frame number for each page")
        frames = array("Q", self._source.read(section.offset, section.size, "frame numbers"))
        frames = frames[words - 1 :: words]
        valid = (at for at in range(count) if frames[at] != _INVALID_FRAME)
        self._positions = array("Q", sorted(valid, key=frames.__getitem__))
        self._frames = array("Q", map(frames.__getitem__, self._positions))
