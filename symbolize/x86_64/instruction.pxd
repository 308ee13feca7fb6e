from libc.stdint cimport int64_t, uint64_t

cdef struct Instruction:
    int length
    int opcode    # 0x0Fxx for the two-byte map; 0 for the longer maps and for vector encodings
    bint wide     # REX.W
    bint direct   # the ModRM operand is a register, not memory
    int reg       # registers have the encoding's numbers: rax rcx rdx rbx rsp rbp rsi rdi r8...
    int base      # the ModRM operand's register, or one in the opcode; -1 for none, -2 for rip
    bint indexed
    int64_t displacement
    int64_t immediate

cdef bint decode(const unsigned char* code, Instruction* instruction) noexcept
cdef bint ends_with_call(const unsigned char* end, uint64_t available) noexcept
