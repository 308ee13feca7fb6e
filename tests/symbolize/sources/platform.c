/* Never run. It has the messages, instructions and calls by which Solo5 is recognised. */
#include <caml/alloc.h>
#include <stdio.h>

#define APART __attribute__((noipa))

volatile long sink;
void (*volatile handler)(void);

APART long pvclock_monotonic(void)
{
    unsigned low, high;
    __asm__ volatile("mfence; rdtsc" : "=a"(low), "=d"(high));
    return (long)high << 32 | low;
}

APART long solo5_clock_monotonic(void) { return pvclock_monotonic(); }

APART void solo5_yield(long until)
{
    while (pvclock_monotonic() < until)
        __asm__ volatile("sti; hlt");
}

value mirage_xen_evtchn_block_domain(value until)
{
    if (solo5_clock_monotonic() < until)
        __asm__ volatile("sti; hlt");
    return Val_unit;
}

value caml_get_monotonic_time(value unit) { return caml_copy_int64(solo5_clock_monotonic()); }

APART void platform_init(void) { puts("xen/platform.c"); }

void _start2(void)
{
    puts("Solo5: Bindings version");
    platform_init();
}

APART void used_by_both(void) { sink++; }
APART void called_back(void) { sink--; }
APART void digest_block(void) { sink *= 3; }

value digest(value text)
{
    digest_block();
    used_by_both();
    handler = called_back;
    return text;
}

value seal(value text)
{
    used_by_both();
    return text;
}
