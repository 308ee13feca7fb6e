from libc.stdint cimport int64_t, uint32_t, uint64_t

from symbolize.x86_64.instruction cimport Instruction
from symbolize.unwind.rule cimport Rule

# What is known of the stack along one way through the code. Heights count bytes above an origin:
# the `base` register at the sampled instruction, or after `pop %rsp` the word at base + `first`.
cdef struct CodePath:
    uint64_t pc
    int base, loads
    int64_t first
    int64_t height       # of rsp
    bint rsp_unknown          # rsp is unknown
    int stops            # calls and halts: if one never returns, what follows is another function
    int64_t peak         # words below this height were pushed on the way, or popped already
    bint framed          # rbp was set on the way, to the height `frame`
    int64_t frame
    bint called          # the highest call was made at `call_height`, and returns to `call_end`
    int64_t call_height
    uint64_t call_end
    uint32_t popped      # a bit for each register that is restored from the height in `slots`
    uint32_t lost
    int64_t slots[16]

cdef void move_stack(CodePath* path, const Instruction* instruction) noexcept
cdef void note_call(CodePath* path) noexcept
cdef void leave(CodePath* path) noexcept
cdef bint make_rule(CodePath* path, int kind, Rule* rule) noexcept
