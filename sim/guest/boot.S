/* The way in, and the hypercall stubs. Xen starts a PVH guest in 32-bit mode with paging off. */

        .file "boot.S"

        .section .note.Xen, "a", @note
        .long 4, 4, 18                          /* XEN_ELFNOTE_PHYS32_ENTRY */
        .asciz "Xen"
        .long _start32

        .macro function name
        .globl \name
        .type \name, @function
\name:
        .endm

        .text
        .code32
        function _start32
        mov $page_tables, %ebx                  /* the root, one third level, two second levels */
        lea 0x1003(%ebx), %eax
        mov %eax, (%ebx)
        add $0x1000, %eax
        mov %eax, 0x1000(%ebx)                  /* the first GiB */
        add $0x1000, %eax
        mov %eax, 0x1000 + 3 * 8(%ebx)          /* the fourth, for the local APIC */
        movl $0x83, 0x2000(%ebx)                /* 2 MiB at 0 */
        movl $0xfee00093, 0x3000 + 0x1f7 * 8(%ebx)
        mov %ebx, %cr3
        mov $1 << 5, %eax                       /* CR4.PAE */
        mov %eax, %cr4
        mov $0xc0000080, %ecx
        rdmsr
        or $1 << 8, %eax                        /* EFER.LME */
        wrmsr
        mov $0x80000011, %eax                   /* CR0.PG, ET, PE */
        mov %eax, %cr0
        lgdt segments_pointer
        ljmp $8, $_start
        .size _start32, . - _start32

        .code64
        function _start
        .cfi_startproc
        .cfi_undefined rip
        xor %eax, %eax
        mov %eax, %ss
        mov $stack_end, %esp
        call solo5_app_main
        ud2
        .cfi_endproc
        .size _start, . - _start

        .macro hypercall name, number
        function HYPERCALL_\name
        .cfi_startproc
        mov $\number, %eax
        vmmcall
        ret
        .cfi_endproc
        .size HYPERCALL_\name, . - HYPERCALL_\name
        .endm

        hypercall grant_table_op, 20
        hypercall event_channel_op, 32

        function timer_interrupt
        iretq
        .size timer_interrupt, . - timer_interrupt

        .data
segments:
        .quad 0, 0x00af9b000000ffff
segments_pointer:
        .word 15
        .long segments

        .bss
        .balign 4096
page_tables:
        .skip 4 * 4096
        .skip 8 * 4096
stack_end:

        .section .note.GNU-stack, "", @progbits
