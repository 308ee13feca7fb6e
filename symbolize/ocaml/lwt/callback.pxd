cimport cython
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from symbolize.ocaml.lwt.promises cimport Promises
from symbolize.ocaml.lwt.values cimport Values
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.walker cimport Walker

cdef struct LoadedSite:
    uint64_t address, live, dead
    int kind, field

# state.py reads this as `LwtState`. Only as many functions as there are belong to it.
cdef struct State:
    uint32_t wakers
    uint16_t end
    uint16_t place
    uint64_t promise, residue, birth, collections, allocation
    uint64_t functions[129]

@cython.final
cdef class CallbackReader:
    cdef State state
    cdef int function_count
    cdef Promises _promises
    cdef Values _values
    cdef LoadedSite _sites[128]
    cdef int _site_count
    cdef const unsigned long long[::1] _todo_lists
    cdef uint64_t _code_start, _code_size
    cdef bint _knows_heap, _knows_collections, _is_ocaml_4
    cdef uint64_t _domain

    cdef size_t read(self, Memory memory, Walker walker, const unsigned long long* registers, unsigned long long* frames, int depth) noexcept
    cdef const LoadedSite* _site_at(self, uint64_t address) noexcept
    cdef void _read_domain(self, uint64_t domain) noexcept
    cdef uint64_t _domain_word(self, int index) noexcept
    cdef void _read_turn(self, const LoadedSite* site, uint64_t sp) noexcept
    cdef uint64_t _dead_words(self, const LoadedSite* site, uint64_t sp) noexcept
    cdef void _note_unfinished(self, Walker walker, const unsigned long long* registers, int first) noexcept
    cdef void _note_original(self, uint64_t held, uint64_t in_use) noexcept
    cdef void _read_chain(self, const LoadedSite* site, uint64_t sp) noexcept
