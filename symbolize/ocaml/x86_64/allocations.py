"""Ties the allocation of a closure to the closure's code.

The frame table describes such an allocation with the place of the closure itself, not that of
the function that makes it. This is the only trace of a closure that calls nothing. The code is:

    resume:  movq $header, -8(%r)     one for each block that shares the descriptor
             mov  $caml_curryN, %r    if it takes several arguments
             mov  $code, %r           or lea code(%rip), %r
             ...
             call caml_call_gc        out of line; the descriptor is for its return address
             jmp  resume
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from symbolize.image import Image
from symbolize.ocaml.frametable import FrameTable, Place

_CLOSURE_TAG = 247
_HEADER = re.compile(rb"[\x48\x49]\xc7(?:\x44\x24|[\x40-\x47])\xf8(....)", re.DOTALL)
# The header of the second of some mutually recursive functions, which share a block.
_INFIX = re.compile(rb"[\x48\x49]\xc7(?:\x44\x24|[\x40-\x47]).\xf9", re.DOTALL)
_ADDRESS = re.compile(
    rb"[\x48\x49]\xc7[\xc0-\xc7](?P<absolute>....)"
    rb"|[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?P<relative>....)",
    re.DOTALL,
)
_CALL, _CALL_SIZE = b"\xe8", 5
_JUMP_SIZES = {b"\xeb": 2, b"\xe9": 5}
_CODE_POINTERS_SIZE = 48  # bytes after a header within which the code pointers are loaded
_BYTES_A_FIELD = 32
_MAX_YOUNG_FIELDS = 256  # the compiler allocates no more at once


class Closure(NamedTuple):
    place: Place
    code: int | None


def closures_made(image: Image, frames: FrameTable, index: int) -> Iterator[Closure]:
    """The closures among the blocks that this descriptor's code allocates."""
    blocks = frames.block_sizes(index)
    if not 0 < sum(blocks) <= _MAX_YOUNG_FIELDS:
        return
    resume = _jump_target(image, frames.return_addresses[index])
    if resume is None:
        return
    code = image.read(resume, _CODE_POINTERS_SIZE + _BYTES_A_FIELD * sum(blocks))
    headers = list(_HEADER.finditer(code))
    ends = [header.start() for header in headers[1:]] + [len(code)]
    for block, (fields, header, end) in enumerate(zip(blocks, headers, ends, strict=False)):
        word = int.from_bytes(header[1], "little")
        if word >> 10 != fields:
            return
        if word & 0xFF == _CLOSURE_TAG and (place := frames.block_place(index, block)):
            filling = code[header.end() : min(end, header.end() + _CODE_POINTERS_SIZE)]
            yield Closure(place, _code_pointer(image, filling, resume + header.end()))


def call_target(image: Image, return_address: int) -> int | None:
    """The function that a direct call with this return address calls."""
    call = image.read(return_address - _CALL_SIZE, _CALL_SIZE)
    distance = int.from_bytes(call[1:], "little", signed=True)
    return return_address + distance if call.startswith(_CALL) else None


def _jump_target(image: Image, address: int) -> int | None:
    jump = image.read(address, 5)
    size = _JUMP_SIZES.get(jump[:1])
    return size and address + size + int.from_bytes(jump[1:size], "little", signed=True)


def _code_pointer(image: Image, filling: bytes, address: int) -> int | None:
    loaded = (
        int.from_bytes(load[load.lastindex or 0], "little", signed=True)
        + (address + load.end() if load["relative"] else 0)
        for load in _ADDRESS.finditer(_INFIX.split(filling)[0])
    )
    pointers = list(filter(image.is_text, loaded))
    return pointers[-1] if pointers else None
