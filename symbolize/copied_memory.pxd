cimport cython

from symbolize.unwind.memory cimport Memory

cdef struct Slot:
    unsigned long long key
    unsigned int index
    unsigned int generation

cdef struct State:
    unsigned long long used_pages
    unsigned long long used_slots
    unsigned int generation

@cython.final
cdef class CopiedMemory(Memory):
    cdef object _fetch, _failure, _mapping, _view
    cdef unsigned long long _capacity, _mask, _read_ahead, _absent_left
    cdef State* _state
    cdef Slot* _slots
    cdef unsigned char* _pages

    cdef Slot* _slot(self, unsigned long long number) noexcept
    cdef Slot* _claim(self, unsigned long long number) except NULL
    cdef void _miss(self, unsigned long long number) noexcept
