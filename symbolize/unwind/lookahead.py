# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Finds the rule for code without CFI, by reading ahead to where it returns.

Following rbp blindly drops the caller whenever the sample falls in a prologue, an epilogue or a
function that sets up no frame. Adding up what the code will do to rsp before its `ret` or `iretq`
is exact with or without frame pointers, and needs no symbols. It serves C built without unwind
tables, interrupt stubs, generated code and the hypercall page. The code is read from the target,
since Xen writes that page at boot. A frame pointer is presumed only in code that never returns.
"""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.symbolize.unwind.instruction import Instruction, decode
from cython.cimports.symbolize.unwind.path import MOST_BRANCHES, MOST_FORKS, Path
from cython.cimports.symbolize.unwind.rows import reset_rule
from cython.cimports.symbolize.unwind.rule import (
    AT_CFA,
    CALL,
    GUESS,
    INTERRUPT,
    LOST,
    NONE,
    PLACE_REACH,
    PLACE_TAG,
    RBP,
    RSP,
    Rule,
)

from symbolize.unwind.memory import Memory

# Instructions read for one address, and in one walk.
_REACH = cython.declare(cython.int, 600)
_WALK_BUDGET = cython.declare(cython.int, 6000)
_HIGHEST = cython.declare(int64_t, 1 << 24)

_GOES_ON = cython.declare(cython.int, 0)
_DEAD_END = cython.declare(cython.int, 1)
_RETURNS = cython.declare(cython.int, 2)

# Instructions number the registers differently from DWARF.
_SP = cython.declare(cython.int, 4)
_BP = cython.declare(cython.int, 5)
_DWARF = cython.declare(cython.p_const_char, b"\0\2\1\3\7\6\4\5\10\11\12\13\14\15\16\17")


class Lookahead:
    def begin_walk(self) -> cython.void:
        self.budget = _WALK_BUDGET
        self.page = cython.NULL

    def fetch(self, memory: Memory, address: uint64_t) -> cython.bint:
        """Copies 16 bytes to `code`. Those on a following page that is not mapped are zero."""
        inside: uint64_t = address & 4095
        if not self.page or self.page_address != address - inside:
            self.page_address = address - inside
            self.page = memory.page(address)
        if not self.page:
            return False
        count: uint64_t = 16 if inside < 4080 else 4096 - inside
        memset(self.code, 0, 16)
        memcpy(self.code, self.page + inside, count)
        if count < 16:
            following: cython.p_const_uchar = memory.page(address + count)
            if following:
                memcpy(self.code + count, following, 16 - count)
        return True

    def infer(
        self, memory: Memory, pc: uint64_t, exact: cython.bint, rule: cython.pointer[Rule]
    ) -> cython.void:
        """Fills in the rule at `pc`. Sets `hindered` if another walk might find a better one."""
        instruction = cython.declare(Instruction)
        path = cython.declare(Path)
        memset(cython.address(path), 0, cython.sizeof(Path))
        path.pc = pc
        path.base = RSP
        reset_rule(rule, NONE, 0)
        if not exact:
            _call(cython.address(path), rule)
        self.hindered = False
        self.forks_made = self.forks_taken = self.branch_count = 0
        for _ in range(_REACH):
            self.budget -= 1
            if self.budget < 0 or not self.fetch(memory, path.pc):
                self.hindered = True
                rule.kind = NONE
                return
            outcome: cython.int = _DEAD_END
            if decode(self.code, cython.address(instruction)):
                path.pc += instruction.length
                outcome = self._step(cython.address(path), cython.address(instruction), rule)
            if outcome == _GOES_ON:
                continue
            if outcome == _RETURNS or self.forks_taken == self.forks_made:
                return
            path = self.forks[self.forks_taken % MOST_FORKS]
            self.forks_taken += 1

    def _step(
        self,
        path: cython.pointer[Path],
        instruction: cython.pointer[cython.const[Instruction]],
        rule: cython.pointer[Rule],
    ) -> cython.int:
        opcode: cython.int = instruction.opcode
        operation: cython.int = instruction.reg & 7 if opcode == 0xFF else -1
        start: uint64_t = path.pc - instruction.length
        if opcode in (0xC2, 0xC3):
            return _return(path, start, CALL, rule)
        if opcode == 0xCF:
            return _return(path, start, INTERRUPT, rule)
        if operation == 4:  # a tail call, if through the GOT or after the epilogue; else a switch
            leaves: cython.bint = instruction.base == -2 or path.popped >> RBP & 1
            return _return(path, start, CALL, rule) if leaves else _DEAD_END
        if opcode in (0xCA, 0xCB, 0xCC, 0x0F07, 0x0F0B) or operation == 5:
            return _DEAD_END
        if opcode == 0xE8 or operation == 2:
            _call(path, rule)  # it may never return, so other ways are tried first
            return _DEAD_END if self._postpone(path, 0) else _GOES_ON
        if opcode in (0xE9, 0xEB):
            path.pc += instruction.immediate
            return _GOES_ON if self._first_visit(start) else _DEAD_END
        if opcode >> 4 in (0x7, 0xF8) or 0xE0 <= opcode <= 0xE3:
            if not self._first_visit(start):
                return _DEAD_END
            self._postpone(path, instruction.immediate)
        else:
            _move_stack(path, instruction)
        return _GOES_ON

    def _postpone(self, path: cython.pointer[cython.const[Path]], distance: int64_t) -> cython.bint:
        if self.forks_made - self.forks_taken == MOST_FORKS:
            return False
        fork: cython.pointer[Path] = self.forks + self.forks_made % MOST_FORKS
        fork[0] = path[0]
        fork.pc += distance
        self.forks_made += 1
        return True

    def _first_visit(self, address: uint64_t) -> cython.bint:
        index: cython.int
        for index in range(self.branch_count):
            if self.branches[index] == address:
                return False
        if self.branch_count == MOST_BRANCHES:
            return False
        self.branches[self.branch_count] = address
        self.branch_count += 1
        return True


@cython.cfunc
@cython.exceptval(check=False)
def _move_stack(
    path: cython.pointer[Path], instruction: cython.pointer[cython.const[Instruction]]
) -> cython.void:
    opcode: cython.int = instruction.opcode
    operation: cython.int = instruction.reg & 7
    to_operand: cython.bint = instruction.direct and instruction.base == _SP
    if opcode >> 3 == 0xA or opcode in (0x68, 0x6A, 0x9C) or (opcode == 0xFF and operation == 6):
        path.height -= 8
    elif opcode >> 3 == 0xB:
        _pop(path, _DWARF[instruction.base])
    elif opcode in (0x8F, 0x9D):
        path.height += 8
    elif opcode == 0xC9:
        _leave(path)
    elif not instruction.wide:
        return
    elif opcode in (0x81, 0x83) and to_operand and operation in (0, 5):  # add, sub
        path.height += instruction.immediate if operation == 0 else -instruction.immediate
    elif opcode == 0x89 and instruction.direct:
        _copy(path, instruction.reg, instruction.base, 0)
    elif (opcode == 0x8B and instruction.direct) or (opcode == 0x8D and not instruction.indexed):
        _copy(path, instruction.base, instruction.reg, instruction.displacement)
    elif opcode in (0x81, 0x83, 0x01, 0x09, 0x21, 0x29, 0x31, 0xC7):
        path.adrift |= to_operand and not (opcode in (0x81, 0x83) and operation == 7)  # cmp
    elif opcode in (0x03, 0x23, 0x2B, 0x8B, 0x8D, 0x87) or opcode >> 4 == 0xF4:
        path.adrift |= instruction.reg == _SP or (opcode == 0x87 and to_operand)
    elif opcode in (0x94, 0xBC):  # xchg and movabs name their register in the opcode
        path.adrift |= instruction.base == _SP


@cython.cfunc
@cython.exceptval(check=False)
def _copy(
    path: cython.pointer[Path], source: cython.int, target: cython.int, displacement: int64_t
) -> cython.void:
    if target == _BP and source == _SP and not path.adrift:
        path.framed = True
        path.frame = path.height + displacement
    elif target == _SP and source == _SP:
        path.height += displacement
    elif target == _SP and source == _BP:
        _unwind_to_frame(path, displacement)
    elif target == _SP:
        path.adrift = True


@cython.cfunc
@cython.exceptval(check=False)
def _unwind_to_frame(path: cython.pointer[Path], displacement: int64_t) -> cython.void:
    """rsp = rbp + displacement."""
    if path.framed:
        path.height = path.frame + displacement
        path.adrift = False
    else:
        path.adrift = path.popped >> RBP & 1  # then rbp is no longer the sampled value
        _rebase(path, displacement)
        path.base = RBP
        path.loads = path.first = 0


@cython.cfunc
@cython.exceptval(check=False)
def _rebase(path: cython.pointer[Path], height: int64_t) -> cython.void:
    """Heights get a new origin, so the earlier ones say nothing any more."""
    path.height = path.peak = height
    path.lost |= path.popped
    path.popped = 0
    path.called = path.framed = False


@cython.cfunc
@cython.exceptval(check=False)
def _leave(path: cython.pointer[Path]) -> cython.void:
    _unwind_to_frame(path, 0)
    _pop(path, RBP)


@cython.cfunc
@cython.exceptval(check=False)
def _pop(path: cython.pointer[Path], number: cython.int) -> cython.void:
    sampled: cython.bint = path.height >= path.peak and not path.adrift
    if number == RSP:  # Mini-OS leaves its interrupt stack this way
        path.adrift = not sampled or path.loads
        path.loads = 1
        path.first = path.height
        _rebase(path, 0)
        return
    if sampled:
        path.popped |= 1 << number
        path.slots[number] = path.height
        path.peak = path.height + 8
    path.framed &= number != RBP
    path.height += 8


@cython.cfunc
@cython.exceptval(check=False)
def _call(path: cython.pointer[Path], rule: cython.pointer[Rule]) -> cython.void:
    """A frame pointer, if there is one, is in place by the first call: keep that as a guess."""
    if rule.kind == NONE:
        leaving: Path = path[0]
        _leave(cython.address(leaving))
        _make_rule(cython.address(leaving), GUESS, rule)
    if not path.adrift and (not path.called or path.height >= path.call_height):
        path.called = True
        path.call_height = path.height
        path.call_end = path.pc


@cython.cfunc
@cython.exceptval(check=False)
def _return(
    path: cython.pointer[Path], start: uint64_t, kind: cython.int, rule: cython.pointer[Rule]
) -> cython.int:
    # Calls are made with rsp below the return address. If not so here, the call never returns
    # and the path has run on into the next function.
    if path.called and path.height <= path.call_height and start != path.call_end:
        return _DEAD_END
    return _RETURNS if _make_rule(path, kind, rule) else _DEAD_END


@cython.cfunc
@cython.exceptval(check=False)
def _make_rule(
    path: cython.pointer[Path], kind: cython.int, rule: cython.pointer[Rule]
) -> cython.bint:
    """The rule for a path whose rsp now points at the caller's rip."""
    if path.adrift or not path.peak <= path.height < _HIGHEST or abs(path.first) > _HIGHEST:
        return False
    reset_rule(rule, kind, path.height + 8)
    rule.base = path.base
    rule.loads = path.loads
    rule.first = path.first
    rule.changed = path.popped | path.lost
    number: cython.int
    for number in range(16):
        offset: int64_t = path.slots[number] - rule.offset
        usable: cython.bint = offset >= -PLACE_REACH and not offset & PLACE_TAG
        rule.places[number] = offset | AT_CFA if usable and path.popped >> number & 1 else LOST
    if kind == INTERRUPT:  # the CPU pushed ss, rsp, rflags, cs and rip
        rule.changed |= 1 << RSP
        rule.places[RSP] = 16 | AT_CFA
    return True
