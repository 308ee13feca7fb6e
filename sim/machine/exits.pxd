ctypedef int (*StopFunction)(void* engine) noexcept nogil
ctypedef int (*ReadFunction)(void* engine, unsigned long long address, int access, void* buffer, size_t size) noexcept nogil

cdef struct HookState:
    StopFunction stop
    ReadFunction read
    unsigned int exits[5]
    unsigned long long budget
    unsigned long long address
    unsigned int opcode
    unsigned long long non_exiting[1024]

cdef class ExitHook:
    cdef HookState state

cdef unsigned int _exit_opcode(HookState* state, void* engine, unsigned long long address, unsigned int size) noexcept nogil
cdef void _before_instruction(void* engine, unsigned long long address, unsigned int size, HookState* state) noexcept nogil
