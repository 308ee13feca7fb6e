"""Finds where a guest goes to sleep. A vCPU that has woken stands there until it gets a CPU."""

import re

from symbolize.image import Image

_SCHED_OP = 29
# `sti; hlt`. A lone 0xf4 ends many other instructions, and 83 fb f4 is `cmp $-12, %ebx`.
_HALT = re.compile(rb"\xfb\xf4(?<!\x83..)", re.DOTALL)
# `mov $sched_op, %eax; syscall`, with which a PV guest blocks.
_BLOCK = re.compile(re.escape(bytes([0xB8, _SCHED_OP, 0, 0, 0, 0x0F, 0x05])))
# Xen fills a PV guest's hypercall page with 32-byte stubs: push, push, mov, syscall and so on.
_AFTER_BLOCK_IN_PAGE = 32 * _SCHED_OP + 10


def idle_addresses(image: Image, hvm: bool) -> set[int]:
    addresses = {
        start + found.end()
        for start, end in image.text_ranges
        for found in (_HALT if hvm else _BLOCK).finditer(image.read(start, end - start))
    }
    if not hvm and (page := image.symbols.find("hypercall_page")):
        addresses.add(page.address + _AFTER_BLOCK_IN_PAGE)
    return addresses
