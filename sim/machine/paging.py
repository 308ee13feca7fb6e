"""Four-level page tables: builds those that Xen gives a PV guest, and follows a guest's own."""

import struct

from hypercall.layouts import PAGE_SIZE
from sim.pages import Pages

_PRESENT, _LARGE = 1, 1 << 7
_FLAGS = 0x67  # present, writable, user, accessed, dirty
_FRAME_MASK = (1 << 52) - PAGE_SIZE
_ENTRIES = 512


def build_machine_tables(ram: Pages, first_free: int) -> int:
    """Map all of `ram` from address 0, with tables from frame `first_free` on. Returns CR3."""
    targets = ram.frames
    for _level in range(4):
        entries = [frame * PAGE_SIZE | _FLAGS for frame in targets]
        struct.pack_into(f"<{len(entries)}Q", ram.data, ram.offset(first_free), *entries)
        targets = range(first_free, first_free + -(-len(entries) // _ENTRIES))
        first_free = targets.stop
    return targets.start * PAGE_SIZE


def translate(ram: Pages, cr3: int, address: int) -> int | None:
    """Where in `ram.data` a virtual address lies, or None if it is not mapped or not backed."""
    base, entry = ram.frames.start * PAGE_SIZE, cr3
    for shift in (39, 30, 21, 12):
        table = (entry & _FRAME_MASK) - base
        if not 0 <= table < len(ram.data):
            return None
        (entry,) = struct.unpack_from("<Q", ram.data, table + 8 * (address >> shift & 511))
        if not entry & _PRESENT:
            return None
        if entry & _LARGE:
            break
    offset = ((entry & _FRAME_MASK) >> shift << shift) + address % (1 << shift) - base
    return offset if 0 <= offset < len(ram.data) else None
