"""What the unwinder must know of the kernel's code: its ORC table, and where that falls short."""

import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from symbolize.linux.functions import Functions
from symbolize.words import ReadMemory

ENTRY_SIZE = 6
_MAX_ENTRIES = 4 << 20
_MAX_SPECIAL = 1000
_BASED_ON_SP = 5


class OrcFormat(IntEnum):
    """Linux 6.4 numbered the types anew. Its number for an ordinary call names the format."""

    ABSENT = -1
    OLD = 0
    NEW = 2


class Place(IntEnum):
    """A kind of kernel code."""

    OUTSIDE = 0
    """Modules, and what the kernel generates."""
    ORDINARY = 1
    START = 2
    """A CPU or a thread begins here, and may enter C without a call."""
    ENTRY = 3
    """Between the user's stack and the kernel's."""
    SYSTEM_CALL = 4
    """The part of the entry that has the user's registers at the top of the stack."""
    THUNK = 5
    """A retpoline, which pushes a false return address."""
    WRITTEN_BY_XEN = 6
    BOOT = 7
    """It is freed after the boot, and yet stays on the stack of the first CPU's idle task."""


_SECTIONS = {
    Place.BOOT: ("_sinittext", "_einittext"),
    Place.ENTRY: ("__entry_text_start", "__entry_text_end"),
}
_PLACES = {
    Place.START: r"ret_from_fork(_asm)?|\w*startup_64\w*|startup_xen|asm_cpu_bringup_and_idle",
    Place.ENTRY: r"xen_(entry_SYS\w+|asm_\w+|iret)|xenpv_restore_regs_and_return_to_usermode",
    Place.SYSTEM_CALL: r"entry_SYS(CALL_64|CALL_compat|ENTER_compat)_after_hwframe",
    Place.THUNK: r"__x86_indirect_thunk_\w+",
    Place.WRITTEN_BY_XEN: r"hypercall_page|xen_hypercall_(?!pv|hvm|amd|intel|setfunc)\w+",
}
_SPECIAL = re.compile("|".join(f"(?P<{place.name}>{names})" for place, names in _PLACES.items()))


class Orc(NamedTuple):
    format: OrcFormat = OrcFormat.ABSENT
    addresses_at: int = 0
    addresses: bytes = b""
    """Each is 32 bits, and counts from its own place in memory."""
    entries: bytes = b""


class KernelCode(NamedTuple):
    orc: Orc
    starts: "array[int]"
    """Each of the `places` lasts from one of these to the next."""
    places: bytes
    first_return: int
    """A new thread returns here, though it made no call."""


def read_orc(read: ReadMemory, symbols: Mapping[str, int]) -> Orc:
    start, end = (symbols.get(f"__{edge}_orc_unwind_ip", 0) for edge in ("start", "stop"))
    first, last = (symbols.get(f"__{edge}_orc_unwind", 0) for edge in ("start", "stop"))
    count = (end - start) // 4
    if not 0 < count <= _MAX_ENTRIES or last - first != count * ENTRY_SIZE:
        return Orc()
    addresses, entries = read(start, 4 * count), read(first, last - first)
    if not (addresses and entries):
        return Orc()
    # Most entries are for a call, and are based on rsp. Anything else is a format of the future.
    step = ENTRY_SIZE * (count // 1000 + 1)
    kinds = zip(entries[4::step], entries[5::step], strict=True)
    counts = Counter((registers & 15, bits) for registers, bits in kinds if registers)
    base, bits = max(counts, key=counts.__getitem__, default=(0, 0))
    if base != _BASED_ON_SP or bits not in (OrcFormat.OLD, OrcFormat.NEW):
        return Orc()
    return Orc(OrcFormat(bits), start, addresses, entries)


def describe_code(
    orc: Orc, texts: Sequence[range], functions: Functions, symbols: Mapping[str, int]
) -> KernelCode:
    # From Linux 6.6, the plain name is that of a C function.
    first_return = symbols.get("ret_from_fork_asm") or symbols.get("ret_from_fork", 0)
    spans = [(text.start, text.stop, Place.ORDINARY) for text in texts]
    for place, bounds in _SECTIONS.items():
        start, end = (symbols.get(name, 0) for name in bounds)
        spans.append((start, end, place))
    for name, span in islice(functions.where(_SPECIAL.fullmatch), _MAX_SPECIAL):
        found = _SPECIAL.fullmatch(name)
        if found and found.lastgroup and (name != "ret_from_fork" or span.start == first_return):
            spans.append((span.start, span.stop, Place[found.lastgroup]))
    starts = array("Q", sorted({0, *(edge for span in spans for edge in span[:2])}))
    places = bytearray(len(starts))
    for start, end, place in spans:
        first, last = bisect_left(starts, start), bisect_left(starts, end)
        places[first:last] = bytes([place]) * (last - first)
    return KernelCode(orc, starts, bytes(places), first_return)
