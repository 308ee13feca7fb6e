"""Reads the call of a closure, which goes in rbx:

    mov  24(%r12), %rbx     if it is one that the calling function has captured
    mov  (%rbx), %rdi
    call *%rdi

Each function here takes the code from an earlier instruction up to the call's return address.
"""

from symbolize.image import Image
from symbolize.words import WORD
from symbolize.x86_64.listing import NO_BASE, Operation, listing

_LOAD, _INDIRECT, _CALL = 0x8B, 0xFF, 2
_RBX, _RSP = 3, 4
_CAPTURED = range(2 * WORD, 32 * WORD, WORD)
_MAX_CODE_SIZE = 1024


def is_indirect_call(image: Image, start: int, end: int) -> bool:
    return bool(_up_to_call(image, start, end))


def called_field(image: Image, start: int, end: int) -> int:
    """The field of the caller's own closure that holds the one called, or 0."""
    operations = reversed(_up_to_call(image, start, end))
    load = next((each for each in operations if (each.opcode, each.reg) == (_LOAD, _RBX)), None)
    if not load or load.direct or load.indexed or load.base in (NO_BASE, _RSP):
        return 0
    return load.displacement // WORD if load.displacement in _CAPTURED else 0


def _up_to_call(image: Image, start: int, end: int) -> list[Operation]:
    operations = listing(image.read(start, min(end - start, _MAX_CODE_SIZE)), start)
    last = operations[-1] if operations else None
    is_call = last and (last.end, last.opcode, last.reg) == (end, _INDIRECT, _CALL)
    return operations if is_call else []
