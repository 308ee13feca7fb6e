cimport cython

from agent.targets.process.memory cimport ProcessMemory
from agent.targets.process.spans cimport Span, Spans
from symbolize.ocaml.lwt.callback cimport CallbackReader
from symbolize.unwind.walker cimport Walker

@cython.final
cdef class StackReader:
    cdef Walker _walker
    cdef Spans _spans
    cdef CallbackReader _callbacks

    cdef object _walk(self, const unsigned long long* registers)
    cdef void _shift(self, unsigned long long* addresses, int count) noexcept
