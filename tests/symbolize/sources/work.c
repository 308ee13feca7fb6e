/* Inlined calls, a function for the linker to discard, and a static that other.c also has. */
volatile int sink;

static inline __attribute__((always_inline)) void innermost(int n) { sink = n * sink; }

static inline __attribute__((always_inline)) void middle(int n) {
    for (int i = 0; i < n; i++) {
        int doubled = 2 * i;
        innermost(doubled);
    }
    innermost(n);
}

void discarded(void) {
    middle(sink);
    middle(sink + 1);
    middle(sink + 2);
}

static __attribute__((noipa)) void helper(void) { middle(sink); }

void other(void);

void work(void) {
    helper();
    other();
    middle(3);
}
