"""Names the stubs in the hypercall page of a stripped Solo5 image, which have no CFI."""

import re

from symbolize.elf.symbols import Symbol, SymbolTable
from symbolize.image import Image

_PAGE_SIZE, _STUB_SIZE = 4096, 32
_MAX_PAGES = 64  # Solo5's own code comes first
# The file holds only `ret`. In memory each stub is `mov $N, %eax; vmcall; ret`, or has vmmcall.
_PAGE = re.compile(
    rb"\xc3{4096}|\xb8\0\0\0\0\x0f\x01[\xc1\xd9]\xc3.{23}\xb8\x01\0\0\0\x0f\x01", re.DOTALL
)
# Those that a PVH guest can make, from xen/include/public/xen.h.
_HYPERCALLS = {
    12: "memory_op",
    13: "multicall",
    15: "set_timer_op",
    17: "xen_version",
    18: "console_io",
    20: "grant_table_op",
    24: "vcpu_op",
    29: "sched_op",
    32: "event_channel_op",
    33: "physdev_op",
    34: "hvm_op",
}


def hypercall_symbols(image: Image) -> SymbolTable:
    if image.position_independent or not image.stripped:
        return SymbolTable()
    start, end = image.text_ranges[0]
    pages = range(start + -start % _PAGE_SIZE, end, _PAGE_SIZE)[:_MAX_PAGES]
    found = [page for page in pages if _PAGE.match(image.read(page, _PAGE_SIZE))]
    return SymbolTable.from_symbols(
        Symbol(f"HYPERCALL_{name}", found[0] + number * _STUB_SIZE, _STUB_SIZE, "function")
        for number, name in _HYPERCALLS.items()
        if len(found) == 1
    )
