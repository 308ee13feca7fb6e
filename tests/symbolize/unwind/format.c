/* Built without CFI. Like vsnprintf, it makes no calls, jumps through a table, and has hundreds of
   branches between most of its instructions and its return. */

volatile long sink;

#define FLAG(n) if (sink & 1L << (n) % 63) sink += n;
#define FLAGS(n) FLAG(n) FLAG(n + 1) FLAG(n + 2) FLAG(n + 3) FLAG(n + 4)
#define MANY(n) FLAGS(n) FLAGS(n + 5) FLAGS(n + 10) FLAGS(n + 15) FLAGS(n + 20)

__attribute__((noipa)) long format(const char *text)
{
    volatile long counts[40];
    for (; *text; text++) {
        switch (*text) {
        case 'a': counts[0] = 1; break;
        case 'b': counts[9] = sink; break;
        case 'c': sink = 7; continue;
        case 'd': sink *= 3; break;
        case 'e': sink ^= counts[1]; continue;
        case 'f': counts[39] = 5; break;
        }
        MANY(0) MANY(25) MANY(50) MANY(75) MANY(100) MANY(125)
    }
    return counts[0];
}

void thread(void)
{
    sink = format("cebd");
}

__asm__(".globl _start, done\n"
        "_start: mov $0x70000800, %esp; xor %ebp, %ebp; call thread\n"
        "done: hlt");
