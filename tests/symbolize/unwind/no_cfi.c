/* Built without CFI: early returns, loops, tail calls, alloca and calls that never return. */

#define APART __attribute__((noipa))

volatile long sink;

APART __attribute__((noreturn)) void give_up(void)
{
    for (;;)
        __asm__ volatile("hlt");
}

APART long frameless(long n)
{
    while (n > 1)
        sink += n--;
    return n;
}

APART long early_return(long n)
{
    if (n == 2)
        return 0;
    if (n < 0)
        give_up();
    return frameless(n) + frameless(n + 1) + n;
}

APART long tail_call(long n)
{
    sink = frameless(n);
    return early_return(n);
}

APART long variable_frame(long n)
{
    volatile char bytes[n * 24 + 1];
    bytes[0] = n;
    return tail_call(bytes[0]) + 1;
}

APART long aligned_frame(long n)
{
    _Alignas(64) volatile long slot = n;
    return variable_frame(slot) + slot;
}

APART long many_arguments(long a, long b, long c, long d, long e, long f, long g, long h)
{
    return aligned_frame(h) + a + b + c + d + e + f + g;
}

APART long recurse(long n)
{
    return n ? recurse(n - 1) * sink + many_arguments(1, 2, 3, 4, 5, 6, 7, n) : 0;
}

APART void thread(void)
{
    sink = recurse(3);
#ifdef FOREVER
    for (;;)
        sink = recurse(1);
#endif
}

__asm__(".globl _start, done\n"
        "_start: mov $0x70000800, %esp; xor %ebp, %ebp; call thread\n"
        "done: hlt");
