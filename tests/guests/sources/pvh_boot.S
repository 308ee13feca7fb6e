/* Xen enters a PVH guest in protected mode without paging. This reaches long mode, maps the
   first 4 GiB onto themselves and calls guest_main. */

#define PRESENT_WRITABLE 0x03
#define LARGE_PAGE 0x80
#define MSR_EFER 0xc0000080

        .section .note.Xen, "a", @note
        .balign 4
        .long 4, 4, 18                  /* XEN_ELFNOTE_PHYS32_ENTRY */
        .asciz "Xen"
        .long pvh_start

        .text
        .code32
        .globl pvh_start
        .type pvh_start, @function
pvh_start:
#ifdef STAY_32BIT
        jmp pvh_start
#endif
        movl $level3 + PRESENT_WRITABLE, level4
        .irp gib, 0, 1, 2, 3
        movl $level2 + \gib * 4096 + PRESENT_WRITABLE, level3 + \gib * 8
        .endr
        mov $level2, %edi
        mov $LARGE_PAGE + PRESENT_WRITABLE, %eax
1:      mov %eax, (%edi)
        add $8, %edi
        add $0x200000, %eax
        jnc 1b

        mov $0x620, %eax                /* PAE, OSFXSR, OSXMMEXCPT */
        mov %eax, %cr4
        mov $level4, %eax
        mov %eax, %cr3
        mov $MSR_EFER, %ecx
        mov $0x101, %eax                /* LME, SCE */
        xor %edx, %edx
        wrmsr
        mov $0x80000033, %eax           /* PG, NE, ET, MP, PE */
        mov %eax, %cr0
        lgdt gdt_pointer
        ljmp $8, $1f

        .code64
1:      mov $16, %eax
        mov %eax, %ds
        mov %eax, %es
        mov %eax, %ss
        mov $guest_main, %edi
        mov $stack_top, %esi
        jmp run_on_stack
        .size pvh_start, . - pvh_start

/* void run_on_stack(void (*function)(void), void *stack_top): the root of every stack. */
        .globl run_on_stack
        .type run_on_stack, @function
run_on_stack:
        .cfi_startproc
        .cfi_undefined rip
        mov %rsi, %rsp
        xor %ebp, %ebp
        call *%rdi
        ud2
        .cfi_endproc
        .size run_on_stack, . - run_on_stack

        .data
        .balign 8
gdt:    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
        .word gdt_pointer - gdt - 1
        .long gdt

        .bss
        .balign 4096
        .globl level4
level4: .skip 4096
level3: .skip 4096
level2: .skip 4 * 4096
        .skip 512 * 1024
stack_top:

        .section .note.GNU-stack, "", @progbits
