/* A guest that splits its work 50/30/20. Defines choose the variant:

   DEPTH         frames between guest_main and serve
   SLEEP_US      halt for this long after every round
   ROUNDS, END   shut down after so many rounds, with this reason
   IDLE          halt for ever
   SMP           run housekeeping on a second vCPU
   REMAP         move the stack to other memory after every round */
#include "guest.h"

#ifndef STEPS /* in a tenth of a round */
#define STEPS 20000
#endif

/* The same code at the same alignment, so that time follows the number of steps. */
#define WORKER(name)                                             \
    __attribute__((noipa, aligned(64))) void name(long steps)    \
    {                                                            \
        volatile uint64_t state = steps;                         \
        while (steps--)                                          \
            state = state * 6364136223846793005u + 1;            \
    }

WORKER(compress)
WORKER(checksum)
WORKER(encrypt)

__attribute__((noipa)) void serve(void)
{
    for (long round = 1;; round++) {
        compress(5 * STEPS);
        checksum(3 * STEPS);
        encrypt(2 * STEPS);
#ifdef SLEEP_US
        sleep_for(SLEEP_US);
#endif
#ifdef REMAP
        move_stack();
#endif
#ifdef ROUNDS
        if (round == ROUNDS)
            shut_down(END);
#endif
    }
}

#ifdef DEPTH
/* A ring of functions with frames of several sizes, so that no single rule unwinds them all. */
#define LEVEL(this, next)                                        \
    void descend_##next(int depth);                              \
    __attribute__((noipa)) void descend_##this(int depth)        \
    {                                                            \
        volatile char frame[16 * this + 8];                      \
        frame[0] = depth;                                        \
        depth > 1 ? descend_##next(depth - 1) : serve();         \
        frame[1] = frame[0];                                     \
    }

LEVEL(0, 1) LEVEL(1, 2) LEVEL(2, 3) LEVEL(3, 4) LEVEL(4, 5) LEVEL(5, 6) LEVEL(6, 7) LEVEL(7, 0)
#endif

#ifdef SMP
WORKER(housekeeping)

static void second_main(void)
{
    for (;;)
        housekeeping(10 * STEPS);
}
#endif

void guest_main(void)
{
#ifdef SLEEP_US
    start_timer();
#endif
#ifdef SMP
    start_second_vcpu(second_main);
#endif
#if defined IDLE
    for (;;)
        __asm__ volatile("sti; hlt");
#elif defined DEPTH
    descend_0(DEPTH);
#elif defined REMAP
    run_on_moving_stack(serve);
#else
    serve();
#endif
}
