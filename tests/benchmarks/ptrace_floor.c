/* The least that a sampler built on ptrace can do: interrupt, get registers, continue.
 * Usage: ptrace_floor HZ COMMAND... */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int main(int count, char **words)
{
    long period = 1000000000 / atol(words[1]);
    pid_t child = fork();
    if (!child) {
        execvp(words[2], words + 2);
        _exit(127);
    }
    /* The same priority as the agent's sampler, where that is allowed. */
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    if (ptrace(PTRACE_SEIZE, child, 0, 0)) {
        perror("ptrace");
        return 1;
    }
    struct timespec tick;
    clock_gettime(CLOCK_MONOTONIC, &tick);
    for (;;) {
        int status;
        struct user_regs_struct registers;
        tick.tv_sec += (tick.tv_nsec + period) / 1000000000;
        tick.tv_nsec = (tick.tv_nsec + period) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &tick, NULL);
        ptrace(PTRACE_INTERRUPT, child, 0, 0);
        if (waitpid(child, &status, 0) < 0 || !WIFSTOPPED(status))
            return !WIFEXITED(status) || WEXITSTATUS(status);
        ptrace(PTRACE_GETREGS, child, 0, &registers);
        ptrace(PTRACE_CONT, child, 0, status >> 16 ? 0 : WSTOPSIG(status));
    }
}
