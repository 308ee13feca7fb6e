/* Reads from an address that is not mapped. The trap is taken as Solo5 takes it, and ends in a
   crash. With NO_HANDLER it ends in a triple fault. */
#include "guest.h"

__attribute__((noipa, used)) void report_trap(long number)
{
    shut_down(SHUTDOWN_CRASH);
}

void page_fault(void);
__asm__(".text; .type page_fault, @function; page_fault: mov %cr2, %rdi; push %rdi\n"
        ".irp name, rax, rdi, rsi, rdx, rcx, r8, r9, r10, r11; push %\\name; .endr\n"
        "mov $14, %rdi; mov %rsp, %rsi; add $72, %rsi; call report_trap\n"
        ".irp name, r11, r10, r9, r8, rcx, rdx, rsi, rdi, rax; pop %\\name; .endr\n"
        "add $16, %rsp; iretq; .size page_fault, . - page_fault");

__attribute__((noipa)) long read_wild(volatile long *address)
{
    return *address;
}

void guest_main(void)
{
#ifndef NO_HANDLER
    static uint64_t gates[15][2];
    uint64_t handler = (uint64_t)page_fault;
    gates[14][0] = (handler & 0xffff) | 8 << 16 | 0x8eUL << 40 | handler >> 16 << 48;
    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
#endif
    read_wild((long *)(1L << 40));
}
