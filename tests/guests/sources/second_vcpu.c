/* Starts vCPU 1 directly in long mode, on the page tables of vCPU 0. */
#include "guest.h"

enum { VCPU_OP = 24, VCPUOP_INITIALISE = 0, VCPUOP_UP = 1, VCPU_HVM_MODE_64B = 1 };

extern uint64_t level4[];

void start_second_vcpu(void (*function)(void))
{
    static _Alignas(4096) char stack[16384];
    static struct { /* vcpu_hvm_context */
        uint64_t mode, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, rip, rflags, cr0, cr3, cr4, efer;
    } context = {.mode = VCPU_HVM_MODE_64B, .rflags = 2, .cr0 = 0x80000033, .cr4 = 0x620, .efer = 0x500};
    context.rip = (uint64_t)run_on_stack;
    context.rdi = (uint64_t)function;
    context.rsi = context.rsp = (uint64_t)(stack + sizeof stack);
    context.cr3 = (uint64_t)level4;
    hypercall(VCPU_OP, VCPUOP_INITIALISE, 1, (long)&context);
    hypercall(VCPU_OP, VCPUOP_UP, 1, 0);
}
