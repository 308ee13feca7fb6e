/* A library whose one worker is called NAME. All such libraries have the same machine code. */
#include "work.h"

static NOINLINE void NAME(double seconds) { burn(seconds); }

void run_plugin(double seconds) { NAME(seconds); }
