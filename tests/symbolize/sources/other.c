extern volatile int sink;

static __attribute__((noipa)) void helper(void) { sink++; }

void other(void) {
    helper();
    sink--;
}
