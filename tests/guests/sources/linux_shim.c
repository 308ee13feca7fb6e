/* Just enough of Linux for a static executable to run as a PVH guest. On Linux none of it runs. */
#include <elf.h>
#include <errno.h>
#include <sys/syscall.h>

#include "guest.h"

#define MIB (1L << 20)
#define BRK_START (16 * MIB)
#define MMAP_START (32 * MIB)
#define MEMORY_END (62 * MIB)
#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
#define MSR_FS_BASE 0xc0000100
#define XEN_LOG_PORT 0xe9

extern const Elf64_Ehdr __ehdr_start;
void linux_syscall_entry(void);

static void write_msr(uint32_t msr, uint64_t value)
{
    __asm__ volatile("wrmsr" : : "c"(msr), "a"((uint32_t)value), "d"((uint32_t)(value >> 32)));
}

static void zero(long start, long end)
{
    long words = (end - start + 7) / 8;
    __asm__ volatile("rep stosq" : "+D"(start), "+c"(words) : "a"(0L) : "memory");
}

static long move_break(long wanted)
{
    static long current = BRK_START;
    if (wanted < BRK_START || wanted >= MMAP_START)
        return current;
    if (wanted > current)
        zero(current, wanted);
    return current = wanted;
}

static long map_memory(long address, long size)
{
    static long next = MMAP_START;
    if (address) /* The OCaml runtime commits parts of what it has reserved. */
        return address;
    if (size > MEMORY_END - next)
        return -ENOMEM;
    address = next;
    next += (size + 4095) & -4096;
    zero(address, next);
    return address;
}

long linux_syscall(long first, long second, long third, long number)
{
    switch (number) {
    case SYS_write:
        for (long i = 0; i < third; i++)
            __asm__ volatile("outb %0, %1" : : "a"(((char *)second)[i]), "N"(XEN_LOG_PORT));
        return third;
    case SYS_brk:
        return move_break(first);
    case SYS_mmap:
        return map_memory(first, second);
    case SYS_arch_prctl:
        write_msr(MSR_FS_BASE, second);
        return 0;
    case SYS_exit_group:
        shut_down(first ? SHUTDOWN_CRASH : SHUTDOWN_POWEROFF);
        return 0;
    case SYS_set_tid_address:
        return 1;
    case SYS_futex:
    case SYS_madvise:
    case SYS_mprotect:
    case SYS_munmap:
    case SYS_rt_sigaction:
    case SYS_rt_sigprocmask:
    case SYS_sigaltstack:
        return 0;
    default:
        return -ENOSYS;
    }
}

void guest_main(void)
{
    _Alignas(16) long process_start[] = {
        1, (long)"guest", 0,
        (long)"OCAMLRUNPARAM=b,d=1", 0,
        AT_PAGESZ, 4096,
        AT_RANDOM, (long)"sixteen of these",
        AT_PHDR, (long)&__ehdr_start + __ehdr_start.e_phoff,
        AT_PHNUM, __ehdr_start.e_phnum,
        AT_NULL, 0,
    };
    write_msr(MSR_STAR, 8L << 32);
    write_msr(MSR_LSTAR, (long)linux_syscall_entry);
    __asm__ volatile("mov %0, %%rsp; jmp _start" : : "r"(process_start), "d"(0L) : "memory");
}
