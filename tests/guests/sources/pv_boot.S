/* A PV guest starts in long mode with page tables from Xen. As in Mini-OS, the entry points have
   no type, size or CFI, and a thread's stack ends in a zero frame pointer under a zero word. */

        .section .note.Xen, "a", @note
        .balign 4
        .long 4, 8, 8                   /* XEN_ELFNOTE_LOADER */
        .asciz "Xen"
        .asciz "generic"
        .long 4, 8, 5                   /* XEN_ELFNOTE_XEN_VERSION */
        .asciz "Xen"
        .asciz "xen-3.0"

        .section .text.boot, "ax"
        .globl _start
_start: mov $stack_top - 8, %esp
        mov $guest_main, %ebx
        jmp thread_starter

        .globl thread_starter
thread_starter:
        push $0
        xor %ebp, %ebp
        call *%rbx
        ud2

        .bss
        .balign 4096
        .skip 64 * 1024
stack_top:

        .section .note.GNU-stack, "", @progbits
