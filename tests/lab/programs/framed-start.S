/* From QEMU's PVH entry to 64-bit code, with the page tables that a sampler finds in Linux: a root
 * in low memory, which maps the kernel's code and, apart from that, its stacks. */

#define PHYSICAL(symbol) (symbol - 0xffffffff80000000)
#define ROOT 0x8000
#define STACKS 0xffffc90000000000
#define PRESENT 3
#define HUGE 0x80
#define XEN_ELFNOTE_PHYS32_ENTRY 18
#define EFER 0xc0000080
#define PIC_MASK 0x21
#define DEBUG_CONSOLE 0xe9

/* A table with one entry. */
.macro table name, index, entry
    .balign 4096
\name:
    .fill \index, 8, 0
    .quad \entry + PRESENT
    .balign 4096, 0
.endm

    .section .note.pvh, "a", @note
    .balign 4
    .long 4, 8, XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad PHYSICAL(start_32)

    .data
    table low_directories, 0, PHYSICAL(low_directory)
    table low_directory, 8, PHYSICAL(_stext) + HUGE
    table high_directories, 510, PHYSICAL(high_directory)
    table high_directory, 8, PHYSICAL(code_pages)
    table code_pages, 0, PHYSICAL(_stext)
    .fill 4096
stack_end:
gdt:
    .quad 0, 0, 0x00af9b000000ffff
gdt_register:
    .word 23
    .long PHYSICAL(gdt)

    .text
    .code32
    .globl start_32
start_32:
    mov $ROOT, %edi
    mov %edi, %cr3
    mov $1024, %ecx
    xor %eax, %eax
    rep stosl
    movl $PHYSICAL(low_directories) + PRESENT, ROOT
    movl $PHYSICAL(low_directories) + PRESENT, ROOT + 8 * ((STACKS >> 39) & 511)
    movl $PHYSICAL(high_directories) + PRESENT, ROOT + 8 * 511
    mov $0x20, %eax /* PAE */
    mov %eax, %cr4
    mov $EFER, %ecx
    rdmsr
    or $0x100, %eax /* long mode */
    wrmsr
    mov $0x80000001, %eax /* paging */
    mov %eax, %cr0
    lgdt PHYSICAL(gdt_register)
    ljmp $0x10, $PHYSICAL(start_64)

    .code64
start_64:
    movabs $common_startup_64, %rax
    jmp *%rax

common_startup_64:
    movabs $STACKS + PHYSICAL(stack_end), %rsp
    /* Bochs holds up the host's interrupts in a guest that was entered with its own off. */
    mov $0xff, %al
    out %al, $PIC_MASK
    sti
    out %al, $DEBUG_CONSOLE
    call work
    ud2

/* In both, RBP is still the caller's. To follow it would skip that caller. */
    .globl without_frame, only_saves_rbp
without_frame:
    dec %rdi
    jnz without_frame
    ret

only_saves_rbp:
    push %rbp
1:  dec %rdi
    jnz 1b
    pop %rbp
    ret

    .section .note.GNU-stack, "", @progbits
