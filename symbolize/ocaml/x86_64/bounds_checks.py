"""Marks the one place in compiled OCaml whose frame cannot be known.

Without -g, all the bounds checks of a function share one call at its end, which has no entry in the
frame table. If the function has a `try`, that call is reached with different stack heights.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from symbolize.unwind.frame_rule import FrameRule, RuleKind, RuleSpan
from symbolize.unwind.inputs import TableInputs
from symbolize.unwind.patterns import CodePattern

# push %r11; push exn_handler(%r14); mov %rsp, exn_handler(%r14)
_PUSH_TRAP = CodePattern(("41 53 41 ff 76 .. 49 89 66 ..", None))
# caml_ml_array_bound_error, perhaps with a frame pointer, puts an address in rax and jumps.
_BOUND_ERROR = re.compile(rb"(\x55\x48\x89\xe5)?\x48(\xc7\xc0|[\x8b\x8d]\x05)....\xe9", re.DOTALL)
_GROWTH_STUB_SIZES = (0, 11, 14, 17)  # from OCaml 5, that stub may follow the call


def shared_bounds_calls(
    inputs: TableInputs,
    functions: list[tuple[int, int, int]],
    described: Sequence[int],
) -> Iterator[RuleSpan]:
    """`described` are the return addresses in the frame table."""
    text, start = inputs.text, inputs.start
    traps = _PUSH_TRAP.places(text, 0, len(text))
    for index in {bisect_right(functions, (start + trap, 0, 0)) for trap in traps} - {0}:
        for size in _GROWTH_STUB_SIZES:
            after = functions[index - 1][1] - start - size
            if not 5 <= after <= len(text) or text[after - 5] != 0xE8:
                continue
            target = after + int.from_bytes(text[after - 4 : after], "little", signed=True)
            nearest = bisect_right(described, start + after)
            known = nearest and described[nearest - 1] == start + after
            if not known and _BOUND_ERROR.match(text, target):
                yield RuleSpan(after - 5, after, FrameRule(kind=RuleKind.UNKNOWN))
