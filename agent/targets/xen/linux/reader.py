"""Finds Linux from a vCPU's registers, and reads the kernel's memory while the guest runs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from hypercall.guest_memory import GuestMemory
from symbolize.linux.addresses import IMAGE_AREA
from symbolize.linux.kernel import LinuxKernel, find_kernel

ISOLATED = 1 << 12
"""With page-table isolation, a process's own table comes one page after the kernel's."""

_TRIES = 4
# Enough for a guest whose processes are all short-lived. Each one pauses the guest for a moment.
_MAX_BORROWS = 1024


class Found(NamedTuple):
    kernel: LinuxKernel
    control_registers: tuple[int, int, int]
    """CR0, CR3 and CR4, for the kernel's own page tables."""


def find_linux(guest: GuestMemory, hvm: bool, read_context: Callable[[], Any]) -> Found | None:
    """`read_context` gives a vCPU's registers afresh."""
    for _ in range(_TRIES):
        reader = _Reader(guest, hvm, read_context)
        with suppress(_NoTablesError):
            kernel = find_kernel(reader.read)
            if kernel and (registers := reader.own_tables(kernel)):
                return Found(kernel, registers)
        if not reader.was_disturbed:
            break
    return None


class _NoTablesError(Exception):
    """Early in a boot, Linux unmaps what lies past its image, and so the anchor with it."""


class _Reader:
    """Borrows the page tables of whichever process runs, and takes others when that one ends."""

    def __init__(self, guest: GuestMemory, hvm: bool, read_context: Callable[[], Any]) -> None:
        self._guest = guest
        self._hvm = hvm
        self._read_context = read_context
        self.was_disturbed = False
        self._registers = 0, 0, 0
        self._borrows = 0
        # The end of the image is data, so only tables that have all of the kernel map that.
        self._anchor = max(map(self._last_mapped, self._candidates()))
        self.was_disturbed = not self._borrow()

    def read(self, address: int, size: int) -> bytes | None:
        for _ in range(_TRIES):
            data = self._guest.read(address, size)
            if self._is_usable():
                return data
            self.was_disturbed = True
            self._borrow()
        return None

    def own_tables(self, kernel: LinuxKernel) -> tuple[int, int, int] | None:
        """Early in a boot, and without a symbol for them, those that are borrowed must do."""
        cr0, _, cr4 = self._registers
        [frame] = self._guest.frames(kernel.page_tables, 1) if kernel.page_tables else [-1]
        for registers in [(cr0, frame << 12, cr4)] * (frame >= 0) + [self._registers]:
            self._guest.use_page_tables(*registers)
            if self._is_usable() and kernel.still_runs(self._guest.read):
                return registers
        self.was_disturbed = True
        return None

    def _candidates(self) -> list[tuple[int, int, int]]:
        cr0, _, _, cr3, cr4, *_ = self._read_context().ctrlreg
        roots = (cr3, cr3 & ~ISOLATED) if self._hvm and cr3 & ISOLATED else (cr3,)
        return [(cr0, root, cr4) for root in roots]

    def _last_mapped(self, registers: tuple[int, int, int]) -> tuple[int, int]:
        self._guest.use_page_tables(*registers)
        mapped = ((step, self._guest.frames(step, 1)[0]) for step in reversed(IMAGE_AREA))
        return next((pair for pair in mapped if pair[1] >= 0), (0, -1))

    def _borrow(self) -> bool:
        self._borrows += 1
        if self._borrows > _MAX_BORROWS:
            raise _NoTablesError
        for registers in self._candidates():
            self._registers = registers
            self._guest.use_page_tables(*registers)
            if self._is_usable():
                return True
        return False

    def _is_usable(self) -> bool:
        address, frame = self._anchor
        return self._guest.frames(address, 1)[0] == frame
