/* Work whose amount is known. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noipa))

static inline double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* A step takes about a nanosecond, wherever the loop is placed. */
static inline __attribute__((always_inline)) void spin(long steps)
{
    unsigned long state = 3;
    while (steps--)
        __asm__ volatile("imul %0, %0" : "+r"(state));
}

/* Counts the thread's own CPU time, so a busy machine changes no share. */
#define FOR_CPU_SECONDS(seconds)                                     \
    for (double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + seconds; \
         seconds_on(CLOCK_THREAD_CPUTIME_ID) < end;)

static inline __attribute__((always_inline)) void burn(double seconds)
{
    FOR_CPU_SECONDS(seconds) spin(50000);
}

static inline void announce(const char *words)
{
    puts(words);
    fflush(stdout);
}
