"""Memory with x86-64 page tables, which a test fills by hand and the product maps as a guest's."""

import ctypes
import errno
import struct

from hypercall.layouts import VCPU_CONTEXT, VGCF_ONLINE
from hypercall.transport import SharedRegion, Transport
from tests.agent.targets.core.cores import core_of

DIRECT_MAP = 0xFFFF_9000_0000_0000
_FRAMES = 1024
_PAGING, _PAE = 1 << 31, 1 << 5


class Machine(Transport):
    """All of its memory also shows at `DIRECT_MAP`. The table after `root` maps nothing."""

    def __init__(self):
        self.ram = bytearray(_FRAMES << 12)
        self.root, self.used = 2, 4
        self._frames = {}
        for frame in range(0, _FRAMES, 512):
            self._set_entry(DIRECT_MAP + (frame << 12), 21, frame << 12 | 0x81)

    def map_frames(self, domain_id, frames, writable=False):
        if max(frames) >= _FRAMES:
            raise OSError(errno.EFAULT, "no such frame")
        copy = bytearray().join(self.ram[frame << 12 : (frame + 1) << 12] for frame in frames)
        address = ctypes.addressof(ctypes.c_char.from_buffer(copy))
        return SharedRegion(address, memoryview(copy), lambda: None)

    def allocate_pages(self, size):
        """Their address in the direct map."""
        first, self.used = self.used, self.used + -(-size // 4096)
        return DIRECT_MAP + (first << 12)

    def write(self, address, data):
        while data:
            count = min(len(data), 4096 - address % 4096)
            at = self._frame(address >> 12) << 12 | address % 4096
            self.ram[at : at + count] = data[:count]
            address, data = address + count, data[count:]

    def write_words(self, address, *words):
        self.write(address, struct.pack(f"<{len(words)}Q", *words))

    def unmap_page(self, address):
        del self._frames[address >> 12]
        self._set_entry(address, 12, 0)

    def context(self, cr3=None, **fields):
        control = [_PAGING, 0, 0, cr3 or self.root << 12, _PAE, 0, 0, 0]
        fields = {
            n if n in VCPU_CONTEXT.fields else f"user_regs__{n}": v for n, v in fields.items()
        }
        return VCPU_CONTEXT.parse(VCPU_CONTEXT.build(flags=VGCF_ONLINE, ctrlreg=control, **fields))

    def core(self, context):
        """As `xl dump-core` would write it."""
        registers = VCPU_CONTEXT.build(**{name: context[name] for name in VCPU_CONTEXT.fields})
        frames = struct.pack(f"<{_FRAMES}Q", *range(_FRAMES))
        return core_of({".xen_prstatus": registers, ".xen_pages": self.ram, ".xen_pfn": frames})

    def _frame(self, page):
        if 0 <= page - (DIRECT_MAP >> 12) < _FRAMES:
            return page - (DIRECT_MAP >> 12)
        if page not in self._frames:
            self._frames[page] = self._new_frame()
            self._set_entry(page << 12, 12, self._frames[page] << 12 | 1)
        return self._frames[page]

    def _new_frame(self):
        return self.allocate_pages(1) - DIRECT_MAP >> 12

    def _set_entry(self, address, last_shift, entry):
        table = self.root
        for shift in range(39, last_shift, -9):
            at = table << 12 | (address >> shift & 511) * 8
            if not self.ram[at]:
                struct.pack_into("<Q", self.ram, at, self._new_frame() << 12 | 1)
            table = struct.unpack_from("<Q", self.ram, at)[0] >> 12
        struct.pack_into("<Q", self.ram, table << 12 | (address >> last_shift & 511) * 8, entry)
