/* Sleeps in a real `hlt`, until the local APIC's one-shot timer fires. */
#include "guest.h"

#define APIC_TIMER_VECTOR APIC(0x320)
#define APIC_TIMER_COUNT APIC(0x380)
#define APIC_TIMER_DIVIDER APIC(0x3e0)
#define TICKS_PER_US 100 /* Xen's emulated APIC bus has a cycle of 10 ns. */

void halt(void), timer_interrupt(void);

/* The handler lies inside halt, the only place that takes interrupts, so plain CFI covers it:
   the CPU pushes 40 bytes onto an aligned stack. It returns past the `hlt`, since QEMU can let an
   interrupt in just before that, which no real CPU does. */
__asm__(".text\n"
        ".type halt, @function\n"
        "halt: .cfi_startproc\n"
        "  push %rax; .cfi_def_cfa_offset 16\n"
        "  sti; hlt; .Lwoken: cli\n"
        "  pop %rax; .cfi_def_cfa_offset 8\n"
        "  ret\n"
        "timer_interrupt: .cfi_def_cfa_offset 56\n"
        "  movq $.Lwoken, (%rsp)\n"
        "  iretq\n"
        ".cfi_endproc\n"
        ".size halt, . - halt");

void start_timer(void)
{
    handle_interrupts(timer_interrupt);
    APIC_TIMER_DIVIDER = 0xb; /* by 1 */
    APIC_TIMER_VECTOR = VECTOR;
}

void sleep_for(uint32_t microseconds)
{
    APIC_TIMER_COUNT = microseconds * TICKS_PER_US;
    halt();
    APIC_EOI = 0;
}
