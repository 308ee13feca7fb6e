/* The least that a pausing profiler can cost a guest: pause, getvcpucontext, unpause.
   Usage: floor DOMID HZ SECONDS. Prints the samples, and the wall and guest CPU time that passed. */
#define __XEN_TOOLS__
#include <err.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <xen/xen.h>
#include <xen/domctl.h>
#include <xencall.h>

#define SECOND 1000000000L

static xencall_handle *xen;
static struct xen_domctl *request;

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static int try_domctl(uint32_t command)
{
    request->cmd = command;
    return xencall1(xen, __HYPERVISOR_domctl, (uintptr_t)request);
}

static void domctl(uint32_t command)
{
    if (try_domctl(command) < 0)
        err(1, "domctl %u on domain %u", command, request->domain);
}

/* These requests keep their layout across releases, so one binary can try each version number. */
static void find_interface_version(void)
{
    while (try_domctl(XEN_DOMCTL_getvcpuinfo) < 0)
        if (errno != EACCES || ++request->interface_version > 0xff)
            err(1, "cannot reach domain %u", request->domain);
}

static long guest_cpu_time(void)
{
    request->u.getvcpuinfo.vcpu = 0;
    domctl(XEN_DOMCTL_getvcpuinfo);
    return request->u.getvcpuinfo.cpu_time;
}

static void sample(vcpu_guest_context_t *context)
{
    domctl(XEN_DOMCTL_pausedomain);
    request->u.vcpucontext.vcpu = 0;
    set_xen_guest_handle(request->u.vcpucontext.ctxt, context);
    int failed = try_domctl(XEN_DOMCTL_getvcpucontext);
    domctl(XEN_DOMCTL_unpausedomain);
    if (failed)
        err(1, "getvcpucontext");
}

int main(int argc, char **argv)
{
    if (argc != 4 || atol(argv[2]) <= 0)
        errx(2, "usage: floor DOMID HZ SECONDS");
    long period = SECOND / atol(argv[2]), duration = atof(argv[3]) * SECOND, samples = 0;

    if (!(xen = xencall_open(NULL, 0)))
        err(1, "cannot open Xen");
    request = xencall_alloc_buffer(xen, sizeof *request);
    vcpu_guest_context_t *context = xencall_alloc_buffer(xen, sizeof *context);
    if (!request || !context)
        err(1, "cannot allocate hypercall buffers");
    request->domain = atoi(argv[1]);
    find_interface_version();

    sigset_t all; /* A signal between pause and unpause would freeze the guest. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}))
        err(1, "cannot get real-time priority");

    long cpu_start = guest_cpu_time(), start = now();
    for (long time = start; time < start + duration; time = now(), samples++) {
        long tick = time + period - (time - start) % period; /* Missed ticks are skipped. */
        struct timespec wake = {tick / SECOND, tick % SECOND};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
        sample(context);
    }
    long cpu = guest_cpu_time() - cpu_start, wall = now() - start;
    printf("{\"samples\": %ld, \"wall_ns\": %ld, \"cpu_ns\": %ld}\n", samples, wall, cpu);
}
