/* Spins 30 frames deep and prints the share of its time that was taken from it.
 * Any gap between two readings of the clock is time in which it did not run.
 * Usage: stopwatch WARM-UP SECONDS [DEPTH] */
#include "work.h"

#define SHORTEST_GAP 1e-6

NOINLINE double lost_share(int depth, double seconds)
{
    volatile char locals[64] = {0};
    if (depth)
        return lost_share(depth - 1, seconds) + locals[0];
    double start = seconds_on(CLOCK_MONOTONIC), last = start, lost = 0;
    while (last - start < seconds) {
        spin(200);
        double now = seconds_on(CLOCK_MONOTONIC);
        lost += now - last > SHORTEST_GAP ? now - last : 0;
        last = now;
    }
    return lost / (last - start);
}

int main(int count, char **words)
{
    int depth = count > 3 ? atoi(words[3]) : 25;
    lost_share(depth, atof(words[1]));
    printf("%f\n", lost_share(depth, atof(words[2])));
    return 0;
}
