from posix.types cimport pid_t
from posix.uio cimport iovec

cdef extern from "<sys/ptrace.h>" nogil:
    enum:
        PTRACE_SEIZE
        PTRACE_INTERRUPT
        PTRACE_GETREGS
        PTRACE_POKEUSER
        PTRACE_DETACH
        PTRACE_SETREGS
        PTRACE_SYSCALL
        PTRACE_LISTEN
        PTRACE_GETSIGMASK
        PTRACE_SETSIGMASK
    long ptrace(int request, pid_t thread, unsigned long address, unsigned long data)

cdef extern from "<sys/user.h>":
    struct user_regs_struct:
        unsigned long long rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp
        unsigned long long r8, r9, r10, r11, r12, r13, r14, r15, rip
        unsigned long long orig_rax

cdef extern from "<sys/reg.h>":
    enum:
        RAX

cdef extern from "<sys/syscall.h>":
    enum:
        SYS_close

cdef extern from "<sys/uio.h>" nogil:
    ssize_t process_vm_readv(pid_t thread, const iovec* local, unsigned long local_count, const iovec* remote, unsigned long remote_count, unsigned long flags)
