"""Recognises `caml_applyN`, which calls a closure whose arity is not known when compiling."""

import re

# mov 8(%closure), %r; sar $56, %r; cmp $N, %r; jne. It follows the prologue.
_ARITY_TEST = re.compile(
    rb".{,32}?[\x48\x49\x4c\x4d]\x8b(?:[\x40-\x7f]|.\x24)\x08[\x48\x49]\xc1[\xf8-\xff]\x38"
    rb"[\x48\x49]\x83[\xf8-\xff]([\x02-\x7f])[\x75\x0f]",
    re.DOTALL,
)
APPLY_START_SIZE = 64


def apply_name(code: bytes) -> str | None:
    """`code` is the start of a function of the start-up module."""
    test = _ARITY_TEST.match(code)
    return test and f"caml_apply{test[1][0]}"
