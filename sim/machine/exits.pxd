ctypedef int (*StopFunction)(void* engine) noexcept nogil
ctypedef int (*ReadFunction)(void* engine, unsigned long long address, int access, void* buffer, size_t size) noexcept nogil

cdef struct Watch:
    StopFunction stop
    ReadFunction read
    unsigned int exits[5]
    unsigned long long budget
    unsigned long long address
    unsigned int opcode
    unsigned long long plain[1024]

cdef class ExitWatch:
    cdef Watch watch

cdef unsigned int _exit_opcode(Watch* watch, void* engine, unsigned long long address, unsigned int size) noexcept nogil
cdef void _before_instruction(void* engine, unsigned long long address, unsigned int size, Watch* watch) noexcept nogil
