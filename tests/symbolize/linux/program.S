/* A program whose stacks a test can write by hand. The local labels have no function. */
    .macro function name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm

    .macro end name
    .cfi_endproc
    .size \name, . - \name
    .endm

    .text
function _start
    .cfi_undefined rip
    call serve
in_start:
    hlt
end _start

function serve
    push %rbx
    .cfi_adjust_cfa_offset 8
    call request
in_serve:
    hlt
end serve

function request
    syscall
in_request:
    ret
end request

    .section .note.GNU-stack, "", @progbits
