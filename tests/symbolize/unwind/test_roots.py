"""A thread's outermost frame is recognised outside glibc too."""

import pytest

from symbolize.unwind.end import End
from tests.symbolize.unwind.support import (
    STACK,
    TEXT,
    eh_frame,
    memory_of,
    registers,
    walker_for,
    words,
)


@pytest.mark.parametrize(
    ("before", "after", "depth", "end"),
    [
        pytest.param("0f05 85c0 750f 31ed 5f 41ffd1", "89c7", 2, End.ROOT, id="musl's clone"),
        pytest.param("41ffd4", "bf6f000000 b83c000000 0f05", 2, End.ROOT, id="Go's clone"),
        pytest.param("cc 90", "e8 11223344 90 cc", 1, End.ROOT, id="Go's goexit"),
        pytest.param("cc 90", "e8 11223344 c3 cc", 1, End.BAD_RETURN, id="some other nop"),
    ],
)
def test_a_return_address_into_a_thread_starter_ends_the_stack(before, after, depth, end):
    text = bytes(16) + bytes.fromhex(before + after)
    memory = memory_of({STACK: words(TEXT + 16 + len(bytes.fromhex(before)), 0)})
    walker = walker_for(eh_frame((TEXT, len(text), b"")), text)
    frames, ended = walker.walk(memory, registers(rip=TEXT, rsp=STACK))
    assert (len(frames), ended) == (depth, end)
