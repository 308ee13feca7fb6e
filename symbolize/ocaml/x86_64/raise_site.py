# cython: language_level=3
"""Recovers the return address that OCaml 4's caml_raise_exn pops and then overwrites.

It becomes the `pc` argument of caml_stash_backtrace, which looks up its frame descriptor, stores
that in the backtrace buffer and moves `pc` on to the caller. So at any moment it can be had from an
argument register, a local, a descriptor in a register, or the buffer, in that order. Only the first
step of a backtrace follows a call to caml_raise_exn, which tells it from everything else there.
"""

import cython
from cython.cimports.libc.stdint import int32_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.symbolize.unwind.memory import peek
from cython.cimports.symbolize.unwind.rule import LoadedTable
from cython.cimports.symbolize.x86_64.registers import RAX, RDX, RSI, RSP

from symbolize.unwind.memory import Memory

_LOCALS = cython.declare(uint64_t, 16)  # words that caml_stash_backtrace's frame may take
_BUFFER_SIZE = cython.declare(uint64_t, 1024)  # BACKTRACE_BUFFER_SIZE


def find_raise_site(
    memory: Memory,
    loaded: cython.pointer[cython.const[LoadedTable]],
    raise_exn: uint64_t,
    sampled: cython.pointer[cython.const[cython.ulonglong]],
    cfa: uint64_t,
    backtrace: uint64_t,
) -> uint64_t:
    """The address, or 0. `backtrace` locates backtrace_pos, which backtrace_buffer follows."""
    if _calls(loaded, sampled[RSI], raise_exn):
        return sampled[RSI]
    site: uint64_t
    slot: uint64_t = cfa - 16
    while slot >= sampled[RSP] and cfa - slot <= 8 * _LOCALS:
        site = peek(memory, slot)
        if _calls(loaded, site, raise_exn):
            return site
        slot -= 8
    site = _described(memory, loaded, sampled[RAX], raise_exn)
    site = site or _described(memory, loaded, sampled[RDX], raise_exn)
    count: uint64_t = peek(memory, backtrace)
    buffer: uint64_t = peek(memory, backtrace + 8)
    if count < _BUFFER_SIZE and sampled[RSI] == buffer and sampled[RDX] == count - 1:
        count -= 1  # the last entry is counted, but may still be on its way from rax
    while not site and 0 < count < _BUFFER_SIZE:  # a full buffer lacks the latest raise
        count -= 1
        site = _described(memory, loaded, peek(memory, buffer + 8 * count), raise_exn)
    return site


@cython.cfunc
@cython.exceptval(check=False)
def _described(
    memory: Memory,
    loaded: cython.pointer[cython.const[LoadedTable]],
    descriptor: uint64_t,
    raise_exn: uint64_t,
) -> uint64_t:
    """A descriptor lies in the image and starts with its return address."""
    if descriptor - loaded.start >= loaded.image_size:
        return 0
    site: uint64_t = peek(memory, descriptor)
    return site if _calls(loaded, site, raise_exn) else 0


@cython.cfunc
@cython.exceptval(check=False)
def _calls(
    loaded: cython.pointer[cython.const[LoadedTable]], site: uint64_t, target: uint64_t
) -> cython.bint:
    offset: uint64_t = site - loaded.start
    if not 5 <= offset <= loaded.text_size or loaded.text[offset - 5] != 0xE8:
        return False
    distance: int32_t = 0
    memcpy(cython.address(distance), loaded.text + offset - 4, 4)
    return site + distance == target
