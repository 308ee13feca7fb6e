# cython: language_level=3, cdivision=True
# mypy: disable-error-code="attr-defined, has-type"
"""Finds the rule for code without CFI, by reading ahead to where it returns.

Following rbp blindly drops the caller whenever the sample falls in a prologue, an epilogue or a
function that sets up no frame. Adding up what the code will do to rsp before its `ret` or `iretq`
is exact with or without frame pointers, and needs no symbols. It serves C built without unwind
tables, interrupt stubs, generated code and the hypercall page. The code is read from the target,
since Xen writes that page at boot. Where no return is found, rbp is followed only with evidence
that it is this function's frame pointer, and not that of one further out.
"""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcmp, memcpy, memset
from cython.cimports.symbolize.unwind.memory import copy_out
from cython.cimports.symbolize.unwind.rows import reset_rule
from cython.cimports.symbolize.unwind.rule import CALL, GUESS, INTERRUPT, NONE, Rule
from cython.cimports.symbolize.unwind.x86_64.code_path import (
    CodePath,
    leave,
    make_rule,
    move_stack,
    note_call,
)
from cython.cimports.symbolize.unwind.x86_64.lookahead import BRANCH_SLOTS, MAX_BRANCHES, MAX_FORKS
from cython.cimports.symbolize.x86_64.instruction import Instruction, decode
from cython.cimports.symbolize.x86_64.registers import CALLEE_SAVED, RBP, RSP

from symbolize.unwind.memory import Memory

# Reads, mostly of one instruction, in one search and in one walk.
_REACH = cython.declare(cython.int, 2000)
_WALK_BUDGET = cython.declare(cython.int, 6000)

_PROLOGUE_REACH = cython.declare(uint64_t, 4096)  # bytes
_SWITCH_REACH = cython.declare(uint64_t, 48)  # from the bounds check to the jump
_PUSH_RBP = cython.declare(cython.uchar, 0x55)
_SET_RBP = cython.declare(cython.p_const_char, b"\x48\x89\xe5")  # mov %rsp, %rbp
_NOWHERE = cython.declare(uint64_t, 2**64 - 1)  # 0 is an address in a PV guest

# What an instruction does to a path.
_GOES_ON = cython.declare(cython.int, 0)
_DEAD_END = cython.declare(cython.int, 1)
_CALLS = cython.declare(cython.int, 2)
_RETURNS = cython.declare(cython.int, 3)
_ENDS_INTERRUPT = cython.declare(cython.int, 4)


class Lookahead:
    def begin_walk(self) -> cython.void:
        self.budget = _WALK_BUDGET
        self.page = cython.NULL

    def spend(self) -> cython.bint:
        """Counts one read of what may be code. False once this walk has made too many."""
        self.budget -= 1
        return self.budget >= 0

    def fetch(self, memory: Memory, address: uint64_t) -> cython.bint:
        """Copies 16 bytes to `code`. Those on a following page that is not mapped are zero."""
        inside: uint64_t = address & 4095
        if inside > 4096 - 16:
            return copy_out(memory, address, self.code, 16)
        if not self.page or self.page_address != address - inside:
            self.page_address = address - inside
            self.page = memory.page(address)
        if self.page:
            memcpy(self.code, self.page + inside, 16)
        return self.page != cython.NULL

    def infer(
        self, memory: Memory, pc: uint64_t, exact: cython.bint, rule: cython.pointer[Rule]
    ) -> cython.void:
        """Fills in the rule at `pc`. Sets `incomplete` if another walk might find a better one."""
        storage = cython.declare(CodePath)
        path: cython.pointer[CodePath] = cython.address(storage)
        reset_rule(rule, NONE, 0)
        self.incomplete = False
        self._start(path, pc)
        if not exact:
            note_call(path)
        first_call: CodePath = path[0]
        called: cython.bint = not exact
        for _ in range(_REACH):
            start: uint64_t = path.pc
            outcome: cython.int = self._step(memory, path)
            if outcome == _CALLS and not called:
                first_call, called = path[0], True
            elif outcome in (_RETURNS, _ENDS_INTERRUPT) and not _in_next_function(path, start):
                kind: cython.int = CALL if outcome == _RETURNS else INTERRUPT
                if make_rule(path, kind, rule):
                    return
            if not self._go_on(path, outcome):
                break
        if called and not self.incomplete:
            self._use_frame_pointer(memory, cython.address(first_call), rule)

    def _use_frame_pointer(
        self, memory: Memory, call: cython.pointer[CodePath], rule: cython.pointer[Rule]
    ) -> cython.void:
        """A frame pointer, if there is one, is in place at any call. This path ends with one."""
        entry = cython.declare(CodePath)
        reached: cython.bint = self._come_from_prologue(memory, call.pc, cython.address(entry))
        # After a stop the prologue may be another function's, and only the frame's size can tell.
        # There is no doubt either if the sample itself has the prologue still ahead.
        certain: cython.bint = reached and (call.framed or not entry.stops)
        measured: cython.bint = reached and not (
            entry.rsp_unknown or call.rsp_unknown or call.loads
        )
        size: int64_t = call.height + 8 - entry.height if measured and call.base == RSP else 0
        if not call.framed:
            call.lost |= CALLEE_SAVED & ~(1 << RSP)  # no epilogue shows where they are
        leave(call)
        if make_rule(call, CALL if certain else GUESS, rule) and not rule.loads:
            rule.first = size

    def _come_from_prologue(
        self, memory: Memory, site: uint64_t, path: cython.pointer[CodePath]
    ) -> cython.bint:
        """Finds a path to `site` that starts by making rbp a frame pointer."""
        self._start(path, self._prologue_before(memory, site))
        if path.pc == _NOWHERE:
            return False
        for _ in range(_REACH):
            outcome: cython.int = self._step(memory, path)
            if path.pc == site and path.framed and path.frame == -8:
                path.stops -= outcome == _CALLS  # the call at the site itself is not passed
                return True
            if not self._go_on(path, outcome):
                break
        return False

    def _prologue_before(self, memory: Memory, site: uint64_t) -> uint64_t:
        """The `push %rbp` before the nearest `mov %rsp, %rbp`. Other code may stand between."""
        sets_rbp: cython.bint = False
        chunk: uint64_t = site & ~7
        count: cython.int = site & 7
        while site - chunk < _PROLOGUE_REACH and chunk <= site and self._read(memory, chunk):
            index: cython.int
            for index in range(count - 1, -1, -1):
                if sets_rbp and self.code[index] == _PUSH_RBP:
                    return chunk + index
                sets_rbp |= not memcmp(self.code + index, _SET_RBP, 3)
            chunk -= 8
            count = 8
        return _NOWHERE

    def _read(self, memory: Memory, address: uint64_t) -> cython.bint:
        self.incomplete |= not self.spend() or not self.fetch(memory, address)
        return not self.incomplete

    def _start(self, path: cython.pointer[CodePath], pc: uint64_t) -> cython.void:
        memset(path, 0, cython.sizeof(CodePath))
        path.pc = pc
        path.base = RSP
        self.forks_made = self.forks_taken = self.branch_count = 0
        memset(self.slots_used, 0, BRANCH_SLOTS)

    def _step(self, memory: Memory, path: cython.pointer[CodePath]) -> cython.int:
        """Takes the path over one instruction."""
        instruction = cython.declare(Instruction)
        start: uint64_t = path.pc
        if not self._read(memory, start) or not decode(self.code, cython.address(instruction)):
            return _DEAD_END
        path.pc += instruction.length
        opcode: cython.int = instruction.opcode
        operation: cython.int = instruction.reg & 7 if opcode == 0xFF else -1
        if opcode in (0xC2, 0xC3):
            return _RETURNS
        if opcode == 0xCF:
            return _ENDS_INTERRUPT
        if operation == 4:  # a tail call, if through the GOT or after the epilogue; else a switch
            if instruction.base == -2 or path.popped >> RBP & 1:
                return _RETURNS
            return self._leave_switch(memory, path, start)
        if opcode in (0xCA, 0xCB, 0xCC, 0x0F07, 0x0F0B) or operation == 5:
            return _DEAD_END
        if opcode == 0xE8 or operation == 2:
            note_call(path)
            return _CALLS
        if opcode in (0xE9, 0xEB):
            path.pc += instruction.immediate
            return _GOES_ON if self._first_visit(start) else _DEAD_END
        if opcode >> 4 in (0x7, 0xF8) or 0xE0 <= opcode <= 0xE3:
            if not self._first_visit(start):
                return _DEAD_END
            self._postpone(path, instruction.immediate)
        else:
            move_stack(path, cython.address(instruction))
        return _GOES_ON

    def _leave_switch(
        self, memory: Memory, path: cython.pointer[CodePath], jump: uint64_t
    ) -> cython.int:
        """The jump through a switch's table has the frame of its default case.

        A path that came through the bounds check has put that off already.
        """
        if self.forks_taken != self.forks_made or not self._first_visit(jump):
            return _DEAD_END
        distance: uint64_t
        for distance in range(4, min(_SWITCH_REACH, jump) + 1):
            path.pc = self._default_case(memory, jump - distance, jump)
            if path.pc != _NOWHERE:
                return _GOES_ON
        return _DEAD_END

    def _default_case(self, memory: Memory, start: uint64_t, jump: uint64_t) -> uint64_t:
        """Where the `ja` leads, if this code is `cmp $last; ja` and then leaves the stack alone."""
        instruction = cython.declare(Instruction)
        trial = cython.declare(CodePath)
        memset(cython.address(trial), 0, cython.sizeof(CodePath))
        trial.pc = start
        target: uint64_t = _NOWHERE
        while trial.pc < jump:
            if not self._read(memory, trial.pc) or not decode(
                self.code, cython.address(instruction)
            ):
                return _NOWHERE
            if trial.pc == start and not _compares_with_number(cython.address(instruction)):
                return _NOWHERE
            trial.pc += instruction.length
            if instruction.opcode in (0x77, 0x0F87):
                target = trial.pc + instruction.immediate
            elif _may_leave(cython.address(instruction)):
                return _NOWHERE
            move_stack(cython.address(trial), cython.address(instruction))
            if trial.height or trial.rsp_unknown or trial.framed or trial.base or trial.stops:
                return _NOWHERE
        return target if trial.pc == jump else _NOWHERE

    def _go_on(self, path: cython.pointer[CodePath], outcome: cython.int) -> cython.bint:
        """Keeps the path, or swaps it for one that was put off. False if none is left."""
        # A call may never return, so other ways are tried first.
        if outcome == _GOES_ON or (outcome == _CALLS and not self._postpone(path, 0)):
            return True
        if self.incomplete or self.forks_taken == self.forks_made:
            return False
        path[0] = self.forks[self.forks_taken % MAX_FORKS]
        self.forks_taken += 1
        return True

    def _postpone(
        self, path: cython.pointer[cython.const[CodePath]], distance: int64_t
    ) -> cython.bint:
        if self.forks_made - self.forks_taken == MAX_FORKS:
            return False
        fork: cython.pointer[CodePath] = self.forks + self.forks_made % MAX_FORKS
        fork[0] = path[0]
        fork.pc += distance
        self.forks_made += 1
        return True

    def _first_visit(self, address: uint64_t) -> cython.bint:
        slot: uint64_t = address % BRANCH_SLOTS
        while self.slots_used[slot]:
            if self.branches[slot] == address:
                return False
            slot = (slot + 1) % BRANCH_SLOTS
        if self.branch_count == MAX_BRANCHES:
            return False
        self.slots_used[slot] = True
        self.branches[slot] = address
        self.branch_count += 1
        return True


@cython.cfunc
@cython.exceptval(check=False)
def _in_next_function(path: cython.pointer[cython.const[CodePath]], start: uint64_t) -> cython.bint:
    """Whether the return at `start` is the next function's, after a call that never returns.

    A function makes its calls with rsp below its return address.
    """
    return path.called and path.height <= path.call_height and start != path.call_end


@cython.cfunc
@cython.exceptval(check=False)
def _compares_with_number(instruction: cython.pointer[cython.const[Instruction]]) -> cython.bint:
    opcode: cython.int = instruction.opcode
    return opcode in (0x3C, 0x3D) or (opcode in (0x80, 0x81, 0x83) and instruction.reg & 7 == 7)


@cython.cfunc
@cython.exceptval(check=False)
def _may_leave(instruction: cython.pointer[cython.const[Instruction]]) -> cython.bint:
    """Whether this is a jump, a call, a return or a trap. A few others count too."""
    opcode: cython.int = instruction.opcode
    return opcode >> 4 in (0x7, 0xE, 0xF8) or opcode in (0xC2, 0xC3, 0xCC, 0xFF, 0x0F0B)
