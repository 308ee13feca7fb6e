from libc.stdint cimport uint64_t

from symbolize.unwind.rule cimport LoadedTable
from symbolize.unwind.memory cimport Memory

cdef uint64_t find_raise_site(
    Memory memory,
    const LoadedTable* loaded,
    uint64_t raise_exn,
    const unsigned long long* sampled,
    uint64_t cfa,
    uint64_t backtrace,
) noexcept
