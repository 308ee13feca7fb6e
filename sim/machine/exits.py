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

_MAX_INSTRUCTION_SIZE = cython.declare(cython.uint, 15)
_UC_PROT_EXEC = cython.declare(cython.int, 4)


class ExitHook:
    """Takes the addresses of `uc_emu_stop` and `uc_vmem_read`."""

    if TYPE_CHECKING:
        state: Any

    def __init__(self, stop: cython.size_t, read: cython.size_t) -> None:
        self.state.stop = cython.cast("StopFunction", stop)
        self.state.read = cython.cast("ReadFunction", read)
        self.state.exits = [HLT, SYSCALL, RDTSC, VMCALL, VMMCALL]

    def hook(self) -> tuple[int, int]:
        """The callback and its user data, for `uc_hook_add`."""
        callback = cython.cast(cython.p_void, _before_instruction)
        data = cython.address(self.state)
        return cython.cast(cython.size_t, callback), cython.cast(cython.size_t, data)

    def allow(self, instructions: cython.ulonglong) -> None:
        self.state.budget = instructions
        self.state.opcode = 0

    def outcome(self) -> tuple[int, int, int]:
        """The unused budget, the last instruction's address, and its opcode if it exits."""
        return self.state.budget, self.state.address, self.state.opcode


def _exit_opcode(state, engine, address, size):  # type: ignore[no-untyped-def]
    opcode = cython.declare(cython.uint, 0)
    state.read(engine, address, _UC_PROT_EXEC, cython.address(opcode), size)
    for known in state.exits:
        if opcode == known:
            return opcode
    # Remembered plus one, since address 0 can hold code and the table starts out as zeros.
    state.non_exiting[address & 1023] = address + 1
    return 0


def _before_instruction(engine, address, size, state):  # type: ignore[no-untyped-def]
    state.address = address
    if state.budget == 0:
        state.stop(engine)
        return
    state.budget -= 1
    if size > _MAX_INSTRUCTION_SIZE:  # unicorn cannot decode it, as with vmmcall
        size = 3
    if size <= 3 and state.non_exiting[address & 1023] != address + 1:
        state.opcode = _exit_opcode(state, engine, address, size)  # type: ignore[no-untyped-call]
        if state.opcode:
            state.stop(engine)
