"""Code that has no CFI and never returns: rbp is followed only if it is that function's own."""

import pytest

from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.walker import Walker
from tests.symbolize.unwind.support import STACK, bare_image, memory_of, registers, words

# `outer` keeps a frame pointer, and its last call is followed directly by the function under test.
SOURCE = """
        .globl _start, in_start, in_outer, in_loop, leaf
_start: call outer
in_start:
        hlt
leaf:   ret
outer:  push %rbp
        mov %rsp, %rbp
        call tested
in_outer:
tested: {prologue}
1:      call leaf
in_loop:
        jmp 1b
"""
ENTER = "push %rbp; mov %rsp, %rbp"
OWN, OUTER = STACK + 32, STACK + 48  # where each function's saved rbp would be


def walk(prologue, locals_, rbp, generated_code):
    """From the leaf. Below its return address, the tested function has four words."""
    image = bare_image("endless.S", SOURCE.format(prologue=prologue))
    at = {symbol.name: symbol.address for symbol in image.symbols}
    stack = ["in_loop", *locals_, "in_outer", 0, "in_start"]
    memory = memory_of(
        {
            STACK: words(*(at.get(word, word) for word in stack)),
            **{segment.address: bytes(segment.data) for segment in image.segments},
        }
    )
    walker = Walker([(build_table(image), 0)], generated_code)
    frames, end = walker.walk(memory, registers(rip=at["leaf"], rsp=STACK, rbp=rbp))
    names = {at[name] - 1: name for name in ("in_loop", "in_outer", "in_start")}
    return [names[frame] for frame in frames[1:]], end


WHOLE = (["in_loop", "in_outer", "in_start"], End.ROOT)
CUT = (["in_loop"], End.NO_RULE)


@pytest.mark.parametrize("generated_code", [False, True])
@pytest.mark.parametrize(
    "prologue",
    [
        "sub $32, %rsp",
        "sub $32, %rsp; call leaf",
        "jmp 2f; .fill 5000, 1, 0xcc; 2: sub $32, %rsp",
    ],
    ids=["after a prologue of another", "after a call", "far from any prologue"],
)
def test_an_outer_frame_pointer_does_not_hide_the_caller(prologue, generated_code):
    assert walk(prologue, [0, 0, 0, 0], OUTER, generated_code) == CUT


def test_rbp_that_points_at_a_stale_frame_is_not_followed():
    prologue = "push %rbp; sub $24, %rsp; mov %rsp, %rbp"
    assert walk(prologue, [OUTER, "in_start", 0, OUTER], STACK + 8, False) == CUT


@pytest.mark.parametrize("generated_code", [False, True])
@pytest.mark.parametrize(
    "prologue",
    [
        f"{ENTER}; sub $24, %rsp",
        f"{ENTER}; sub $24, %rsp; call leaf",
        "push %rbp; xor %eax, %eax; mov %rsp, %rbp; push %rbx; sub $16, %rsp",
        f"{ENTER}; sub %rdi, %rsp",
    ],
    ids=["plain", "after a call", "interleaved", "of any size"],
)
def test_its_own_frame_pointer_is_followed_past_stale_return_addresses(prologue, generated_code):
    assert walk(prologue, ["in_loop", "in_start", 0, OUTER], OWN, generated_code) == WHOLE


@pytest.mark.parametrize(("generated_code", "expected"), [(False, CUT), (True, WHOLE)])
def test_a_frame_of_unknown_size_passes_only_beside_a_jit(generated_code, expected):
    prologue = f"{ENTER}; sub %rdi, %rsp; call leaf"
    assert walk(prologue, [1, 2, 3, OUTER], OWN, generated_code) == expected
