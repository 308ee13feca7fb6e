# cython: language_level=3
# distutils: define_macros=Py_LIMITED_API=0x030B0000
"""Calls the walker from compiled code, as the sampler does. walk.py compiles this."""

import cython
from cython.cimports.symbolize.unwind.memory import Memory
from cython.cimports.symbolize.unwind.walker import Walker


@cython.cclass
class Sample(Memory):
    """Registers, and the few pages that their walk reads."""

    registers: cython.ulonglong[17]
    addresses: cython.ulonglong[32]
    contents: cython.p_const_uchar[32]
    count: cython.int
    pages: dict

    def __init__(self, registers, pages):
        self.registers = registers
        self.pages = pages
        for address, content in pages.items():
            if content and self.count < 32:
                self.addresses[self.count] = address
                self.contents[self.count] = content
                self.count += 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        index: cython.int
        for index in range(self.count):
            if self.addresses[index] >> 12 == address >> 12:
                return self.contents[index]
        return cython.NULL


def walk_all(walker: Walker, samples: list) -> int:
    """Gives the number of frames."""
    frames = cython.declare(cython.ulonglong[4096])
    total: cython.long = 0
    sample: Sample
    for sample in samples:
        total += walker.walk_into(sample, sample.registers, frames, 4096)
    return total
