/* Sleeps in a real `hlt`, until the local APIC's one-shot timer fires. */
#include "guest.h"

#define APIC(offset) (*(volatile uint32_t *)(0xfee00000L + (offset)))
#define APIC_EOI APIC(0xb0)
#define APIC_SPURIOUS APIC(0xf0)
#define APIC_TIMER_VECTOR APIC(0x320)
#define APIC_TIMER_COUNT APIC(0x380)
#define APIC_TIMER_DIVIDER APIC(0x3e0)
#define TICKS_PER_US 100 /* Xen's emulated APIC bus has a cycle of 10 ns. */
#define VECTOR 32

void halt(void), timer_interrupt(void);

/* The handler lies inside halt, the only place that takes interrupts, so plain CFI covers it:
   the CPU pushes 40 bytes onto an aligned stack. */
__asm__(".text\n"
        ".type halt, @function\n"
        "halt: .cfi_startproc\n"
        "  push %rax; .cfi_def_cfa_offset 16\n"
        "  sti; hlt; cli\n"
        "  pop %rax; .cfi_def_cfa_offset 8\n"
        "  ret\n"
        "timer_interrupt: .cfi_def_cfa_offset 56\n"
        "  iretq\n"
        ".cfi_endproc\n"
        ".size halt, . - halt");

void start_timer(void)
{
    static uint64_t gates[VECTOR + 1][2];
    uint64_t handler = (uint64_t)timer_interrupt;
    gates[VECTOR][0] = (handler & 0xffff) | 8 << 16 | 0x8eL << 40 | handler >> 16 << 48;
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
    APIC_SPURIOUS = 0x1ff;    /* enabled */
    APIC_TIMER_DIVIDER = 0xb; /* by 1 */
    APIC_TIMER_VECTOR = VECTOR;
}

void sleep_for(uint32_t microseconds)
{
    APIC_TIMER_COUNT = microseconds * TICKS_PER_US;
    halt();
    APIC_EOI = 0;
}
