cimport cython
from libc.stdint cimport uint64_t

from symbolize.linux.mappings cimport Mappings
from symbolize.linux.offsets cimport Offsets
from symbolize.linux.orc cimport KernelRules
from symbolize.linux.trees cimport Trees
from symbolize.unwind.finder cimport RuleFinder
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.rule cimport Rule
from symbolize.unwind.walker cimport Walker

@cython.final
cdef class _MappedCode(Memory):
    cdef Memory memory
    cdef uint64_t start, size, place

@cython.final
cdef class _Finder(RuleFinder):
    cdef KernelRules kernel
    cdef Mappings mappings
    cdef _MappedCode code
    cdef const uint64_t* registers  # those of the frame that the walker has reached
    cdef Rule stop

@cython.final
cdef class SystemWalker:
    cdef readonly int end
    cdef readonly Mappings mappings
    cdef KernelRules rules
    cdef Walker walker
    cdef Offsets at
    cdef uint64_t probe, mark_address, mark
    cdef uint64_t task, mm

    cdef bint sees_kernel(self, Memory memory) noexcept
    cdef uint64_t find_task(self, Memory memory, uint64_t gs_base, uint64_t other_gs_base, uint64_t sp) noexcept
    cdef bint may_be_idle(self, Memory memory) noexcept
    cdef int walk_into(self, Memory memory, const unsigned long long* registers, bint has_own_tables, unsigned long long* frames, int capacity) noexcept
    cdef int _place_user_frames(self, Memory memory, unsigned long long* frames, int depth) noexcept
    cdef int _add_task(self, Memory memory, unsigned long long* words) noexcept
