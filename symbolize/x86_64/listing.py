# cython: language_level=3
"""Decoded instructions for Python code, which has time to look at them one by one."""

from collections import namedtuple

import cython
from cython.cimports.symbolize.x86_64.instruction import Instruction, decode

NO_BASE = -1
_RIP = cython.declare(cython.int, -2)

Operation = namedtuple(
    "Operation", "address end opcode direct reg base indexed displacement immediate"
)
"""As `Instruction`, but an operand that is relative to rip has been made absolute."""


def listing(code: bytes, address: int) -> list[Operation]:
    """The instructions of code that lies at `address`, up to an invalid one."""
    padded: bytes = code + bytes(32)
    data: cython.p_const_uchar = padded
    found = cython.declare(Instruction)
    operations = []
    start: cython.Py_ssize_t = 0
    while decode(data + start, cython.address(found)) and start + found.length <= len(code):
        end = address + start + found.length
        relative = found.base == _RIP
        operation = Operation(
            address + start,
            end,
            found.opcode,
            found.direct,
            found.reg,
            NO_BASE if relative else found.base,
            found.indexed,
            end + found.displacement if relative else found.displacement,
            found.immediate,
        )
        operations.append(operation)
        start += found.length
    return operations
