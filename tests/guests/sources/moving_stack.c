/* A stack at a fixed high address whose page table and frame keep changing. The frame that it
   leaves is overwritten, so a profiler that keeps a translation between pauses reads rubbish. */
#include "guest.h"

#define STACK 0xffff800000000000
#define ENTRY(target) ((uint64_t)(target) | 3)

extern uint64_t level4[];
static _Alignas(4096) uint64_t level3[512], level2[512], level1[2][512], frames[2][512];

void run_on_moving_stack(void (*function)(void))
{
    level1[0][0] = ENTRY(frames[0]);
    level1[1][0] = ENTRY(frames[1]);
    level2[0] = ENTRY(level1[0]);
    level3[0] = ENTRY(level2);
    level4[256] = ENTRY(level3);
    run_on_stack(function, (void *)(STACK + 4096));
}

void move_stack(void)
{
    static int current;
    uint64_t *old = frames[current], *from = old, *to = frames[current ^= 1];
    long words = 512;
    /* One statement, so that the stack cannot change between the copy and the switch. */
    __asm__ volatile("rep movsq; mov %[table], %[entry]; invlpg (%[stack])"
                     : "+S"(from), "+D"(to), "+c"(words), [entry] "=m"(level2[0])
                     : [table] "r"(ENTRY(level1[current])), [stack] "r"(STACK)
                     : "memory");
    for (int i = 0; i < 512; i++)
        old[i] = 0xdeaddeaddeaddead;
}
