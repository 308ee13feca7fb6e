/* Allocates from two arenas and from mappings, and prints how much glibc holds. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile kept;

static void *allocate(void *unused)
{
    for (int i = 0; i < 10000; i++)
        kept = malloc(i % 1000 ? 1000 : 1 << 20);
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, allocate, NULL);
    pthread_join(thread, NULL);
    allocate(NULL);
    struct mallinfo2 info = mallinfo2();
    dprintf(1, "%zu\n", info.uordblks + info.hblkhd);
    pause();
}
