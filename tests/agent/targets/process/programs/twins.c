/* Threads count up the first word of a large block and then its last, while another sleeps. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define WORDS (1 << 20)

static void *count(void *block)
{
    for (volatile long *words = block;; words[WORDS - 1]++)
        words[0]++;
    return NULL;
}

int main(void)
{
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        long *block = memset(malloc(8 * WORDS), 1, 8 * WORDS);
        printf("%ld ", (long)block);
        pthread_create(&thread, NULL, count, block);
    }
    printf("%ld\n", (long)malloc(1L << 28));
    fflush(stdout);
    struct epoll_event event;
    return epoll_wait(epoll_create1(0), &event, 1, -1);
}
