/* A guest that does its best to mislead a profiler. It takes no interrupts and does not use its
   stack while it poses, so any register may hold anything. Defines choose the variant:

   WILD       random registers, cyclic stacks and page tables, and pointers to no memory
   BALLOON    a stack in memory that it keeps giving back to Xen and taking again
   REWRITE    overwrites its own text with noise, and runs at ever new places in it
   ENDLESS    a well-formed stack of 1,000 frames that is never the same twice
   ON_DEMAND  fills 24 MiB, then points into the untouched memory from 64 to 256 MiB */
#include "guest.h"

#define MIB (1ul << 20)
#define PAGE 4096ul
#define FUNCTIONS 64
#define FUNCTION_SIZE 4096

enum { RBP = 5, RSP = 6, REGISTERS = 15 };

/* spin_with loads every register but rcx and spins, first with a frame that rsp describes and then
   with one that rbp does. The field holds functions with 8-byte frames and nothing but calls,
   so that any even address in it passes for a return address. */
void spin_with(const uint64_t *registers);
extern uint8_t field[], posing[];
extern uint64_t level4[];
__asm__(".text; .type spin_with, @function; spin_with:\n"
        "  .irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr\n"
        "  mov %rsp, true_stack; mov %rdi, %rcx\n"
        "  .irp r, rax, rbx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "    mov (%rcx), %\\r; add $8, %rcx\n"
        "  .endr\n"
        "  .cfi_startproc\n"
        "  mov $2000, %ecx; 1: dec %ecx; jnz 1b\n"
        "  .cfi_def_cfa rbp, 16; .cfi_offset rbp, -16\n"
        "  mov $2000, %ecx; 1: dec %ecx; jnz 1b\n"
        "  jmp posing; call *%rax; posing: nop\n"
        "  .cfi_endproc\n"
        "  mov true_stack, %rsp\n"
        "  .irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr\n"
        "  ret; .size spin_with, . - spin_with\n"
        ".macro decoy\n"
        "  .type decoy\\@, @function; decoy\\@: .cfi_startproc\n"
        "  .rept 2048; call *%rax; .endr; .cfi_endproc; .size decoy\\@, 4096\n"
        ".endm\n"
        ".balign 4096; field: .rept 64; decoy; .endr\n"
        ".lcomm true_stack, 8");

static uint64_t registers[REGISTERS];

static uint64_t noise(void)
{
    static uint64_t state = 88172645463325252;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static inline uint64_t decoy_address(void)
{
    return (uint64_t)field + 2 + noise() % (FUNCTIONS * FUNCTION_SIZE / 2 - 1) * 2;
}

static inline void pose_on(const void *stack)
{
    registers[RSP] = (uint64_t)stack;
    registers[RBP] = (uint64_t)stack - 8;
    spin_with(registers);
}

#if defined WILD
#define MAZE 0xffff800000000000

static _Alignas(4096) uint64_t table[512];
static uint64_t ring[4], returns[512];

static uint64_t wild_value(void)
{
    uint64_t bits = noise();
    switch (noise() % 8) {
    case 0: return bits % (4096 * MIB); /* mostly no memory, and some devices */
    case 1: return bits % (16 * MIB);
    case 2: return MAZE + bits % (1ul << 39);
    case 3: return -(bits % 32);
    case 4: return (uint64_t)ring;
    case 5: return (uint64_t)&returns[bits % 512] + bits % 2;
    case 6: return decoy_address();
    default: return bits;
    }
}

static void misbehave(void)
{
    /* Two frames that call each other. */
    ring[0] = (uint64_t)&ring[2];
    ring[2] = (uint64_t)&ring[0];
    ring[1] = ring[3] = (uint64_t)posing;
    /* A page table that is its own parent and child, among entries that lead anywhere. */
    level4[256] = (uint64_t)table | 3;
    for (int i = 0; i < 512; i++) {
        table[i] = i % 4 ? (uint64_t)table | 3 : wild_value() | 1;
        returns[i] = i % 16 ? decoy_address() : wild_value();
    }
    for (;;) {
        for (int i = 0; i < REGISTERS; i++)
            registers[i] = wild_value();
        spin_with(registers);
    }
}

#elif defined BALLOON
enum { MEMORY_OP = 12, DECREASE_RESERVATION = 1, POPULATE_PHYSMAP = 6, DOMID_SELF = 0x7ff0 };

static void trade(long operation, uint64_t frame)
{
    struct { uint64_t *frames, count; uint32_t order, flags; uint16_t domain; } request =
        {&frame, 1, 0, 0, DOMID_SELF};
    while (hypercall(MEMORY_OP, operation, (long)&request, 0) != 1)
        ;
}

static void misbehave(void)
{
    for (;;) {
        /* Far enough apart that a profiler must map each one by itself. */
        uint64_t *stack = (uint64_t *)(8 * MIB + noise() % 16 * 64 * PAGE);
        stack[1] = decoy_address();
        for (int i = 0; i < 20; i++)
            pose_on(stack + 1);
        trade(DECREASE_RESERVATION, (uint64_t)stack / PAGE);
        for (int i = 0; i < 20; i++)
            pose_on(stack + 1);
        trade(POPULATE_PHYSMAP, (uint64_t)stack / PAGE);
    }
}

#elif defined REWRITE
static void misbehave(void)
{
    for (;;) {
        volatile uint64_t *code = (uint64_t *)(decoy_address() & -16);
        code[0] = 0x75c9ff00001000b9; /* mov $4096, %ecx; 1: dec %ecx; jnz 1b; ret */
        code[1] = 0xc3fc | noise() << 16;
        ((void (*)(void))code)();
        code[0] = noise();
    }
}

#elif defined ENDLESS
#define DEPTH 1000

static uint64_t stack[DEPTH + 2];

static void misbehave(void)
{
    for (int i = 1; i <= DEPTH; i++)
        stack[i] = decoy_address();
    for (;;) {
        /* With new outermost frames, no two stacks share any part of the tree. */
        for (int i = 0; i < 8; i++)
            stack[DEPTH - i] = decoy_address();
        stack[1 + noise() % DEPTH] = decoy_address();
        pose_on(stack + 1);
    }
}

#elif defined ON_DEMAND
static void misbehave(void)
{
    /* Xen takes back pages of zeros, but not these. */
    for (uint64_t page = 4 * MIB; page < 28 * MIB; page += PAGE)
        *(volatile uint64_t *)page = 1;
    for (;;)
        pose_on((void *)(64 * MIB + noise() % (192 * MIB)));
}
#endif

void guest_main(void)
{
    misbehave();
}
