/* Where Linux would be. QEMU loads it by its physical addresses. */
ENTRY(start_32)
SECTIONS {
    . = 0xffffffff81000000;
    .text : AT(0x1000000) { _stext = .; . += 16; *(.text .text.*) _etext = .; }
    ASSERT(_etext - _stext <= 4096, "only one page of code is mapped")
    . = ALIGN(4096);
    .note : { *(.note.pvh) }
    .data : { *(.data .data.* .rodata .rodata.* .bss) }
    /DISCARD/ : { *(.eh_frame .note.gnu.*) }
}
