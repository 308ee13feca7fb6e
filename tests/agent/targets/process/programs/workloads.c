/* Things that a profile must get right. Usage: workloads MODE SECONDS [ARGUMENT...] */
#include "work.h"
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static double seconds;
static char **arguments;

NOINLINE void compress(void) { spin(500000); }
NOINLINE void checksum(void) { spin(300000); }
NOINLINE void encrypt(void) { spin(200000); }

NOINLINE void split(void)
{
    FOR_CPU_SECONDS(seconds) compress(), checksum(), encrypt();
}

NOINLINE void *long_lived(void *unused)
{
    pthread_setname_np(pthread_self(), "worker");
    burn(seconds);
    return unused;
}

NOINLINE void *short_lived(void *unused)
{
    burn(0.0004);
    return unused;
}

NOINLINE void threads(void)
{
    pthread_t worker, helper;
    pthread_create(&worker, NULL, long_lived, NULL);
    announce("working");
    for (int count = 0; count < seconds / 0.0004; count++) {
        pthread_create(&helper, NULL, short_lived, NULL);
        pthread_join(helper, NULL);
    }
    pthread_join(worker, NULL);
}

NOINLINE void orphan(void)
{
    pthread_t worker;
    pthread_create(&worker, NULL, long_lived, NULL);
    pthread_exit(NULL);
}

NOINLINE void in_handler(int number) { burn(seconds); }

NOINLINE void handler(void)
{
    stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    sigaltstack(&other, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

/* Its time goes to the PLT, libc and the vDSO. */
NOINLINE void stubs(void)
{
    FOR_CPU_SECONDS(seconds) for (int count = 0; count < 1000; count++) {
        seconds_on(CLOCK_MONOTONIC);
        for (int call = 0; call < 10; call++)
            __asm__ volatile("" : : "r"(labs(call)));
    }
}

NOINLINE void descend(int depth)
{
    volatile char padding[500] = {0};
    if (depth)
        descend(depth - 1 + padding[0]);
    else
        burn(seconds);
}

NOINLINE void deep(void) { descend(1000); }

NOINLINE void plugins(void)
{
    for (char **path = arguments; *path; path++) {
        void *library = dlopen(*path, RTLD_NOW);
        ((void (*)(double))dlsym(library, "run_plugin"))(seconds);
        dlclose(library);
    }
}

NOINLINE void endless_plugin(void)
{
    void (*run)(double) = dlsym(dlopen(arguments[0], RTLD_NOW), "run_plugin");
    announce("loaded");
    run(seconds);
}

NOINLINE void *before_exec(void *unused)
{
    burn(seconds);
    execv(arguments[0], arguments);
    abort();
}

NOINLINE void exec(void) { before_exec(NULL); }

NOINLINE void exec_in_thread(void)
{
    pthread_t other;
    pthread_create(&other, NULL, before_exec, NULL);
    burn(1000);
}

/* Execs itself as often as it takes to use up the time, which an exec does not reset. */
NOINLINE void exec_often(void)
{
    burn(0.001);
    if (seconds_on(CLOCK_THREAD_CPUTIME_ID) < seconds)
        execv(arguments[-3], arguments - 3);
}

/* As a loader of huge pages does. */
NOINLINE void moved_text(void)
{
    extern char etext[];
    char *text = (char *)((long)compress & -4096L);
    size_t size = (etext - text + 4095) & -4096L;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(copy, text, size), size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) != text)
        abort();
    announce("moved");
    split();
}

NOINLINE void in_kernel(void)
{
    size_t size = 16 << 20;
    FOR_CPU_SECONDS(seconds)
        munmap(mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), size);
}

NOINLINE void in_user(void) { burn(seconds); }
NOINLINE void long_calls(void) { in_kernel(), in_user(); }

NOINLINE void *in_epoll(void *unused)
{
    epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 1000000);
    abort();
}

NOINLINE void *in_pause(void *unused)
{
    /* An array of unknown size makes the frame depend on rbp. */
    volatile char room[(size_t)unused + 1];
    room[0] = pause();
    return (void *)(size_t)room[0];
}

NOINLINE void sleepers(void)
{
    pthread_t other;
    pthread_create(&other, NULL, in_epoll, NULL);
    pthread_create(&other, NULL, in_pause, NULL);
    announce("asleep");
    in_user();
}

NOINLINE void forbid_tracing(void)
{
    in_user();
    prctl(PR_SET_DUMPABLE, 0);
    burn(1);
}

/* push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret */
static const unsigned char COUNTDOWN[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";

static void *generate(void)
{
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memcpy(code, COUNTDOWN, sizeof COUNTDOWN);
}

NOINLINE void run_generated(void (*code)(long)) { FOR_CPU_SECONDS(seconds) code(200000); }

NOINLINE void endless_generated(void)
{
    void *code = generate();
    announce("generated");
    run_generated(code);
}

NOINLINE void perf_map(void)
{
    char path[64];
    void *code = generate();
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx jitted countdown\n", (long)code, sizeof COUNTDOWN);
    fclose(map);
    run_generated(code);
}

static void dump_code(FILE *dump, void *code, const char *name)
{
    struct {
        uint32_t kind, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t vma, address, code_size, index;
    } load = {0, sizeof load + strlen(name) + 1 + sizeof COUNTDOWN, seconds_on(CLOCK_MONOTONIC) * 1e9,
              getpid(), getpid(), (uint64_t)code, (uint64_t)code, sizeof COUNTDOWN, ftell(dump)};
    fwrite(&load, sizeof load, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(code, sizeof COUNTDOWN, 1, dump);
}

/* Two functions take turns at one address, and nothing reaches the file until the exit. */
NOINLINE void jitdump(void)
{
    char path[64];
    void *code = generate();
    /* Long enough for the agent to find the code before there is a jitdump. */
    FOR_CPU_SECONDS(0.01) ((void (*)(long))code)(1000);
    sprintf(path, "jit-%d.dump", getpid());
    FILE *dump = fopen(path, "w+");
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    fwrite((uint32_t[10]){0x4A695444, 1, 40, 62, 0, getpid()}, 40, 1, dump);
    dump_code(dump, code, "first_jitted");
    run_generated(code);
    dump_code(dump, code, "second_jitted");
    run_generated(code);
}

/* As solo5-spt does: copies a static image to its own addresses, in anonymous memory. */
NOINLINE void loader(void)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    int file = open(arguments[0], O_RDONLY);
    pread(file, &header, sizeof header, 0);
    for (int index = 0; index < header.e_phnum; index++) {
        pread(file, &segment, sizeof segment, header.e_phoff + index * sizeof segment);
        if (segment.p_type != PT_LOAD)
            continue;
        void *place = mmap((void *)segment.p_vaddr, segment.p_memsz, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        pread(file, place, segment.p_filesz, segment.p_offset);
        mprotect(place, segment.p_memsz, PROT_READ | (segment.p_flags & PF_X ? PROT_EXEC : 0));
    }
    run_generated((void (*)(long))header.e_entry);
}

int main(int count, char **words)
{
    seconds = atof(words[2]);
    arguments = words + 3;
    ((void (*)(void))dlsym(RTLD_DEFAULT, words[1]))();
    return 0;
}
