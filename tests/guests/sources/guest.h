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
