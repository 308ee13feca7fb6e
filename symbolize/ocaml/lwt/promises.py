# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Follows Lwt's promises to those who wait for them. This runs while the guest is paused.

    promise       (state), whose tag is FULFILLED, REJECTED, PENDING or PROXY
    pending       ((callbacks, cancel callbacks, how to cancel, a count))
    callbacks     empty, BOTH (first, second), ONE (closure) or REMOVABLE (ref (Some closure))

A *waiter* is one of those closures. It is Lwt's own, and has captured the program's function and
the promise of that function's result. The layout is the same from Lwt 5.6 to 6.1.
"""

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcmp
from cython.cimports.symbolize.ocaml.heap.blocks import CLOSURE_TAG
from cython.cimports.symbolize.ocaml.lwt.promises import MAX_BRANCHES, MAX_WAITERS, Waiter
from cython.cimports.symbolize.ocaml.lwt.values import Block

from symbolize.ocaml.lwt.sites import LwtCode
from symbolize.ocaml.lwt.values import Values
from symbolize.unwind.end import End

_PENDING = cython.declare(cython.int, 2)
_PROXY = cython.declare(cython.int, 3)
_BOTH = cython.declare(cython.int, 0)
_ONE = cython.declare(cython.int, 1)
_REMOVABLE = cython.declare(cython.int, 2)
_EMPTY = cython.declare(uint64_t, 1)
_STRING_TAG = cython.declare(cython.int, 252)
_LARGEST_CAPTURED = cython.declare(uint64_t, 1024)
_LONGEST_LOOP = cython.declare(cython.int, 8)

_AT_ROOT = cython.declare(cython.int, End.ROOT)
_TOO_DEEP = cython.declare(cython.int, End.TOO_DEEP)
_NO_WAITER = cython.declare(cython.int, End.NO_WAITER)


class Promises:
    """Call `values.begin` first. A result that is given to Python is None if it failed."""

    def __init__(self, code: LwtCode, bias: int) -> None:
        self.values = Values(code, bias)
        self._own_start = (code.own.start + bias) % 2**64
        self._own_end = (code.own.stop + bias) % 2**64

    def waiters(self, promise: int) -> list[tuple[int, int, int]] | None:
        """Those of a pending promise as `Waiter`s, in the order in which Lwt will call them."""
        waiter = cython.declare(Waiter)
        found = []
        self._begin_waiters(promise)
        while self._next_waiter(cython.address(waiter)):
            found.append((waiter.closure, waiter.function, waiter.result))
        return None if self.values.failed else found

    def chain(self, function: int, promise: int) -> tuple[list[int], End]:
        """What `follow` gives after a first function, which may be 0."""
        functions = cython.declare(uint64_t[129])
        functions[0] = function
        count: cython.int = function != 0
        end: cython.int = self.follow(promise, functions, cython.address(count))
        return [functions[index] for index in range(count)], End(end)

    def is_own(self, code: uint64_t) -> cython.bint:
        return self._own_start <= code < self._own_end

    def follow(
        self, promise: uint64_t, functions: cython.pointer[uint64_t], count: cython.p_int
    ) -> cython.int:
        """Adds the functions that wait for a promise, innermost first. Gives an `End`.

        Of several waiters it takes the first that Lwt will call, among those with a result.
        """
        waiter = cython.declare(Waiter)
        _step: cython.int
        for _step in range(MAX_WAITERS):
            if not promise:
                break
            self._begin_waiters(promise)
            function: uint64_t = 0
            promise = 0
            while not promise and self._next_waiter(cython.address(waiter)):
                promise = waiter.result
                function = waiter.function if promise or not function else function
            if function and not self.values.failed:
                functions[count[0]] = function
                count[0] = _folded(functions, count[0] + 1)
        return _NO_WAITER if self.values.failed else _TOO_DEEP if promise else _AT_ROOT

    def read_waiter(
        self, closure: cython.pointer[Block], waiter: cython.pointer[Waiter]
    ) -> cython.bint:
        """False if it has no result but seems to have had one, as in a heap being compacted.

        The first of the program's functions is the one for success, or `let%lwt`'s own.
        """
        values: Values = self.values
        block = cython.declare(Block)
        is_odd: cython.bint = False
        waiter[0] = Waiter(closure=closure.address, function=0, result=0)
        values.failed |= closure.tag != CLOSURE_TAG or not self.is_own(closure.first)
        index: uint64_t = values.first_captured(closure)
        while index < closure.size and not (values.failed or (waiter.function and waiter.result)):
            if not values.open(values.field(closure, index), cython.address(block)):
                pass
            elif block.tag == 0 and block.size == 1 and not waiter.result:
                waiter.result = self._underlying(cython.address(block), cython.address(is_odd))
            elif block.tag == CLOSURE_TAG and not waiter.function:
                waiter.function = self.programs_code(cython.address(block))
            elif block.size > _LARGEST_CAPTURED or block.tag not in (0, CLOSURE_TAG, _STRING_TAG):
                # It is one closure among several, in a copy that has not been filled in yet.
                values.failed = True
            index += 1
        waiter.function = waiter.function or self._finaliser(closure)
        return waiter.result or not is_odd

    def programs_code(self, closure: cython.pointer[cython.const[Block]]) -> uint64_t:
        """0 if it is Lwt's."""
        code: uint64_t = self.values.code_of(closure)
        return 0 if self.is_own(code) else code

    def _underlying(
        self, promise: cython.pointer[cython.const[Block]], is_odd: cython.p_bint
    ) -> uint64_t:
        """The pending promise that this one is or stands for, or else 0."""
        block: Block = promise[0]
        state = cython.declare(Block)
        while self.values.open(block.first, cython.address(state)):
            if state.size == 1 and state.tag == _PENDING:
                return block.address
            if state.size != 1 or state.tag != _PROXY:
                # A `ref` or an option of Lwt's may also hold a closure or a string.
                is_odd[0] |= state.tag < CLOSURE_TAG
                break
            self.values.expect(state.first, cython.address(block), 0, 1)
        return 0

    def _finaliser(self, closure: cython.pointer[Block]) -> uint64_t:
        """`finalize` wraps the program's function in two closures: for success and for failure."""
        inner = cython.declare(Block)
        wrapped = cython.declare(Block)
        seen: uint64_t = 0
        index: uint64_t = self.values.first_captured(closure)
        while self._next_closure(closure, cython.address(index), cython.address(inner)):
            code: uint64_t = 0
            at: uint64_t = self.values.first_captured(cython.address(inner))
            while not code and self._next_closure(
                cython.address(inner), cython.address(at), cython.address(wrapped)
            ):
                code = self.programs_code(cython.address(wrapped))
            if code and code == seen:
                return code
            seen = code
        return 0

    def _next_closure(
        self,
        closure: cython.pointer[cython.const[Block]],
        index: cython.pointer[uint64_t],
        found: cython.pointer[Block],
    ) -> cython.bint:
        """Among the values that a closure has captured, from `index` on."""
        while index[0] < closure.size and not self.values.failed:
            index[0] += 1
            value: uint64_t = self.values.field(closure, index[0] - 1)
            if self.values.open(value, found) and found.tag == CLOSURE_TAG:
                return True
        return False

    def _unwrap(
        self, wrapper: cython.pointer[Block], waiter: cython.pointer[Waiter]
    ) -> cython.void:
        """`pick`, `choose` and `protected` wrap their waiter in a closure that removes it."""
        values: Values = self.values
        block = cython.declare(Block)
        values.failed |= wrapper.tag != CLOSURE_TAG or not self.is_own(wrapper.first)
        index: uint64_t = values.first_captured(wrapper)
        while self._next_closure(wrapper, cython.address(index), cython.address(block)):
            if self.is_own(block.first):
                self.read_waiter(cython.address(block), waiter)
                if waiter.result:
                    return
        values.failed = True

    def _begin_waiters(self, promise: uint64_t) -> cython.void:
        block = cython.declare(Block)
        self._branch_count = 0
        if (
            self.values.expect(promise, cython.address(block), 0, 1)
            and self.values.expect(block.first, cython.address(block), _PENDING, 1)
            and self.values.expect(block.first, cython.address(block), 0, 4)
        ):
            self._branches[0], self._branch_count = block.first, 1

    def _next_waiter(self, waiter: cython.pointer[Waiter]) -> cython.bint:
        values: Values = self.values
        node = cython.declare(Block)
        while self._branch_count and not values.failed:
            self._branch_count -= 1
            if not values.open(self._branches[self._branch_count], cython.address(node)):
                values.failed |= self._branches[self._branch_count] != _EMPTY
            elif node.tag == _BOTH and node.size == 2 and self._branch_count + 2 <= MAX_BRANCHES:
                values.complete(cython.address(node))
                self._branches[self._branch_count] = values.field(cython.address(node), 1)
                self._branches[self._branch_count + 1] = node.first
                self._branch_count += 2
            elif node.tag == _ONE and node.size == 1:
                is_block: cython.bint = values.open(node.first, cython.address(node))
                if not (is_block and self.read_waiter(cython.address(node), waiter)):
                    values.failed = True
                return not values.failed
            elif node.tag != _REMOVABLE or node.size != 1:
                values.failed = True
            elif values.expect(node.first, cython.address(node), 0, 1) and node.first != _EMPTY:
                values.expect(node.first, cython.address(node), 0, 1)
                if not values.open(node.first, cython.address(node)):
                    values.failed = True
                self._unwrap(cython.address(node), waiter)
                return not values.failed
        return False


@cython.cfunc
@cython.exceptval(check=False)
def _folded(functions: cython.pointer[uint64_t], count: cython.int) -> cython.int:
    """How many are left once the last few go, if they repeat those just before them."""
    length: cython.int
    for length in range(1, min(count >> 1, _LONGEST_LOOP) + 1):
        last: cython.pointer[uint64_t] = functions + count - length
        if last[-1] == functions[count - 1] and not memcmp(last - length, last, 8 * length):
            return count - length
    return count
