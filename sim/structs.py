"""Reads and writes a hypercall's arguments in place, as Xen does through the caller's pointers."""

import ctypes
import errno
from functools import cache
from typing import Any

from construct import Array, Construct, FormatField

from hypercall.c_struct import Layout
from hypercall.layouts import PAGE_SIZE
from sim.errors import Refusal

_INTEGERS = {
    "B": ctypes.c_uint8,
    "H": ctypes.c_uint16,
    "L": ctypes.c_uint32,
    "l": ctypes.c_int32,
    "Q": ctypes.c_uint64,
    "q": ctypes.c_int64,
}


def _c_type(kind: Construct) -> Any:
    if isinstance(kind, FormatField):
        return _INTEGERS[kind.fmtstr[1]]
    if isinstance(kind, Array):
        return _c_type(kind.subcon) * kind.count
    return ctypes.c_uint8 * kind.sizeof()


@cache
def _structure(layout: Layout) -> Any:
    members, position = [], 0
    for name, (offset, kind) in sorted(layout.fields.items(), key=lambda field: field[1][0]):
        members += [(f"_before_{name}", ctypes.c_uint8 * (offset - position))]
        members += [(name, _c_type(kind))]
        position = offset + kind.sizeof()
    # Python 3.14 wants packing to name a layout. Without bit fields, all layouts are the same.
    namespace = {"_pack_": 1, "_layout_": "ms", "_fields_": members}
    return type(layout.c_type, (ctypes.Structure,), namespace)


def _require_pointer(address: int) -> int:
    """A caller's pointer. Only null can be told from a good one without touching it."""
    if address < PAGE_SIZE:
        raise Refusal(errno.EFAULT)
    return address


def struct_at(layout: Layout, address: int) -> Any:
    """The struct at this address, with its fields as attributes."""
    return _structure(layout).from_address(_require_pointer(address))


def cleared_struct_at(layout: Layout, address: int) -> Any:
    ctypes.memset(_require_pointer(address), 0, layout.size)
    return struct_at(layout, address)


def copy_in(address: int, size: int) -> bytes:
    return ctypes.string_at(_require_pointer(address), size)


def copy_out(address: int, data: bytes) -> None:
    ctypes.memmove(_require_pointer(address), data, len(data))
