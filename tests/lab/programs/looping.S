/* A Multiboot kernel whose page tables point to themselves, so that every address is mapped. It
 * runs for ever where Linux would, with a stack pointer that is random. */

#define MULTIBOOT 0x1badb002
#define PRESENT 7
#define HUGE 0x80
#define EFER 0xc0000080

/* Its last index is 1, and each index before that leads back to the root. */
#define HIGH_TEXT 0xffffffff81001000

    .text
    .code32
text:
    .long MULTIBOOT, 0, -MULTIBOOT

    .globl _start
_start:
    lgdt gdt
    mov $0x20, %eax /* PAE */
    mov %eax, %cr4
    mov $root, %eax
    mov %eax, %cr3
    mov $EFER, %ecx
    mov $0x100, %eax /* LME */
    xor %edx, %edx
    wrmsr
    mov $0x80000001, %eax /* PG and PE */
    mov %eax, %cr0
    ljmp $8, $long_mode

    .code64
long_mode:
    mov $HIGH_TEXT + (spin - text), %rax
    mov $1, %ebx
    jmp *%rax
spin:
    imul $0x5851f42d, %rbx
    inc %rbx
    mov %rbx, %rsp
    sar $17, %rsp
    mov %rsp, %rbp
    mov $100000, %ecx
1:  dec %ecx
    jnz 1b
    jmp spin

gdt:
    .word 15
    .long descriptors
descriptors:
    .quad 0, 0x00af9b000000ffff /* 64-bit code */

    .balign 4096
.macro table first, second
    .long \first + PRESENT, 0, \second + PRESENT, 0
    .rept 510
    .long root + PRESENT, 0
    .endr
.endm

root:
    table directories, text
directories:
    table directory, root
directory:
    table HUGE, root
