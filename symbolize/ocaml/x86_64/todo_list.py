"""Finds where OCaml 4's minor collector may keep its list of unfinished copies.

It takes the first off that list like this, and so may other code with other lists:

    mov  list(%rip), %r15
    ...
    mov  8(%r14), %rax
    ...
    mov  %rax, list(%rip)
"""

import re
from collections.abc import Iterator

from symbolize.image import Image

_RELATIVE = rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)"
_POP = re.compile(
    rb"[\x48\x4c]\x8b" + _RELATIVE + rb"(?=.{0,24}?\x8b[\x40-\x7f]\x08"
    rb".{0,8}?[\x48\x4c]\x89" + _RELATIVE + rb")",
    re.DOTALL,
)
_RUNTIME_REACH = 2 << 20


def todo_lists(image: Image, ocaml_end: int) -> Iterator[int]:
    """Link-time addresses. The runtime is linked after all compiled OCaml."""
    end = min(image.text_ranges[-1][1], ocaml_end + _RUNTIME_REACH)
    for pop in _POP.finditer(image.read(ocaml_end, max(end - ocaml_end, 0))):
        loaded, stored = (
            ocaml_end + pop.end(n) + int.from_bytes(pop[n], "little", signed=True) for n in (1, 2)
        )
        if loaded == stored:
            yield loaded
