# DWARF's numbers for the registers, for compiled code. registers.py has them for Python.

cdef enum:
    RAX = 0
    RDX = 1
    RSI = 4
    RBP = 6
    RSP = 7
    R14 = 14
    RIP = 16
    REGISTERS = 17
    CALLEE_SAVED = 0b1111_0000_1100_1000  # r15 to r12, rsp, rbp, rbx
