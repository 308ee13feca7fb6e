/* Stops in a signal handler, on another stack and inside the C library. It prints its registers and
   glibc's own backtrace, then waits for the end of its input. */
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

static void handler(int number)
{
    static const int dwarf_order[] = {
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    };
    ucontext_t context;
    void *frames[64];
    getcontext(&context);
    int depth = backtrace(frames, 64);
    for (int i = 0; i < 17; i++)
        printf("%llx ", context.uc_mcontext.gregs[dwarf_order[i]]);
    puts("");
    for (int i = 0; i < depth; i++)
        printf("%p ", frames[i]);
    puts("");
    fflush(stdout);
    getchar();
    _exit(number);
}

/* A variable frame that is also realigned makes GCC describe it with expressions. */
static int compare(const void *left, const void *right)
{
    _Alignas(64) volatile int signal_number = SIGUSR1;
    volatile char variable[*(const int *)left];
    variable[0] = raise(signal_number);
    return variable[0] + *(const int *)right;
}

int main(void)
{
    static char other_stack[1 << 18];
    int numbers[] = {30, 20, 10};
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    qsort(numbers, 3, sizeof *numbers, compare);
}
