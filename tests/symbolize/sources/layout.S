/* Text at 0 with everything in it that is not a plain function, as Mini-OS and Solo5 have. */
#ifndef STEP
#define STEP 1
#endif
#define FUNCTION(name) .globl name; .type name, @function; name:

    .section .text.boot, "ax"
    .globl _start
_start:                             /* no type and no size */
    .rept 12
    lea 0x12345678(%rax,%rcx,8), %rdx
    .endr
    call work
    hlt

    .balign 8
    .type descriptors, @object
descriptors:
    .quad 0, 0x00af9a000000ffff, 0x00cf92000000ffff
    .size descriptors, . - descriptors
    .type boot_flag, @object
boot_flag:
    .quad 7
    .size boot_flag, 8

    .balign 4096
shared_info:
    .fill 4096, 1, 0
    .type HYPERCALL_PAGE, @object
    .size HYPERCALL_PAGE, 4096
HYPERCALL_PAGE:
FUNCTION(HYPERCALL_first)
    .fill 32, 1, 0xc3
    .size HYPERCALL_first, 32
    .fill 4064, 1, 0xc3
page_table:
    .set frame, 0
    .rept 512
    .quad frame + 0x83
    .set frame, frame + 0x200000
    .endr

    .globl camlLayout.code_begin
camlLayout.code_begin:
FUNCTION(__internal_sized)
FUNCTION(sized)
    .cfi_startproc
    add $STEP, %rax
inner_label:
    ret
    .cfi_endproc
    .size sized, . - sized
    .size __internal_sized, . - sized
    .fill 16, 1, 0xcc               /* belongs to nothing */
camlLayout.code_end:
    .fill 16, 1, 0xcc
#ifdef SHIFTED
    .fill 3, 1, 0x90
#endif
FUNCTION(without_cfi)
    .rept 12
    imul $0x12345678, 0x11223344(%rdi), %rax
    .endr
    ret
    .size without_cfi, . - without_cfi

    .section .note.GNU-stack, "", @progbits
