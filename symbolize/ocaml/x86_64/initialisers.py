"""Finds the definition of each of a module's global variables, in the code that initialises them.

Neither the symbols nor DWARF say anything about OCaml's data. But the frame table knows in which
definition each call and each allocation is written, so we follow their results:

    call Hashtbl.create       the frame table says `Server.sessions`, at line 12
    mov  $camlServer, %rbx
    mov  %rax, 0x20(%rbx)     OCaml 5 calls caml_initialize with the address and the value
"""

from bisect import bisect_left

from symbolize.image import Image
from symbolize.ocaml.frametable import FrameTable, Place
from symbolize.x86_64.listing import NO_BASE, Operation, listing

_RAX, _RSP, _RSI, _RDI = 0, 4, 6, 7
_ARITHMETIC, _STORE, _LOAD, _LOAD_ADDRESS, _MOVE_CONSTANT = (0x81, 0x83), 0x89, 0x8B, 0x8D, 0xC7
_ADD_TO_RAX, _MOVE_TO_REGISTER, _CALL, _CALL_INDIRECT = 0x05, range(0xB8, 0xC0), 0xE8, (0xFF, 2)
_HEADER_OFFSET = -8

_Value = int | Place | None  # an address, or what came of the code at a place


def definitions(image: Image, frames: FrameTable, start: int, end: int) -> dict[int, Place]:
    """By the link-time address of each variable that the code at [start, end) sets."""
    machine = _Machine(image, frames)
    for operation in listing(image.read(start, end - start), start):
        machine.step(operation)
    return machine.variables


class _Machine:
    """It runs straight through branches, since those stay within one definition."""

    def __init__(self, image: Image, frames: FrameTable) -> None:
        self.variables: dict[int, Place] = {}
        self._image, self._frames = image, frames
        self._registers: dict[int, _Value] = {}
        self._spilled: dict[int, _Value] = {}
        self._new_blocks: list[Place | None] = []

    def step(self, operation: Operation) -> None:
        opcode, registers = operation.opcode, self._registers
        if opcode == _CALL or (opcode, operation.reg & 7) == _CALL_INDIRECT:
            self._call(operation.end)
        elif opcode == _STORE:
            self._store(operation, registers.get(operation.reg))
        elif opcode == _LOAD:
            registers[operation.reg] = self._load(operation)
        elif opcode == _LOAD_ADDRESS:
            registers[operation.reg] = self._address(operation)
        elif opcode in _MOVE_TO_REGISTER or (opcode == _MOVE_CONSTANT and operation.direct):
            registers[operation.base] = operation.immediate
        elif opcode == _MOVE_CONSTANT and operation.displacement == _HEADER_OFFSET:
            registers[operation.base] = self._new_blocks.pop() if self._new_blocks else None
        elif opcode == _ADD_TO_RAX:
            self._add(_RAX, operation.immediate)
        elif opcode in _ARITHMETIC and operation.direct and not operation.reg & 7:
            self._add(operation.base, operation.immediate)

    def _add(self, register: int, amount: int) -> None:
        value = self._registers.get(register)
        self._registers[register] = value + amount if isinstance(value, int) else None

    def _call(self, return_address: int) -> None:
        frames = self._frames
        index = bisect_left(frames.return_addresses, return_address)
        if frames.frame_size(return_address) is None:
            self._define(self._registers.pop(_RDI, None), self._registers.pop(_RSI, None))
            self._registers[_RAX] = None
        elif frames.allocates(index):
            blocks = reversed(range(len(frames.block_sizes(index))))
            self._new_blocks = [frames.block_place(index, block) for block in blocks]
        else:
            self._registers.clear()
            self._registers[_RAX] = frames.outermost_place(index)

    def _address(self, operation: Operation) -> int | None:
        base = 0 if operation.base == NO_BASE else self._registers.get(operation.base)
        known = isinstance(base, int) and not operation.indexed
        return base + operation.displacement if isinstance(base, int) and known else None

    def _load(self, operation: Operation) -> _Value:
        base = self._registers.get(operation.base)
        if operation.direct:
            return base
        if operation.base == _RSP:
            return self._spilled.get(operation.displacement)
        if operation.base == NO_BASE:  # from the table of addresses, in position-independent code
            return int.from_bytes(self._image.read(operation.displacement, 8), "little")
        # A part of a result, as in `let first, _ = f ()`, is defined at the same place.
        return base if isinstance(base, Place) else None

    def _store(self, operation: Operation, value: _Value) -> None:
        if operation.direct:
            self._registers[operation.base] = value
        elif operation.base == _RSP:
            self._spilled[operation.displacement] = value
        else:
            self._define(self._address(operation), value)

    def _define(self, address: _Value, value: _Value) -> None:
        if isinstance(address, int) and isinstance(value, Place):
            self.variables.setdefault(address, value)
