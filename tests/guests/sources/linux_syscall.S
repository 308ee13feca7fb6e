/* The program already runs in ring 0, so `syscall` arrives on its stack and returns by a jump. */

        .text
        .globl linux_syscall_entry
        .type linux_syscall_entry, @function
linux_syscall_entry:
        .cfi_startproc
        .cfi_def_cfa_offset 0
        .cfi_register rip, rcx
        lea -128(%rsp), %rsp            /* the caller's red zone */
        .cfi_adjust_cfa_offset 128
        push %rcx
        .cfi_adjust_cfa_offset 8
        .cfi_rel_offset rip, 0
        .irp saved, rdi, rsi, rdx, r8, r9, r10
        push %\saved
        .cfi_adjust_cfa_offset 8
        .endr
        mov %rax, %rcx
        call linux_syscall
        .irp saved, r10, r9, r8, rdx, rsi, rdi, rcx
        pop %\saved
        .cfi_adjust_cfa_offset -8
        .endr
        .cfi_register rip, rcx
        lea 128(%rsp), %rsp
        .cfi_adjust_cfa_offset -128
        jmp *%rcx
        .cfi_endproc
        .size linux_syscall_entry, . - linux_syscall_entry

        .section .note.GNU-stack, "", @progbits
