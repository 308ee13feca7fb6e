# cython: language_level=3
"""Stops the emulator after a number of instructions, or before one that a hypervisor handles.

unicorn's own limit does not say how much of it was used, and a hook in Python is a hundred times
slower than this one, which unicorn calls as a C function.
"""

from typing import TYPE_CHECKING, Any

import cython

# The instructions that exit, as little-endian numbers.
HLT = 0xF4
SYSCALL = 0x050F
RDTSC = 0x310F
VMCALL = 0xC1010F
VMMCALL = 0xD9010F

_LONGEST_INSTRUCTION = cython.declare(cython.uint, 15)
_UC_PROT_EXEC = cython.declare(cython.int, 4)


class ExitWatch:
    """Takes the addresses of `uc_emu_stop` and `uc_vmem_read`."""

    if TYPE_CHECKING:
        watch: Any

    def __init__(self, stop: cython.size_t, read: cython.size_t) -> None:
        self.watch.stop = cython.cast("StopFunction", stop)
        self.watch.read = cython.cast("ReadFunction", read)
        self.watch.exits = [HLT, SYSCALL, RDTSC, VMCALL, VMMCALL]

    def hook(self) -> tuple[int, int]:
        """The callback and its user data, for `uc_hook_add`."""
        callback = cython.cast(cython.p_void, _before_instruction)
        data = cython.address(self.watch)
        return cython.cast(cython.size_t, callback), cython.cast(cython.size_t, data)

    def allow(self, instructions: cython.ulonglong) -> None:
        self.watch.budget = instructions
        self.watch.opcode = 0

    def outcome(self) -> tuple[int, int, int]:
        """The unused budget, the last instruction's address, and its opcode if it exits."""
        return self.watch.budget, self.watch.address, self.watch.opcode


def _exit_opcode(watch, engine, address, size):  # type: ignore[no-untyped-def]
    opcode = cython.declare(cython.uint, 0)
    watch.read(engine, address, _UC_PROT_EXEC, cython.address(opcode), size)
    for known in watch.exits:
        if opcode == known:
            return opcode
    # Remembered plus one, since address 0 can hold code and the table starts out as zeros.
    watch.plain[address & 1023] = address + 1
    return 0


def _before_instruction(engine, address, size, watch):  # type: ignore[no-untyped-def]
    watch.address = address
    if watch.budget == 0:
        watch.stop(engine)
        return
    watch.budget -= 1
    if size > _LONGEST_INSTRUCTION:  # unicorn cannot decode it, as with vmmcall
        size = 3
    if size <= 3 and watch.plain[address & 1023] != address + 1:
        watch.opcode = _exit_opcode(watch, engine, address, size)  # type: ignore[no-untyped-call]
        if watch.opcode:
            watch.stop(engine)
