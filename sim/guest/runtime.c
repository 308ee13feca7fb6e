/* What stands in for OCaml's runtime, Solo5 and MirageOS's C stubs. */
#include "guest.h"

#define MINOR_HEAP_WORDS 3000
#define TIMER_VECTOR 32
#define GNTTABOP_MAP_GRANT_REF 0
#define EVTCHNOP_SEND 4

long HYPERCALL_grant_table_op(long command, void *operations, long count);
long HYPERCALL_event_channel_op(long command, void *argument);
void timer_interrupt(void);

static volatile uint32_t *const apic = (uint32_t *)0xfee00000;
enum { EOI = 0x2c, SPURIOUS = 0x3c, TIMER = 0xc8, TIMER_COUNT = 0xe0, TIMER_DIVIDER = 0xf8 };

int minor_heap_left = MINOR_HEAP_WORDS;

C_FUNCTION unsigned random_below(unsigned limit)
{
    static uint64_t state;
    state = state * 2862933555777941757u + 3037000493u;
    return (state >> 32) * limit >> 32;
}

C_FUNCTION void oldify_one(void) { work(35); }
C_FUNCTION void do_some_marking(void) { work(1500); }
C_FUNCTION void pool_sweep(void) { work(220); }

C_FUNCTION void oldify_mopup(void)
{
    for (int block = 0; block < 20; block++) {
        work(12);
        oldify_one();
    }
}

C_FUNCTION void caml_scan_stack(void)
{
    work(150);
    for (int root = 0; root < 6; root++)
        oldify_one();
}

C_FUNCTION void caml_empty_minor_heap_promote(void)
{
    caml_scan_stack();
    oldify_mopup();
    minor_heap_left = MINOR_HEAP_WORDS;
}

C_FUNCTION void caml_sweep(void)
{
    for (int pool = 0; pool < 4; pool++)
        pool_sweep();
}

C_FUNCTION void caml_major_collection_slice(void)
{
    do_some_marking();
    caml_sweep();
}

C_FUNCTION void caml_garbage_collection(void)
{
    caml_empty_minor_heap_promote();
    if (random_below(3) == 0)
        caml_major_collection_slice();
}

C_FUNCTION void caml_call_gc(void) { caml_garbage_collection(); }
C_FUNCTION void caml_hash(void) { work(60); }
C_FUNCTION void compare_val(void) { work(14); }
C_FUNCTION void caml_compare(void) { compare_val(); }
C_FUNCTION void caml_blit_bytes(unsigned size) { work(size / 12); }
C_FUNCTION void mirage_tcpip_ones_complement_checksum(unsigned size) { work(size / 6); }

C_FUNCTION void mirage_xen_gnttab_map(void)
{
    HYPERCALL_grant_table_op(GNTTABOP_MAP_GRANT_REF, 0, 0);
}

C_FUNCTION void mirage_xen_evtchn_notify(void)
{
    uint32_t no_port = 0;
    HYPERCALL_event_channel_op(EVTCHNOP_SEND, &no_port);
}

C_FUNCTION void mirage_xen_evtchn_block_domain(unsigned microseconds)
{
    apic[TIMER_COUNT] = 100 * microseconds;
    __asm__ volatile("sti; hlt; cli");
    apic[EOI] = 0;
}

static void set_up_timer(void)
{
    static struct { uint16_t low, selector, flags, middle; uint64_t high; } idt[TIMER_VECTOR + 1];
    uintptr_t handler = (uintptr_t)timer_interrupt;
    idt[TIMER_VECTOR] = (typeof(idt[0])){handler, 8, 0x8e00, handler >> 16, 0};
    uint16_t pointer[5] = {sizeof idt - 1, (uintptr_t)idt, (uintptr_t)idt >> 16};
    __asm__ volatile("lidt %0" : : "m"(pointer));
    apic[SPURIOUS] = 0x100 | 0xff;
    apic[TIMER_DIVIDER] = 0xb;
    apic[TIMER] = TIMER_VECTOR;
}

C_FUNCTION void caml_program(void) { unikernel_entry(); }
C_FUNCTION void caml_start_program(void) { caml_program(); }
C_FUNCTION void caml_startup(void) { caml_start_program(); }

void solo5_app_main(void)
{
    set_up_timer();
    caml_startup();
}
