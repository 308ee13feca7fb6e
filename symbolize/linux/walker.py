# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Walks one CPU's stack through the kernel and on into the process. This runs during a pause."""

from collections.abc import Sequence

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.symbolize.linux.mappings import Mapping
from cython.cimports.symbolize.linux.trees import peek32
from cython.cimports.symbolize.unwind.memory import copy_out, peek
from cython.cimports.symbolize.unwind.rule import IMPLAUSIBLE, NONE, Rule
from cython.cimports.symbolize.x86_64.registers import RSP

from symbolize.linux import addresses
from symbolize.linux.kernel import LinuxKernel
from symbolize.linux.mappings import Mappings
from symbolize.linux.orc import KernelRules
from symbolize.linux.trees import Trees
from symbolize.unwind.end import End
from symbolize.unwind.finder import RuleFinder
from symbolize.unwind.memory import Memory
from symbolize.unwind.table import UnwindTable
from symbolize.unwind.walker import Walker

Tables = Sequence[tuple[UnwindTable, int]]

_KERNEL = cython.declare(uint64_t, addresses.KERNEL)
_MARKERS = cython.declare(uint64_t, addresses.MARKERS)
_USER_CODE = cython.declare(uint64_t, addresses.USER_CODE)
_UNKNOWN_CODE = cython.declare(uint64_t, addresses.UNKNOWN_CODE)
_TRUNCATED_USER_STACK = cython.declare(uint64_t, addresses.TRUNCATED_USER_STACK)
_TASK_MARK = cython.declare(uint64_t, addresses.TASK_MARK)
_TASK_WORDS = cython.declare(cython.int, addresses.TASK.size // 8)
_STACK_SIZE = cython.declare(uint64_t, 16 << 10)
_AT_ROOT = cython.declare(cython.int, End.ROOT)
_LEAF_ONLY = cython.declare(cython.int, End.LEAF_ONLY)


class _MappedCode(Memory):
    """One mapping of a file, at the file's place in a recording."""

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        offset: uint64_t = address - self.place
        return self.memory.page(self.start + offset) if offset < self.size else cython.NULL


class _Finder(RuleFinder):
    """Its tables lie at their files' places, so they and their cache serve every process."""

    def __init__(self, tables: Tables, kernel: KernelRules, mappings: Mappings) -> None:
        super().__init__(tables, False)
        self.leaf_only = self.zero_is_root = False
        self.kernel = kernel
        self.mappings = mappings
        self.code = _MappedCode()

    def find(
        self, memory: Memory, pc: uint64_t, exact: cython.bint
    ) -> cython.pointer[cython.const[Rule]]:
        if pc >= _KERNEL:
            return self.kernel.find(memory, pc, exact, self.registers[RSP])
        mapping: cython.pointer[cython.const[Mapping]] = self.mappings.find(memory, pc - 1 + exact)
        if mapping and mapping.place < _MARKERS:
            placed: uint64_t = pc - mapping.start + mapping.place
            if self.table_at(placed - 1 + exact):
                self.code.memory, self.code.place = memory, mapping.place
                self.code.start, self.code.size = mapping.start, mapping.end - mapping.start
                return RuleFinder.find(self, self.code, placed, exact)
        self.stop.kind = NONE if mapping or exact else IMPLAUSIBLE
        return cython.address(self.stop)


class SystemWalker:
    """Its frames are as `addresses` lays them out, and an `addresses.TASK` may follow them.

    `end` is that of the kernel's stack. A user stack that is not whole ends in a marker.
    """

    def __init__(self, kernel: LinuxKernel) -> None:
        trees: Trees = Trees(kernel.layout)
        self.at = trees.at
        self.rules = KernelRules(kernel.code, trees)
        self.mappings = Mappings(trees)
        self.probe = kernel.variable
        self.mark_address, self.mark = kernel.mark
        self.walker = Walker()
        self.set_tables(())

    def set_tables(self, tables: Tables) -> None:
        """Each is that of a file, with the bias that takes it to the file's place."""
        finder: _Finder = _Finder(tables, self.rules, self.mappings)
        finder.registers = self.walker.values
        self.walker.finder = finder

    def sees_kernel(self, memory: Memory) -> cython.bint:
        """With page-table isolation, a process's own tables leave out the kernel's variables."""
        return memory.page(self.probe) != cython.NULL

    def find_task(
        self, memory: Memory, gs_base: uint64_t, other_gs_base: uint64_t, sp: uint64_t
    ) -> uint64_t:
        """Comes before a walk. Returns the address of the task's page tables, or 0.

        One of the bases leads to this CPU's variables. `swapgs` exchanges them, and not at the
        very moment when the mode changes.
        """
        self.task = self.mm = 0
        if self.at.has_tasks:
            if gs_base < _KERNEL or peek(memory, gs_base + self.at.this_cpu_off) != gs_base:
                gs_base = other_gs_base
            if gs_base >= _KERNEL and peek(memory, gs_base + self.at.this_cpu_off) == gs_base:
                self.task = peek(memory, gs_base + self.at.current_task)
        if self.task and sp >= _KERNEL and self.at.has_run_queue:
            # A switch takes the next task's stack some time before it makes that task current.
            chosen: uint64_t = peek(memory, gs_base + self.at.chosen_task)
            if chosen != self.task and sp - peek(memory, chosen + self.at.task_stack) < _STACK_SIZE:
                self.task = chosen
        if self.task:
            self.mm = peek(memory, self.task + self.at.task_mm)
        return peek(memory, self.mm + self.at.mm_pgd) if self.mm and self.at.has_files else 0

    def may_be_idle(self, memory: Memory) -> cython.bint:
        return not (self.task and peek32(memory, self.task + self.at.task_process))

    def walk_into(
        self,
        memory: Memory,
        registers: cython.pointer[cython.const[cython.ulonglong]],
        has_own_tables: cython.bint,
        frames: cython.p_ulonglong,
        capacity: cython.int,
    ) -> cython.int:
        """Gives the number of words. Within a switch of tasks, `memory` may be the next one's."""
        if peek(memory, self.mark_address) != self.mark:
            frames[0], self.end = _UNKNOWN_CODE, _LEAF_ONLY
            return 1
        if has_own_tables:
            # Until `execve` is done, the saved registers are those of the program before.
            bit: uint64_t = self.at.task_in_exec
            has_own_tables = not peek(memory, self.task + (bit >> 6 << 3)) >> (bit & 63) & 1
        self.mappings.begin_walk(self.mm if has_own_tables else 0)
        self.rules.lookahead.begin_walk()
        room: cython.int = capacity - _TASK_WORDS - 1
        depth: cython.int = self.walker.walk_into(memory, registers, frames, room)
        self.end = self.walker.end
        depth = self._place_user_frames(memory, frames, depth)
        return depth + self._add_task(memory, frames + depth)

    def _place_user_frames(
        self, memory: Memory, frames: cython.p_ulonglong, depth: cython.int
    ) -> cython.int:
        index: cython.int = 0
        while index < depth and frames[index] >= _KERNEL:
            index += 1
        if index == depth and not (self.mm and self.end == _AT_ROOT):
            return depth
        is_whole: cython.bint = index < depth and self.end == _AT_ROOT
        while index < depth:
            mapping: cython.pointer[cython.const[Mapping]] = self.mappings.find(
                memory, frames[index]
            )
            if not mapping:
                frames[index] = _USER_CODE
                depth, is_whole = max(index, 1), False
            elif mapping.place < _MARKERS:
                frames[index] += mapping.place - mapping.start
            else:
                frames[index] = mapping.place
            index += 1
        self.end = _AT_ROOT
        frames[depth] = _TRUNCATED_USER_STACK
        return depth + (not is_whole)

    def _add_task(self, memory: Memory, words: cython.p_ulonglong) -> cython.int:
        if not self.task:
            return 0
        leader: uint64_t = peek(memory, self.task + self.at.task_leader)
        if not (
            copy_out(memory, self.task + self.at.task_name, words, 16)
            and copy_out(memory, leader + self.at.task_name, words + 2, 16)
            and copy_out(memory, self.task + self.at.task_process, words + 4, 4)
        ):
            return 0
        words[4] = cython.cast(cython.uint, words[4]) | _TASK_MARK << 32
        return _TASK_WORDS
