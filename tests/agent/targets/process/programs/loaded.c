/* A static image for a loader to map. */
#include "work.h"

NOINLINE void unikernel_work(long steps) { spin(steps); }

void unikernel_start(long steps) { unikernel_work(steps); }
