"""Gathers everything from which the collector starts, and names it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from symbolize.names.function import Function
from symbolize.ocaml.heap.c_roots import c_roots, finalisers
from symbolize.ocaml.heap.frames import Holder, Kind, Label
from symbolize.ocaml.heap.stacks import StackFrame
from symbolize.ocaml.state import Runtime
from symbolize.words import WORD, Words

_CLOSURE_TAGS = (247, 249)

FunctionAt = Callable[[int], Function | None]
"""Names a link-time address."""


class Root(NamedTuple):
    label: Label
    values: Sequence[int]


def function_holder(runtime: Runtime, function_at: FunctionAt, address: int) -> Holder | None:
    function = function_at(address - runtime.bias)
    return function and Holder(function.name, function.key, function.file, function.line)


def other_roots(
    runtime: Runtime, words: Words, function_at: FunctionAt, frames: Sequence[StackFrame]
) -> list[Root]:
    """All but the global variables. Those that are likely to last longer come first."""
    by_address: dict[int, list[int]] = {}
    for address, values in reversed(frames):
        by_address.setdefault(address, []).extend(values)
    stack = []
    for address, values in by_address.items():
        holder = function_holder(runtime, function_at, address) if address else None
        label = Label(holder, Kind.STACK_FRAME) if holder else _marker("[stacks]")
        stack.append(Root(label, values))

    def is_closure(value: int) -> bool:
        return words.at(value - WORD) & 0xFF in _CLOSURE_TAGS

    return [
        Root(_marker("[C roots]"), c_roots(runtime, words)),
        *stack,
        Root(_marker("[finalisers]"), finalisers(runtime, words, is_closure)),
    ]


def _marker(name: str) -> Label:
    return Label(Holder(name), Kind.ROOT)
