# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Runs DWARF call frame instructions (DWARF 5, section 6.4) and turns each row into a rule.

Expressions are reduced here, once, so that the walker evaluates none. The forms that compilers,
OCaml's runtime, glibc and linkers emit all fit; any other makes its row unsupported.
"""

import cython
from cython.cimports.libc.stdint import int32_t, int64_t, uint64_t
from cython.cimports.libc.string import memcmp
from cython.cimports.symbolize.unwind.rows import reset_rule
from cython.cimports.symbolize.unwind.rule import (
    AT_ANCHOR,
    AT_CFA,
    CALL,
    IN_REGISTER,
    INTERRUPT,
    LOST,
    MAX_REMEMBERED,
    PLACE_REACH,
    PLACE_TAG,
    PLT,
    ROOT,
    UNSUPPORTED,
    Rule,
)
from cython.cimports.symbolize.x86_64.registers import REGISTERS, RIP, RSP

from symbolize.dwarf.cursor import Cursor
from symbolize.dwarf.frame_section import FrameSection
from symbolize.unwind.rows import Layer

_UNDEFINED = cython.declare(cython.int, 4 | LOST)  # lost on purpose; for rip it marks a root
_OP_DEREF = cython.declare(uint64_t, 0x06)
_OP_PLUS_UCONST = cython.declare(uint64_t, 0x23)
_OP_LIT0 = cython.declare(uint64_t, 0x30)
_OP_BREG0 = cython.declare(uint64_t, 0x70)
# The PLT's CFA is rsp + 8 + ((rip & 15) >= N) * 8. These stand before and after N.
_PLT_HEAD = cython.declare(cython.p_const_char, b"\x77\x08\x80\x00\x3f\x1a")
_PLT_TAIL = cython.declare(cython.p_const_char, b"\x2a\x33\x24\x22")


def interpret(section: FrameSection, functions: list[tuple[int, int, int]], layer: Layer) -> None:
    """Adds the rows of functions, as `FrameSection.functions` lists them, to a layer."""
    interpreter: Interpreter = Interpreter(section, layer)
    for function in functions:
        interpreter.run_function(function[2])


class Interpreter:
    def __init__(self, section: FrameSection, layer: Layer) -> None:
        self.section = section
        self.cursor = section.cursor
        self.layer = layer

    def run_function(self, offset: uint64_t) -> cython.int:
        section: FrameSection = self.section
        if not section.read_function(offset):
            return 0
        body_start: uint64_t = self.cursor.position
        body_end: uint64_t = self.cursor.end
        self.location = section.start
        self.depth = 0
        reset_rule(cython.address(self.rule), UNSUPPORTED, 0)
        self.initial = self.rule
        self.cursor.seek(section.initial_start, section.initial_end)
        if self._run():
            self.initial = self.rule
            self.cursor.seek(body_start, body_end)
            self._run()
        return self._advance(section.end)

    def _run(self) -> cython.int:
        """Runs to the end of the cursor's range. After a bad instruction nothing is known."""
        cursor: Cursor = self.cursor
        while cursor.position < cursor.end and not cursor.failed:
            code: cython.int = cursor.fixed(1)
            if code >> 6 == 1:  # advance_loc
                self._advance(self.location + (code & 63) * self.section.code_factor)
            elif code >> 6 == 2:  # offset
                self._place(code & 63, AT_CFA, self._scaled(cursor.uleb()))
            elif code >> 6 == 3:  # restore
                self._restore(code & 63, cython.address(self.initial))
            elif code == 0x01:  # set_loc
                self._advance(cursor.pointer(self.section.encoding))
            elif 0x02 <= code <= 0x04:  # advance_loc1, 2 and 4
                delta: uint64_t = cursor.fixed(1 << (code - 2))
                self._advance(self.location + delta * self.section.code_factor)
            elif not (
                self._change_cfa(code) or self._change_state(code) or self._change_register(code)
            ):
                cursor.failed = True
        if cursor.failed:
            reset_rule(cython.address(self.rule), UNSUPPORTED, 0)
        return not cursor.failed

    def _advance(self, location: uint64_t) -> cython.int:
        location = min(location, self.section.end)
        if location <= self.location:
            return 0
        row: Rule = self.rule
        if row.places[RIP] == _UNDEFINED:
            reset_rule(cython.address(row), ROOT, 0)
        elif row.kind == UNSUPPORTED or row.places[RIP] & PLACE_TAG == LOST:
            reset_rule(cython.address(row), UNSUPPORTED, 0)
        elif self.section.signal and row.changed >> RSP & 1:
            # OCaml marks its stack switches as signal frames too, but those save no rsp.
            row.kind = INTERRUPT
        self.layer.add(self.location, location, self.layer.pool.number(cython.address(row)))
        self.location = location
        return 0

    def _change_state(self, code: cython.int) -> cython.bint:
        if code == 0x0A and self.depth < MAX_REMEMBERED:  # remember_state
            self.remembered[self.depth] = self.rule
            self.depth += 1
        elif code == 0x0B and self.depth > 0:  # restore_state
            self.depth -= 1
            self.rule = self.remembered[self.depth]
        elif code == 0x2E:  # GNU_args_size
            self.cursor.uleb()
        else:
            return code == 0x00  # nop
        return True

    def _change_cfa(self, code: cython.int) -> cython.bint:
        cursor: Cursor = self.cursor
        if code in (0x0C, 0x12):  # def_cfa, def_cfa_sf
            self._set_base(cursor.uleb())
            self._set_offset(cursor.uleb() if code == 0x0C else self._scaled(cursor.sleb()))
        elif code == 0x0D:  # def_cfa_register
            self._set_base(cursor.uleb())
        elif code in (0x0E, 0x13):  # def_cfa_offset, def_cfa_offset_sf
            offset: int64_t = cursor.uleb() if code == 0x0E else self._scaled(cursor.sleb())
            # caml_c_call_stack_args does this to an expression, which has to stay in force.
            if not self.rule.loads:
                self._set_offset(offset)
        elif code == 0x0F:  # def_cfa_expression
            end: uint64_t = self._narrow()
            if not cursor.failed:
                if not self._read_cfa_expression() or cursor.failed:
                    self.rule.kind = UNSUPPORTED
                cursor.seek(cursor.end, end)
        else:
            return False
        return True

    def _change_register(self, code: cython.int) -> cython.bint:
        cursor: Cursor = self.cursor
        number: uint64_t = cursor.uleb()
        if code == 0x05:  # offset_extended
            self._place(number, AT_CFA, self._scaled(cursor.uleb()))
        elif code == 0x11:  # offset_extended_sf
            self._place(number, AT_CFA, self._scaled(cursor.sleb()))
        elif code == 0x06:  # restore_extended
            self._restore(number, cython.address(self.initial))
        elif code == 0x07:  # undefined
            self._place(number, LOST, _UNDEFINED & ~PLACE_TAG)
        elif code == 0x08:  # same_value
            self._restore(number, cython.NULL)
        elif code == 0x09:  # register
            source: uint64_t = cursor.uleb()
            if source < RIP:
                self._place(number, IN_REGISTER, source << 2)
            else:
                self._place(number, LOST, 0)
        elif code in (0x14, 0x15):  # val_offset, val_offset_sf
            cursor.uleb()
            self._place(number, LOST, 0)
        elif code in (0x10, 0x16):  # expression, val_expression
            end: uint64_t = self._narrow()
            if not cursor.failed:
                self._place(number, LOST, 0)
                if code == 0x10:
                    self._read_place_expression(number)
                cursor.seek(cursor.end, end)
        else:
            return False
        return True

    def _set_base(self, number: uint64_t) -> cython.void:
        self.rule.kind = CALL if number < RIP else UNSUPPORTED
        self.rule.base = number & 15
        self.rule.loads = 0
        self.rule.first = 0
        self.rule.second = 0

    def _set_offset(self, offset: int64_t) -> cython.void:
        self.rule.offset = cython.cast(int32_t, offset)
        if self.rule.offset != offset:
            self.rule.kind = UNSUPPORTED

    def _place(self, number: uint64_t, tag: cython.int, offset: int64_t) -> cython.void:
        """Says where the caller's value of a register is. Vector registers are of no interest."""
        if number >= REGISTERS:
            return
        fits: cython.bint = -PLACE_REACH <= offset <= PLACE_REACH and not offset & PLACE_TAG
        self.rule.places[number] = offset | tag if fits else LOST
        if number != RIP:
            self.rule.changed |= 1 << number

    def _restore(self, number: uint64_t, source: cython.pointer[cython.const[Rule]]) -> cython.void:
        """Gives a register its place in `source`, or with NULL its own value."""
        if number == RIP:
            self.rule.places[RIP] = source.places[RIP] if source else LOST
        elif number < RIP:
            self.rule.places[number] = source.places[number] if source else 0
            self.rule.changed &= ~(1 << number)
            self.rule.changed |= source.changed & 1 << number if source else 0

    def _scaled(self, factored: uint64_t) -> int64_t:
        return factored * cython.cast(uint64_t, self.section.data_factor)

    def _narrow(self) -> uint64_t:
        """Confines the cursor to the expression that starts here, and gives its former end."""
        cursor: Cursor = self.cursor
        end: uint64_t = cursor.end
        length: uint64_t = cursor.uleb()
        if cursor.failed or length > end - cursor.position:
            cursor.failed = True
        else:
            cursor.end = cursor.position + length
        return end

    def _read_cfa_expression(self) -> cython.bint:
        """Takes the PLT's form, or a register followed by additions and up to two loads."""
        cursor: Cursor = self.cursor
        text: cython.p_const_uchar = cursor.data + cursor.position
        if cursor.end - cursor.position == 11 and not memcmp(text, _PLT_HEAD, 6):
            self._set_base(RSP)
            self._set_offset(8)
            self.rule.kind = PLT
            self.rule.first = text[6] - _OP_LIT0
            return text[6] - _OP_LIT0 < 16 and not memcmp(text + 7, _PLT_TAIL, 4)
        self._set_base(cursor.fixed(1) - _OP_BREG0)
        self._set_offset(cursor.sleb())
        while cursor.position < cursor.end:
            operation: uint64_t = cursor.fixed(1)
            if operation == _OP_PLUS_UCONST:
                self._set_offset(self.rule.offset + cursor.uleb())
                continue
            if operation != _OP_DEREF or self.rule.loads == 2:
                return False
            if not self.rule.loads:
                self.rule.first = self.rule.offset
            elif -PLACE_REACH <= self.rule.offset <= PLACE_REACH:
                self.rule.second = self.rule.offset
            else:
                return False
            self.rule.loads += 1
            self.rule.offset = 0
        return True

    def _read_place_expression(self, number: uint64_t) -> cython.void:
        """Takes a register plus an offset, as in signal frames and realigned stacks."""
        cursor: Cursor = self.cursor
        anchor: uint64_t = cursor.fixed(1) - _OP_BREG0
        offset: int64_t = cursor.sleb()
        if not 0 < anchor < RIP or cursor.failed or cursor.position < cursor.end:
            return
        other: cython.int
        for other in range(REGISTERS):
            if self.rule.places[other] & PLACE_TAG == AT_ANCHOR and self.rule.anchor != anchor:
                return
        self.rule.anchor = anchor
        self._place(number, AT_ANCHOR, offset)
