/* A guest that times its own functions, so that a profile can be held against what really
   happened. Equal steps need not take equal time: after a sleep the CPU is cold.

   STEPS      in a tenth of a round
   SLEEP_US   halt for this long after every round
   NOTIFY     wake xenstored, in dom0, after every round */
#include "guest.h"

#define STEPS_PER_LAP 50
#define LONGEST_LAP 60000 /* cycles; in a longer one, the vCPU was off its CPU */

enum { EVENT_CHANNEL_OP = 32, EVTCHNOP_SEND = 4 };
enum { HVM_OP = 34, HVMOP_GET_PARAM = 1, HVM_PARAM_STORE_EVTCHN = 2, DOMID_SELF = 0x7ff0 };

volatile uint64_t cycles[3];

#define WORKER(name, index)                                      \
    __attribute__((noipa, aligned(64))) void name(long steps)    \
    {                                                            \
        uint64_t last = __builtin_ia32_rdtsc();                  \
        volatile uint64_t state = steps;                         \
        for (; steps > 0; steps -= STEPS_PER_LAP) {              \
            for (int step = 0; step < STEPS_PER_LAP; step++)     \
                state = state * 6364136223846793005u + 1;        \
            uint64_t now = __builtin_ia32_rdtsc();               \
            if (now - last < LONGEST_LAP)                        \
                cycles[index] += now - last;                     \
            last = now;                                          \
        }                                                        \
    }

WORKER(compress, 0)
WORKER(checksum, 1)
WORKER(encrypt, 2)

__attribute__((noipa)) void notify(void)
{
    static struct { uint16_t domain; uint32_t index; uint64_t value; } port = {
        DOMID_SELF, HVM_PARAM_STORE_EVTCHN};
    if (!port.value)
        hypercall(HVM_OP, HVMOP_GET_PARAM, (long)&port, 0);
    hypercall(EVENT_CHANNEL_OP, EVTCHNOP_SEND, (long)&port.value, 0);
}

__attribute__((noipa)) void serve(void)
{
    for (;;) {
        compress(5 * STEPS);
        checksum(3 * STEPS);
        encrypt(2 * STEPS);
#ifdef SLEEP_US
        sleep_for(SLEEP_US);
#endif
#ifdef NOTIFY
        notify();
#endif
    }
}

void guest_main(void)
{
#ifdef SLEEP_US
    start_timer();
#endif
    serve();
}
