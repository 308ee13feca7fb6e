/* The shapes of code that Solo5, Mini-OS and Unikraft have without CFI, around functions with it. */

        .macro function name
        .globl \name
\name:  .cfi_startproc
        .endm

        .text
        .globl _start
_start: cld
        mov stack_start(%rip), %rsp
        mov %rsi, %rdi
        call work
        .globl booted
booted: hlt
stack_start:
        .quad 0x70000800

        .globl new_stack, new_stack_done
new_stack:
        mov %rdi, %rsp
        mov %rdx, %rdi
        push $0
        push $0
        call *%rsi
new_stack_done:
        cli
        hlt
        jmp new_stack_done

        .globl thread_starter, thread_done
thread_starter:
        pop %rdi
        pop %rbx
        push $0
        xor %rbp, %rbp
        call *%rbx
thread_done:
        hlt

#ifdef UNIKRAFT
        .irp cleared, rdi, rsi, rdx, rcx, rax
        xor %\cleared, %\cleared
        .endr
        ret
#endif

        /* An interrupt stub on a stack of its own. */
        .globl irq, irq_return
irq:    cld
        .irp saved, rax, rdi, rsi, rdx, rcx, r8, r9, r10, r11
        push %\saved
        .endr
        xor %r10d, %r10d
        call work
        .irp saved, r11, r10, r9, r8, rcx, rdx, rsi, rdi, rax
        pop %\saved
        .endr
irq_return:
        iretq

        /* An event callback that moves to another stack and comes back with `pop %rsp`. */
        .globl event, event_moved, event_return
event:  sub $128, %rsp
        mov %rsp, %rdi
        mov $0x70000400, %rax
        mov %rax, %rsp
        push %rdi
event_moved:
        call work
        pop %rsp
        testb $1, (%rsp)
        jnz 1f
        add $128, %rsp
event_return:
        iretq
1:      ud2

        function work
        push %rbx
        .cfi_adjust_cfa_offset 8
        .cfi_offset rbx, -16
        call hypercall_page
        call hypercall_page + 32
        pop %rbx
        .cfi_adjust_cfa_offset -8
        ret
        .cfi_endproc

        /* Its frame can be found only through a register that the interrupt stub saves. */
        function interrupted
        .cfi_def_cfa r10, 8
        nop
        .cfi_endproc

        .balign 4096
        .globl hypercall_page
hypercall_page:
        .fill 4096, 1, 0
