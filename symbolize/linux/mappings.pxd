cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.linux.offsets cimport Offsets
from symbolize.linux.trees cimport Trees
from symbolize.unwind.memory cimport Memory

cdef enum:
    PATH_SIZE = 456
    REMEMBERED = 8

cdef struct Identity:
    uint64_t system, number, size, time, generation

cdef struct File:
    Identity identity
    uint64_t cache
    uint32_t path_start
    uint32_t is_ready
    char path[PATH_SIZE]

# An executable mapping. `place` is where its start is in a recording, or else a marker.
cdef struct Mapping:
    uint64_t start, end, place

@cython.final
cdef class Mappings:
    cdef Trees trees
    cdef Offsets at
    cdef object shared
    cdef File* files
    cdef uint64_t mm
    cdef Mapping seen[REMEMBERED]
    cdef int seen_count

    cdef void begin_walk(self, uint64_t mm) noexcept
    cdef const Mapping* find(self, Memory memory, uint64_t address) noexcept
    cdef uint64_t _place(self, Memory memory, uint64_t vma, const Mapping* mapping) noexcept
    cdef int _number(self, Memory memory, uint64_t file) noexcept
    cdef void _copy_path(self, Memory memory, uint64_t file, File* into) noexcept
