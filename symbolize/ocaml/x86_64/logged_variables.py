"""Finds a variable of the runtime through the log message that prints it, which `strip` leaves.

The code between two calls is:

    mov  variable(%rip), %rdx     or its address first, to load it from there
    lea  message(%rip), %rsi      or mov $message, %esi
    call caml_gc_message
"""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from symbolize.image import Image
from symbolize.x86_64.listing import Operation, listing

_MAX_FUNCTION_SIZE = 1 << 16
_MAX_USES = 4
_CALL = 0xE8
_LOAD_RSI = re.compile(rb"\x48\x8d\x35")


def logged_variable(image: Image, message: bytes, variables: range) -> int | None:
    """The one among `variables` that is loaded together with this message. Link-time addresses."""
    for use in islice(_uses(image, message), _MAX_USES):
        start, end = image.bounds.around(use) or (0, 0)
        code = listing(image.read(start, min(end - start, _MAX_FUNCTION_SIZE)), start)
        before = takewhile(_is_no_call, (each for each in reversed(code) if each.address < use))
        after = takewhile(_is_no_call, (each for each in code if each.address >= use))
        operands = (n for each in (*before, *after) for n in (each.displacement, each.immediate))
        found = {operand for operand in operands if operand in variables}
        if len(found) == 1:
            return found.pop()
    return None


def _is_no_call(operation: Operation) -> bool:
    return operation.opcode != _CALL


def _uses(image: Image, message: bytes) -> Iterator[int]:
    pattern = re.compile(re.escape(message + b"\0"))
    copies = {
        segment.address + found.start()
        for segment in image.segments
        for found in islice(pattern.finditer(segment.data), _MAX_USES)
    }
    for start, end in image.text_ranges:
        text = image.read(start, end - start)
        for load in _LOAD_RSI.finditer(text):
            distance = int.from_bytes(text[load.end() : load.end() + 4], "little", signed=True)
            if start + load.end() + 4 + distance in copies:
                yield start + load.start()
        for copy in copies:
            move = b"\xbe" + copy.to_bytes(8, "little")[:4]
            yield from (start + found.start() for found in re.finditer(re.escape(move), text))
