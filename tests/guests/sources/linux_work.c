/* What the Linux guest runs. The program does the work that its own name says, for ever. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/if_alg.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define FILTER_LENGTH 2000

static char buffer[1 << 16];
static volatile unsigned long sink;

KEPT void compress(void) {
    for (int i = 0; i < 30000; i++) sink += i;
}

KEPT void checksum(void) {
    for (int i = 0; i < 10000; i++) sink ^= i;
}

KEPT int compare(const void *a, const void *b) {
    compress();
    checksum();
    return a < b;
}

/* Its stacks go through the C library and back. */
KEPT void compute(void) {
    for (;;) qsort(buffer, 8, 8, compare);
}

KEPT void read_random(void) {
    int random = open("/dev/urandom", O_RDONLY);
    while (read(random, buffer, sizeof buffer) > 0) {}
}

/* Most of its time goes into entering the kernel and leaving it. */
KEPT void call_briefly(void) {
    struct timespec now;
    while (getppid() && !clock_gettime(CLOCK_MONOTONIC_COARSE, &now)) {}
}

KEPT void fault(void) {
    for (;;) {
        char *pages = mmap(0, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < 1 << 20; at += 4096) pages[at] = 1;
        munmap(pages, 1 << 20);
    }
}

/* A softirq delivers each packet, and runs a long filter that the kernel has compiled. */
KEPT void send_packets(void) {
    static struct sock_filter code[FILTER_LENGTH + 1];
    for (int i = 0; i < FILTER_LENGTH; i++)
        code[i] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_B | BPF_ABS, i % 64);
    code[FILTER_LENGTH] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {FILTER_LENGTH + 1, code};
    struct sockaddr_in self = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
    int udp = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(udp, (void *)&self, sizeof self)) return;
    if (setsockopt(udp, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter)) return;
    while (sendto(udp, buffer, 64, 0, (void *)&self, sizeof self) > 0) {}
}

/* Three modules take part. It waits until they are loaded. */
KEPT void hash(void) {
    struct sockaddr_alg algorithm = {AF_ALG, "hash", 0, 0, "wp512"};
    int listener;
    while (bind(listener = socket(AF_ALG, SOCK_SEQPACKET, 0), (void *)&algorithm, sizeof algorithm)) {
        close(listener);
        sleep(1);
    }
    int hasher = accept(listener, 0, 0);
    while (write(hasher, buffer, sizeof buffer) > 0) {}
}

KEPT void spawn(void) {
    for (;;) {
        if (!fork()) execl("/bin/short-lived", "short-lived", NULL);
        wait(NULL);
    }
}

int main(int count, char **words) {
    const char *name = basename(words[0]);
    if (!strcmp(name, "short-lived")) return 0;
    if (!strcmp(name, "computer")) compute();
    if (!strcmp(name, "reader")) read_random();
    if (!strcmp(name, "caller")) call_briefly();
    if (!strcmp(name, "faulter")) fault();
    if (!strcmp(name, "sender")) send_packets();
    if (!strcmp(name, "hasher")) hash();
    if (!strcmp(name, "spawner")) spawn();
    return 1;
}
