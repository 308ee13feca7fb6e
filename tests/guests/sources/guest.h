/* What the test guests share. Hypercalls use vmmcall, since the lab's CPU is an AMD. */
#include <stdint.h>

enum { SCHED_OP = 29, SCHEDOP_SHUTDOWN = 2, SHUTDOWN_POWEROFF = 0, SHUTDOWN_CRASH = 3 };

void run_on_stack(void (*function)(void), void *stack_top);
void start_timer(void);
void sleep_for(uint32_t microseconds);
void start_second_vcpu(void (*function)(void));
void run_on_moving_stack(void (*function)(void));
void move_stack(void);

static inline long hypercall(long number, long first, long second, long third)
{
    __asm__ volatile("vmmcall" : "+a"(number), "+D"(first), "+S"(second), "+d"(third) : : "memory");
    return number;
}

static inline void shut_down(unsigned reason)
{
    hypercall(SCHED_OP, SCHEDOP_SHUTDOWN, (long)&reason, 0);
}

#define APIC(offset) (*(volatile uint32_t *)(0xfee00000L + (offset)))
#define APIC_EOI APIC(0xb0)
#define APIC_SPURIOUS APIC(0xf0)
#define VECTOR 32

/* Enables the local APIC, with a handler for VECTOR alone. */
static inline void handle_interrupts(void *function)
{
    static uint64_t gates[VECTOR + 1][2];
    uint64_t handler = (uint64_t)function;
    gates[VECTOR][0] = (handler & 0xffff) | 8 << 16 | 0x8eL << 40 | handler >> 16 << 48;
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
    APIC_SPURIOUS = 0x1ff; /* enabled */
}
