# cython: language_level=3, cdivision=True
"""Runs a DWARF line program, keeping only the rows that cover the addresses asked for."""

from typing import NamedTuple

import cython
from cython.cimports.libc.stdint import uint64_t

from symbolize.dwarf.cursor import Cursor
from symbolize.dwarf.forms import SectionReader


class Opcodes(NamedTuple):
    """The part of a program's header that says what its opcodes mean."""

    instruction_size: int
    line_base: int
    line_range: int
    operand_counts: bytes  # of the standard opcodes, from opcode 1


class LineProgram:
    """`wanted` is in order. `found` maps each one that a row covers to (file number, line).

    Of several rows at one address the last covers it, and the first is kept in `opening`.
    """

    def __init__(
        self, reader: SectionReader, opcodes: Opcodes, wanted: cython.ulonglong[::1]
    ) -> None:
        self.cursor = reader.cursor
        self.instruction_size, self.line_base, self.line_range, self.operand_counts = opcodes
        self.wanted = wanted
        self.found = {}  # type: dict[int, tuple[int, int]]
        self.opening = {}  # type: dict[int, tuple[int, int]]
        self.row_file = self.row_line = 0
        self._reset()

    def _reset(self) -> cython.void:
        self.address = 0
        self.file = self.line = 1
        self.in_sequence = False

    def run(self) -> None:
        cursor: Cursor = self.cursor
        first_special: cython.int = len(self.operand_counts) + 1
        while self.line_range and cursor.position < cursor.end and not cursor.failed:
            opcode: cython.int = cursor.fixed(1)
            if opcode >= first_special:
                self.address += (opcode - first_special) // self.line_range * self.instruction_size
                self.line += self.line_base + (opcode - first_special) % self.line_range
                self._add_row()
            elif opcode == 0:
                self._extended()
            elif opcode == 1:  # copy
                self._add_row()
            elif opcode == 2:  # advance_pc
                self.address += cursor.uleb() * self.instruction_size
            elif opcode == 3:  # advance_line
                self.line += cursor.sleb()
            elif opcode == 4:  # set_file
                self.file = cursor.uleb()
            elif opcode == 8:  # const_add_pc
                self.address += (255 - first_special) // self.line_range * self.instruction_size
            elif opcode == 9:  # fixed_advance_pc
                self.address += cursor.fixed(2)
            else:
                for _ in range(self.operand_counts[opcode - 1]):
                    cursor.uleb()

    def _extended(self) -> cython.void:
        cursor: Cursor = self.cursor
        length: uint64_t = cursor.uleb()
        start: uint64_t = cursor.position
        opcode: uint64_t = cursor.fixed(1)
        if opcode == 1:  # end_sequence
            self._settle()
            self._reset()
        elif opcode == 2:  # set_address
            self.address = cursor.fixed(8)
        cursor.position = start
        cursor.skip(length)

    def _add_row(self) -> cython.void:
        self._settle()
        self.row_file, self.row_line = self.file, self.line
        if self.next_wanted < len(self.wanted) and self.wanted[self.next_wanted] == self.address:
            self.opening.setdefault(self.address, (self.file, self.line))

    def _settle(self) -> cython.void:
        """A row holds until the next, or the end of its sequence."""
        if not self.in_sequence:
            self.in_sequence = True
            self.from_zero = self.address == 0
            self.next_wanted = self._first_wanted()
        while self.next_wanted < len(self.wanted) and self.wanted[self.next_wanted] < self.address:
            address = self.wanted[self.next_wanted]
            # The linker moves the rows of discarded code to 0, so those yield to any others.
            if not (self.from_zero and address in self.found):
                self.found[address] = (self.row_file, self.row_line)
            self.next_wanted += 1

    def _first_wanted(self) -> cython.Py_ssize_t:
        low: cython.Py_ssize_t = 0
        high: cython.Py_ssize_t = len(self.wanted)
        while low < high:
            middle: cython.Py_ssize_t = (low + high) // 2
            if self.wanted[middle] < self.address:
                low = middle + 1
            else:
                high = middle
        return low
