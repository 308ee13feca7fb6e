# cython: language_level=3
"""Checks the CFI of an OCaml program against its instructions, and corrects it from them.

OCaml writes CFI in the order of the code, and not of its jumps. So it is wrong for the calls that
are placed after a function's body, and it misses some pushes and pops. Carrying the height of the
stack along each jump gives the truth, whatever the compiler's version. Where the height cannot be
known, the rule becomes one that ends the walk. That is so:

- where two ways into an instruction differ, as in the bounds error that a function compiled
  without -g shares between its `try` and the rest;
- after rsp is loaded, as in a raise or a switch of fibers, unless the CFI then changes;
- in an exception handler of the runtime's, which has the CFI of whatever lies before it.

The rules in `known`, which are for code that was recognised, take precedence over all this.
"""

from array import array

import cython
from cython.cimports.libc.stdint import int64_t, uint32_t, uint64_t
from cython.cimports.symbolize.unwind.rows import Layer, reset_rule
from cython.cimports.symbolize.unwind.rule import AT_CFA, CALL, UNSUPPORTED, Rule
from cython.cimports.symbolize.unwind.x86_64.code_path import CodePath, move_stack
from cython.cimports.symbolize.x86_64.instruction import Instruction, decode
from cython.cimports.symbolize.x86_64.registers import RIP, RSP

# A state is the CFA's distance from rsp, or one of these.
_NONE = cython.declare(cython.int, -1)  # nothing to check the CFI against
_MIXED = cython.declare(cython.int, -2)
_SWITCHED = cython.declare(cython.int, -3)
_UNREACHED = cython.declare(cython.int, -4)  # by any jump
_HIGHEST = cython.declare(int64_t, 1 << 24)
_LARGEST_FUNCTION = cython.declare(uint64_t, 1 << 22)


@cython.final
@cython.cclass
class StackHeights:
    """`rows` has a rule wherever the CFI's is wrong. `switches` are the functions, as offsets in
    the text, that move to another stack in a way that neither the CFI nor `known` explains."""

    rows = cython.declare(Layer, visibility="readonly")
    switches = cython.declare(set, visibility="readonly")
    _cfi: Layer
    _known: Layer
    _text: bytes
    _rules: bytes
    _numbers: dict[int, int]
    _arriving: cython.int[::1]  # for each byte of a function, the state that jumps bring to it

    def __init__(
        self, cfi: Layer, known: Layer, text: bytes, functions: list[tuple[int, int, int]]
    ) -> None:
        self._cfi = cfi.overlaid(known)
        self._known = known
        self._text = text + bytes(32)  # which `decode` may read
        self._rules = cfi.pool.to_bytes()
        self._numbers = {}
        self._arriving = array("i", [0])
        self.switches = set()
        self.rows = cfi.empty_like()
        again: Layer = cfi.empty_like()
        done: uint64_t = cfi.start
        for function in functions:
            start: uint64_t = function[0]
            end: uint64_t = function[1]
            if done <= start < end <= cfi.end and end - start <= _LARGEST_FUNCTION:
                self._check(start - cfi.start, end - cfi.start, again)
                done = end
        self.rows = self.rows.overlaid(again)

    @cython.cfunc
    def _check(self, start: uint64_t, end: uint64_t, again: Layer) -> cython.void:
        if cython.cast(uint64_t, len(self._arriving)) < end - start:
            self._arriving = array("i", [0]) * (2 * (end - start))
        arriving: cython.p_int = cython.address(self._arriving[0])
        index: uint64_t
        for index in range(end - start):
            arriving[index] = _UNREACHED
        if self._follow(start, end, self.rows):
            self._follow(start, end, again)

    @cython.cfunc
    def _follow(self, start: uint64_t, end: uint64_t, output: Layer) -> cython.bint:
        """One pass over a function. True if a jump has brought doubt to code already passed."""
        text: cython.p_const_uchar = self._text
        rules = cython.cast(cython.pointer[Rule], cython.cast(cython.p_char, self._rules))
        arriving: cython.p_int = cython.address(self._arriving[0])
        rows: cython.pointer[uint64_t] = self._cfi.rows
        row: cython.size_t = _row_at(self._cfi, start)
        one = cython.declare(Instruction)
        state: cython.int = _NONE
        flows: cython.bint = True  # from the instruction before
        just_switched: cython.bint = False
        assembly: cython.bint = False
        doubted: cython.bint = False
        before: uint32_t = 0
        at: uint64_t = start
        while at < end and decode(text + at, cython.address(one)):
            while row + 1 < self._cfi.count and rows[row + 1] >> 32 <= at:
                row += 1
            number: uint32_t = cython.cast(uint32_t, rows[row])
            rule: cython.pointer[Rule] = rules + number
            plain: cython.bint = _is_plain(rule)
            if number != before and (just_switched or not plain or not _is_plain(rules + before)):
                state = _NONE
            before = number
            assembly |= rule.loads and rule.base == RSP
            jumped: cython.int = arriving[at - start]
            just_switched = False
            if state == _NONE and jumped == _UNREACHED and one.opcode in (0x90, 0x0F1F):
                at += one.length  # padding
                continue
            handler: cython.bint = assembly and not flows and jumped == _UNREACHED
            state = _SWITCHED if handler else _join(jumped, state)
            claimed: cython.int = rule.offset if plain else _NONE
            if state == _NONE or (state >= 0 and not plain):
                state = claimed
            if state != claimed and self._known.number_at(output.start + at):
                state = claimed
            if state != claimed and number:
                usable: cython.bint = state >= 8 and not rule.changed
                address: uint64_t = output.start + at
                output.add(address, address + one.length, self._number(state if usable else 0))
                if state == _SWITCHED:
                    self.switches.add((start, end))
            at += one.length

            operation: cython.int = one.reg & 7 if one.opcode == 0xFF else -1
            if one.opcode in (0xE9, 0xEB) or one.opcode >> 4 in (0x7, 0xF8):
                target: uint64_t = at + one.immediate
                if start <= target < end and (target >= at or state == _SWITCHED):
                    arriving[target - start] = _join(arriving[target - start], state)
                    doubted |= target < at
            flows = one.opcode not in (0xE9, 0xEB, 0xC3, 0xCB, 0xCC, 0xCF, 0x0F0B)
            flows &= operation not in (4, 5)
            if not flows:
                state = _NONE
            elif one.opcode == 0xE8 or operation == 2:
                # It may never return, and then what follows has its own height.
                if state == claimed or (at < end and arriving[at - start] != _UNREACHED):
                    state = _NONE
            elif one.base == 4 or one.reg == 4 or not one.wide or operation == 6:
                following: cython.int = _after(state, rule, cython.address(one))
                just_switched = following == _SWITCHED and state != _SWITCHED
                state = following
        return doubted

    @cython.cfunc
    def _number(self, height: cython.int) -> uint32_t:
        """That of the rule for a height, or for 0 that of the rule which ends a walk."""
        rule = cython.declare(Rule)
        if height not in self._numbers:
            reset_rule(cython.address(rule), CALL if height else UNSUPPORTED, height)
            self._numbers[height] = self._cfi.pool.number(cython.address(rule))
        return self._numbers[height]


@cython.cfunc
@cython.exceptval(check=False)
def _after(
    state: cython.int, rule: cython.pointer[Rule], one: cython.pointer[Instruction]
) -> cython.int:
    path = cython.declare(CodePath)
    path.height = path.peak = path.frame = 0
    path.rsp_unknown = path.framed = False
    path.popped = path.lost = path.loads = path.stops = 0
    path.base = RSP
    move_stack(cython.address(path), one)
    loaded: cython.bint = path.rsp_unknown or path.base != RSP or path.loads
    if not (loaded or path.height) or rule.base != RSP or state < _NONE:
        return state
    if loaded or state == _NONE:
        return _SWITCHED if rule.kind == CALL and (rule.loads or state >= 0) else _NONE
    return state - path.height if 0 <= state - path.height < _HIGHEST else _MIXED


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _join(first: cython.int, second: cython.int) -> cython.int:
    if first in (_NONE, _UNREACHED):
        return second
    if second == _NONE:
        return first
    return first if first == second else min(first, second, _MIXED)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_plain(rule: cython.pointer[Rule]) -> cython.bint:
    """Whether the return address lies at a fixed distance from rsp."""
    from_rsp: cython.bint = rule.base == RSP and not rule.loads and rule.offset >= 0
    return rule.kind == CALL and from_rsp and rule.places[RIP] == -8 | AT_CFA


@cython.cfunc
@cython.exceptval(check=False)
def _row_at(layer: Layer, offset: uint64_t) -> cython.size_t:
    low: cython.size_t = 0
    high: cython.size_t = layer.count
    while high - low > 1:
        middle: cython.size_t = (low + high) >> 1
        if layer.rows[middle] >> 32 <= offset:
            low = middle
        else:
            high = middle
    return low
