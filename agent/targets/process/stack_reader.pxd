cimport cython

from agent.targets.process.memory cimport ProcessMemory
from agent.targets.process.spans cimport Span, Spans
from symbolize.unwind.walker cimport Walker

@cython.final
cdef class StackReader:
    cdef Walker _walker
    cdef Spans _spans

    cdef object _walk(self, const unsigned long long* registers)
