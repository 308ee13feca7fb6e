# A rule says how to get from one frame to its caller. The canonical frame address (CFA) is the
# caller's stack pointer. With [x] for the word at x, it is one of these, by the number of loads:
#
#     base + offset        [base + first] + offset        [[base + first] + second] + offset

from libc.stdint cimport int16_t, int32_t, uint8_t, uint32_t, uint64_t

cdef enum:
    # The kinds of rule.
    NONE = 0
    CALL = 1         # the caller's rip is a return address
    PLT = 2          # as CALL, with 8 more once rip % 16 reaches `first`
    GUESS = 3        # as CALL, if rbp proves to be this frame's: see `Walker._is_one_frame`
    INTERRUPT = 4    # the caller's rip is exact
    JUMP = 5         # the frame is already discarded, and the rule leads to where execution lands
    SEARCH = 6       # as CALL, but the return address must be searched for: see search.py
    ROOT = 7
    UNSUPPORTED = 8
    IMPLAUSIBLE = 9  # no call returns to this address
    ORIGIN = 10      # as a return address, it was made up to lie under a thread's first frame

cdef enum:
    # The low two bits of a place, which says where the caller's value of a register is.
    AT_CFA = 0       # at CFA + the other bits
    AT_ANCHOR = 1    # at the anchor register + the other bits
    IN_REGISTER = 2  # in the register numbered by place >> 2
    LOST = 3
    PLACE_TAG = 3
    PLACE_REACH = 32764

cdef enum:
    MAX_REMEMBERED = 16  # nested remember_state instructions

cdef struct Rule:
    int32_t offset
    int32_t first
    uint32_t changed  # a bit for each register below rip that has a place; the rest keep their value
    int16_t second
    int16_t places[17]
    uint8_t kind
    uint8_t base
    uint8_t loads
    uint8_t anchor    # 0 for none

# A table at its run-time address.
cdef struct LoadedTable:
    uint64_t start, text_size, image_size
    const unsigned char* text
    const uint64_t* rows
    const uint32_t* index
    const Rule* rules
