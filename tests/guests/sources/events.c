/* Lives on event channels, as Solo5 does: interrupts are on while it works, and it sleeps in `hlt`
   until Xen's timer has fired and xenstored has answered. One lost interrupt stops it for good.
   Every sleep writes the number of sleeps so far to data/rounds in xenstore. */
#include "guest.h"

enum { MEMORY_OP = 12, SET_TIMER_OP = 15, EVENT_CHANNEL_OP = 32, HVM_OP = 34 };
enum { ADD_TO_PHYSMAP = 7, BIND_VIRQ = 1, SEND = 4, GET_PARAM = 1, SET_UPCALL_VECTOR = 23 };
enum { DOMID_SELF = 0x7ff0, STORE_PFN = 1, STORE_EVTCHN = 2, VIRQ_TIMER = 0, XS_WRITE = 11 };
enum { RING_SIZE = 1024, REPLY_SIZE = 16 + sizeof "OK", HLT = 0xf4 };

static volatile struct __attribute__((aligned(4096))) {
    uint8_t upcall_pending;
    uint64_t pending_selector, unused[2];
    uint32_t version;
    uint64_t tsc, system_time;
    uint32_t tsc_factor;
    int8_t tsc_shift;
    uint8_t other_vcpus[2048 - 61];
    uint64_t pending[64];
} shared;

static volatile struct {
    char requests[RING_SIZE], replies[RING_SIZE];
    uint32_t request_consumer, request_producer, reply_consumer, reply_producer;
} *store;

static uint32_t store_port, timer_port;
static volatile uint64_t delivered; /* a bit for each port */

__attribute__((interrupt)) static void upcall(const uint8_t *volatile *return_address)
{
    /* QEMU can let an interrupt in between `sti` and `hlt`, which no real CPU does. */
    if (**return_address == HLT)
        ++*return_address;
    shared.upcall_pending = 0;
    __atomic_exchange_n(&shared.pending_selector, 0, __ATOMIC_SEQ_CST);
    delivered |= __atomic_exchange_n(&shared.pending[0], 0, __ATOMIC_SEQ_CST);
    APIC_EOI = 0;
}

static void await(uint32_t port)
{
    __asm__ volatile("cli" : : : "memory");
    while (!(delivered >> port & 1))
        __asm__ volatile("sti; hlt; cli" : : : "memory");
    delivered &= ~(1UL << port);
    __asm__ volatile("sti" : : : "memory");
}

static uint64_t now(void)
{
    uint32_t version;
    uint64_t time;
    do {
        version = shared.version;
        uint64_t ticks = __builtin_ia32_rdtsc() - shared.tsc;
        ticks = shared.tsc_shift < 0 ? ticks >> -shared.tsc_shift : ticks << shared.tsc_shift;
        time = shared.system_time + ((unsigned __int128)ticks * shared.tsc_factor >> 32);
    } while (version & 1 || version != shared.version);
    return time;
}

static uint64_t parameter(uint32_t index)
{
    struct { uint16_t domain; uint32_t index; uint64_t value; } request = {DOMID_SELF, index};
    hypercall(HVM_OP, GET_PARAM, (long)&request, 0);
    return request.value;
}

static void send_count(void)
{
    static struct { uint32_t type, id, transaction, size; char key[12], digits[12]; } message = {
        XS_WRITE, 0, 0, 24, "data/rounds", "000000000000"};
    for (char *digit = &message.digits[11]; ++*digit > '9'; digit--)
        *digit = '0';
    for (unsigned i = 0; i < sizeof message; i++)
        store->requests[(store->request_producer + i) % RING_SIZE] = ((char *)&message)[i];
    store->request_producer += sizeof message;
    hypercall(EVENT_CHANNEL_OP, SEND, (long)&store_port, 0);
}

void start_timer(void)
{
    struct { uint16_t domain; uint32_t space; uint64_t index, frame; } place = {
        DOMID_SELF, .frame = (uint64_t)&shared >> 12};
    hypercall(MEMORY_OP, ADD_TO_PHYSMAP, (long)&place, 0);
    store = (void *)(parameter(STORE_PFN) << 12);
    store_port = parameter(STORE_EVTCHN);
    struct { uint32_t virq, vcpu, port; } timer = {VIRQ_TIMER};
    hypercall(EVENT_CHANNEL_OP, BIND_VIRQ, (long)&timer, 0);
    timer_port = timer.port;
    handle_interrupts(upcall);
    struct { uint32_t vcpu; uint8_t vector; } upcalls = {0, VECTOR};
    hypercall(HVM_OP, SET_UPCALL_VECTOR, (long)&upcalls, 0);
    send_count();
}

/* The next request is sent at the end, so its reply may interrupt the work or end the sleep. */
void sleep_for(uint32_t microseconds)
{
    hypercall(SET_TIMER_OP, now() + microseconds * 1000L, 0, 0);
    await(timer_port);
    do
        await(store_port);
    while (store->reply_producer - store->reply_consumer < REPLY_SIZE);
    store->reply_consumer += REPLY_SIZE;
    send_count();
}
