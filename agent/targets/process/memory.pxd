cimport cython

from agent.targets.process.spans cimport Spans
from symbolize.unwind.memory cimport Memory

cdef enum:
    SLOTS = 256

cdef struct Slot:
    unsigned long long number
    unsigned long long walk
    const unsigned char* copy

cdef struct CodePage:
    unsigned long long number
    double read_at
    unsigned char content[4096]

@cython.final
cdef class ProcessMemory(Memory):
    cdef Spans spans
    cdef bint is_still, missed
    cdef int _thread
    cdef unsigned long long _walk
    cdef unsigned char* _copies
    cdef int _used
    cdef int _read_ahead
    cdef unsigned long long _next_page
    cdef Slot _slots[SLOTS]

    cdef void begin_walk(self, int thread, Spans spans, bint is_still) noexcept
    cdef void take_stack_copy(self, unsigned long long sp, const char* copy, size_t size, unsigned long long rbp) noexcept
    cdef void _keep(self, unsigned long long number, int count) noexcept
    cdef void _fetch(self, unsigned long long number) noexcept
    cdef void _fetch_code(self, unsigned long long number) noexcept

cdef ssize_t copy_from(int thread, unsigned long long address, void* into, size_t size) noexcept
