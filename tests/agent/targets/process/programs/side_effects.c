/* Reports what a program could notice of a profiler. Usage: side_effects MODE [SECONDS] */
#include "work.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>

static double seconds;
static atomic_long received;
static atomic_int finishing;

static void count_signal(int number) { received++; }
static void finish(int number) { finishing = 1; }

static void handle(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler}, NULL);
}

/* Falls asleep thousands of times a second, so that many samples catch it doing so. */
void short_sleeps(void)
{
    long failures = 0, timer = timerfd_create(CLOCK_MONOTONIC, 0);
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(poller, EPOLL_CTL_ADD, timer, &event);
    FOR_CPU_SECONDS(seconds) {
        timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000}, NULL);
        failures += epoll_wait(poller, &event, 1, 1000) != 1;
        spin(10000);
    }
    printf("%ld\n", failures);
}

/* A real signal must still interrupt the call. Prints how many did not. */
void woken(void)
{
    long missed = 0;
    int poller = epoll_create1(0);
    sigset_t blocked, open;
    timer_t timer;
    handle(SIGALRM, count_signal);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGALRM);
    sigprocmask(SIG_BLOCK, &blocked, &open);
    timer_create(CLOCK_MONOTONIC, NULL, &timer);
    FOR_CPU_SECONDS(seconds) {
        long before = received;
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000}, NULL);
        int result = epoll_pwait(poller, &(struct epoll_event){0}, 1, 1000, &open);
        missed += result != -1 || errno != EINTR || received != before + 1;
    }
    printf("%ld\n", missed);
}

/* Prints by how much a sleep of SECONDS overran. */
void timeout(void)
{
    announce("ready");
    double start = seconds_on(CLOCK_MONOTONIC);
    int result = epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, seconds * 1000);
    printf("%d %f\n", result, seconds_on(CLOCK_MONOTONIC) - start - seconds);
}

static char data[1 << 20];

/* Our end of a pipe or a socket, at whose other end a child reads or writes for ever. */
static int connect_child(int is_socket, int child_writes)
{
    int ends[2];
    if (is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends))
        abort();
    if (!fork()) {
        closefrom(ends[1]);
        for (int other = 0; other < ends[0]; other++)
            close(other);
        while ((child_writes ? write(ends[0], data, 65536) : read(ends[0], data, 65536)) > 0)
            ;
        _exit(0);
    }
    close(ends[0]);
    return ends[1];
}

/* Large transfers of each kind, for SECONDS or until SIGTERM. Prints how many came back short. */
void transfers(void)
{
    long failures = 0, size = sizeof data;
    int to_pipe = connect_child(0, 0), to_socket = connect_child(1, 0);
    int from_socket = connect_child(1, 1), device = open("/dev/urandom", O_RDONLY);
    struct iovec halves[] = {{data, size / 2}, {data, size / 2}};
    handle(SIGTERM, finish);
    announce("ready");
    FOR_CPU_SECONDS(seconds) {
        int short_counts = (write(to_pipe, data, size) != size) + (writev(to_pipe, halves, 2) != size) +
                           (send(to_socket, data, size, 0) != size) +
                           (recv(from_socket, data, size, MSG_WAITALL) != size) +
                           (read(device, data, size / 4) != size / 4) +
                           (getrandom(data, size / 4, 0) != size / 4);
        if (finishing)
            break;
        failures += short_counts;
        spin(100000);
    }
    printf("%ld\n", failures);
}

static void *wait_for_events(void *unused)
{
    long failures = 0, poller = epoll_create1(0);
    while (!finishing)
        failures += epoll_wait(poller, &(struct epoll_event){0}, 1, 20) != 0;
    return (void *)failures;
}

/* SIGCHLD is ignored, and must not end another thread's wait. Prints how often it did. */
void children(void)
{
    pthread_t other;
    void *failures;
    pthread_create(&other, NULL, wait_for_events, NULL);
    FOR_CPU_SECONDS(seconds) {
        if (!fork())
            _exit(0);
        spin(300000);
        wait(NULL);
    }
    finishing = 1;
    pthread_join(other, &failures);
    printf("%ld\n", (long)failures);
}

/* Waits for a line, and prints how that went, its signal mask and its tracer. */
void state_after_waiting(void)
{
    char line[256];
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &(struct epoll_event){.events = EPOLLIN});
    announce("ready");
    printf("%d\n", epoll_wait(poller, &(struct epoll_event){0}, 1, 1000000));
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (strstr(line, "SigBlk") || strstr(line, "TracerPid"))
            fputs(line, stdout);
}

static void *signal_itself(void *unused)
{
    long sent = 0;
    for (; !finishing; sent++) {
        raise(SIGRTMIN);
        spin(2000);
    }
    return (void *)sent;
}

/* Two threads signal themselves until SIGTERM. Prints how many signals were sent, and received. */
void signal_storm(void)
{
    pthread_t other;
    void *sent_by_other;
    handle(SIGRTMIN, count_signal);
    handle(SIGTERM, finish);
    pthread_create(&other, NULL, signal_itself, NULL);
    announce("ready");
    long sent = (long)signal_itself(NULL);
    pthread_join(other, &sent_by_other);
    printf("%ld %ld\n", sent + (long)sent_by_other, received);
}

static void echo_signal(int number)
{
    char line[] = {'0' + number / 10, '0' + number % 10, '\n'};
    write(1, line, sizeof line);
    if (number == SIGTERM)
        finishing = 1;
}

/* Prints the number of each signal, until SIGTERM. */
void echo(void)
{
    int numbers[] = {SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGTERM};
    for (int index = 0; index < 5; index++)
        handle(numbers[index], echo_signal);
    announce("ready");
    while (!finishing)
        spin(10000);
}

int main(int count, char **words)
{
    seconds = count > 2 ? atof(words[2]) : 0;
    ((void (*)(void))dlsym(RTLD_DEFAULT, words[1]))();
    return 0;
}
