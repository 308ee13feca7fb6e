# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
# mypy: disable-error-code="attr-defined, has-type"
"""Reads Lwt's part in a stack that has just been walked. This runs while the guest is paused."""

from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memset
from cython.cimports.symbolize.ocaml.heap.blocks import CLOSURE_TAG
from cython.cimports.symbolize.ocaml.lwt.callback import LoadedSite, State
from cython.cimports.symbolize.ocaml.lwt.promises import Waiter
from cython.cimports.symbolize.ocaml.lwt.values import Block
from cython.cimports.symbolize.x86_64.registers import R14, RIP

from symbolize.ocaml.lwt.promises import Promises
from symbolize.ocaml.lwt.sites import MAX_SITES, LwtCode, SiteKind
from symbolize.ocaml.lwt.state import Place
from symbolize.ocaml.lwt.values import Values
from symbolize.ocaml.state import FIELDS
from symbolize.unwind.end import End
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import MAX_DEPTH, Walker

_CONTINUATION = cython.declare(cython.int, SiteKind.CONTINUATION)
_RESOLVE = cython.declare(cython.int, SiteKind.RESOLVE)
_FIRST_CALLBACKS = cython.declare(cython.int, SiteKind.FIRST_CALLBACKS)
_YOUNG = cython.declare(cython.int, Place.YOUNG)
_OLD = cython.declare(cython.int, Place.OLD)
_MOVING = cython.declare(cython.int, Place.MOVING)
_NO_WAITER = cython.declare(cython.int, End.NO_WAITER)

_POINTER = cython.declare(cython.int, FIELDS[5]["young_ptr"])  # the same in OCaml 4
_START = cython.declare(cython.int[2], [FIELDS[v]["young_start"] for v in (5, 4)])
_END = cython.declare(cython.int[2], [FIELDS[v]["young_end"] for v in (5, 4)])
_SIZE = cython.declare(cython.int[2], [FIELDS[v]["minor_heap_wsz"] for v in (5, 4)])
_MINOR_WORDS = cython.declare(cython.int[2], [FIELDS[v]["stat_minor_words"] for v in (5, 4)])
_IS_COLLECTING = cython.declare(cython.int, FIELDS[4]["in_minor_collection"])

_MAX_READS = cython.declare(cython.int, 8192)
# The frames from the collector's loop inwards take a few hundred bytes.
_HELD_WORDS = cython.declare(uint64_t, 256)
_LARGEST_ALLOCATION = cython.declare(uint64_t, 4096)
_LARGEST_FRAME = cython.declare(uint64_t, 4096)
_LARGEST_CALLBACK = cython.declare(uint64_t, 4096)  # bytes of code
_MULTIPLIER = cython.declare(uint64_t, 0x9E3779B97F4A7C15)


class CallbackReader:
    if TYPE_CHECKING:
        state: State

    def __init__(self, code: LwtCode, bias: int) -> None:
        self._promises = Promises(code, bias)
        self._values = self._promises.values
        self._code_start, self._code_size = (code.ocaml.start + bias) % 2**64, len(code.ocaml)
        self._todo_lists = array("Q", [(each + bias) % 2**64 for each in code.todo_lists])
        self._site_count = 0
        for address, kind, live, dead, field in code.sites[:MAX_SITES]:
            self._sites[self._site_count] = LoadedSite(
                address=(address + bias) % 2**64, live=live, dead=dead, kind=kind, field=field
            )
            self._site_count += 1

    def walk(
        self, memory: Memory, walker: Walker, registers: Sequence[int]
    ) -> tuple[bytes, int, bytes]:
        """Gives a stack as `Sample` has it, its end, and its `LwtState` if it has one."""
        values = cython.declare(cython.ulonglong[17], list(registers))
        frames = cython.declare(cython.ulonglong[4096])
        depth: cython.int = walker.walk_into(memory, values, frames, MAX_DEPTH)
        end: cython.int = walker.end
        size: cython.size_t = self.read(memory, walker, values, frames, depth)
        state: bytes = cython.cast(cython.p_char, cython.address(self.state))[:size]
        return cython.cast(cython.p_char, frames)[: 8 * depth], end, state

    def read(
        self,
        memory: Memory,
        walker: Walker,
        registers: cython.pointer[cython.const[cython.ulonglong]],
        frames: cython.p_ulonglong,
        depth: cython.int,
    ) -> cython.size_t:
        """Fills in `state` and gives its size, or 0 outside Lwt. It may use the walker again."""
        inner: cython.int = 0
        outer: cython.int = 0
        index: cython.int
        site: cython.pointer[cython.const[LoadedSite]]
        for index in range(1, depth):
            site = (
                self._site_at(frames[index])
                if self._promises.is_own(frames[index])
                else cython.NULL
            )
            if site and site.kind == _RESOLVE:
                outer = index
            elif site and site.kind != _FIRST_CALLBACKS and not inner:
                inner = index
        if not inner and not outer:
            return 0
        fixed_size: cython.size_t = cython.sizeof(State) - cython.sizeof(self.state.functions)
        memset(cython.address(self.state), 0, fixed_size + 8)
        self.function_count = 1
        self._values.begin(memory, _MAX_READS)
        first: cython.int = 0
        while frames[first] - self._code_start >= self._code_size and first + 1 < depth:
            first += 1
        # OCaml keeps the domain state in r14, and the allocation pointer in r15.
        kept = cython.declare(uint64_t[2], [registers[R14], registers[R14 + 1]])
        if first:
            walker.walk_into(memory, registers, frames, first)
            kept[0], kept[1] = (
                walker.last_register(memory, R14),
                walker.last_register(memory, R14 + 1),
            )
        self._read_domain(kept[0])
        if self._domain_word(_POINTER) == self._values.young_end:
            self.state.allocation = kept[1]
        if outer and self._knows_collections:
            site = self._site_at(frames[outer - 1])
            if site and site.kind == _FIRST_CALLBACKS:
                self.state.birth = self._dead_words(site, walker.stack_pointers[outer - 1]) | 1
            self._read_turn(self._site_at(frames[outer]), walker.stack_pointers[outer])
        site = self._site_at(frames[inner]) if inner else cython.NULL
        if site:
            # Any other callback has no result, so nobody waits for it.
            self.state.wakers = depth - inner - (site.kind != _CONTINUATION)
        if site and site.kind == _CONTINUATION:
            self._values.failed = False
            if first > 1:
                self._note_unfinished(walker, registers, first)
            self._read_chain(site, walker.stack_pointers[inner])
        return fixed_size + 8 * self.function_count

    def _site_at(self, address: uint64_t) -> cython.pointer[cython.const[LoadedSite]]:
        low: cython.int = 0
        high: cython.int = self._site_count
        while low < high:
            middle: cython.int = (low + high) >> 1
            if self._sites[middle].address == address:
                return cython.address(self._sites[middle])
            if self._sites[middle].address < address:
                low = middle + 1
            else:
                high = middle
        return cython.NULL

    def _read_domain(self, domain: uint64_t) -> cython.void:
        """Later releases of OCaml 5 keep the minor heap's bounds in place, and move the rest."""
        self._domain = domain
        self._knows_heap = self._knows_collections = False
        pointer: uint64_t = self._domain_word(_POINTER)
        version: cython.int
        for version in range(1, -1, -1):
            start: uint64_t = self._domain_word(_START[version])
            end: uint64_t = self._domain_word(_END[version])
            if not (0 < start < end and start - _LARGEST_ALLOCATION <= pointer <= end):
                continue
            self._knows_collections = end - start == 8 * self._domain_word(_SIZE[version])
            if self._knows_collections or not version:
                self._knows_heap, self._is_ocaml_4 = True, version
                self._values.young_start, self._values.young_end = start, end
                self.state.collections = self._domain_word(_MINOR_WORDS[version])
                return

    def _domain_word(self, index: cython.int) -> uint64_t:
        return self._values.word(self._domain + 8 * index)

    def _read_turn(
        self, site: cython.pointer[cython.const[LoadedSite]], sp: uint64_t
    ) -> cython.void:
        """The promise that is being resolved is all that this frame keeps alive."""
        values: Values = self._values
        block = cython.declare(Block)
        if not site.live or site.live & (site.live - 1):
            return
        promise: uint64_t = values.word(sp + 8 * _lowest_bit(site.live))
        self.state.promise, self.state.residue = promise, self._dead_words(site, sp)
        if values.failed:
            return
        if values.is_young(promise):
            self.state.place = _YOUNG
        elif values.expect(promise, cython.address(block), 0, 1):
            self.state.place = _OLD
        else:
            self.state.place = _MOVING

    def _dead_words(self, site: cython.pointer[cython.const[LoadedSite]], sp: uint64_t) -> uint64_t:
        """A frame pointer is left out, since it changes when the stack grows."""
        mixed: uint64_t = 0
        slots: uint64_t = site.dead
        while slots:
            word: uint64_t = self._values.word(sp + 8 * _lowest_bit(slots))
            mixed = (mixed + (word if word - sp >= _LARGEST_FRAME else 0)) * _MULTIPLIER
            slots &= slots - 1
        return mixed

    def _note_unfinished(
        self,
        walker: Walker,
        registers: cython.pointer[cython.const[cython.ulonglong]],
        first: cython.int,
    ) -> cython.void:
        """The `first` frames are C's. A collector there holds the block that it is copying."""
        values: Values = self._values
        values.failed |= not self._knows_heap
        if self._is_ocaml_4 and not self._domain_word(_IS_COLLECTING):
            return
        in_use: uint64_t = self._domain_word(_POINTER)
        sp: uint64_t = walker.stack_pointers[0]
        index: uint64_t
        for index in range(RIP + min((walker.stack_pointers[first - 1] - sp) >> 3, _HELD_WORDS)):
            held: uint64_t = (
                registers[index] if index < RIP else values.word(sp + 8 * (index - RIP))
            )
            self._note_original(held, in_use)
            # A new copy holds stale values here. In OCaml 5 it holds a link, which fits no shape.
            if self._is_ocaml_4:
                values.distrust(held)
        for index in range(cython.cast(uint64_t, len(self._todo_lists)) if self._is_ocaml_4 else 0):
            self._note_original(values.word(self._todo_lists[index]), in_use)

    def _note_original(self, held: uint64_t, in_use: uint64_t) -> cython.void:
        """Only a collection that is under way leaves a block in use with no header."""
        is_in_use: cython.bint = in_use < held < self._values.young_end and not held & 7
        if is_in_use and not self._values.word(held - 8):
            self._values.note_original(held)

    def _read_chain(
        self, site: cython.pointer[cython.const[LoadedSite]], sp: uint64_t
    ) -> cython.void:
        """The callback's closure is among the live slots, since it is needed after the call."""
        values: Values = self._values
        closure = cython.declare(Block)
        called = cython.declare(Block)
        waiter = cython.declare(Waiter)
        slots: uint64_t = site.live
        found: cython.bint = False
        while slots and not found:
            found = (
                values.open(values.word(sp + 8 * _lowest_bit(slots)), cython.address(closure))
                and closure.tag == CLOSURE_TAG
                and site.address - closure.first < _LARGEST_CALLBACK
            )
            slots &= slots - 1
        self.state.end = _NO_WAITER
        if not found:
            return
        self._promises.read_waiter(cython.address(closure), cython.address(waiter))
        if values.open(values.field(cython.address(closure), site.field), cython.address(called)):
            self.state.functions[0] = self._promises.programs_code(cython.address(called))
        if waiter.result and not values.failed:
            count: cython.int = 0
            waiting: cython.pointer[uint64_t] = self.state.functions
            self.state.end = self._promises.follow(
                waiter.result, waiting + 1, cython.address(count)
            )
            self.function_count += count


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _lowest_bit(bits: uint64_t) -> cython.int:
    number: cython.int = 0
    while not bits >> number & 1:
        number += 1
    return number
