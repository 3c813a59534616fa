#pragma once

/* ELF files on this machine. */

#include "decoder/image/module.h"

#include <libelf.h>

/* NULL unless it is a regular file, and ELF. It needs no descriptor afterwards. */
Elf *vt_elf_open(const char *path);

/* The same for a descriptor, which it closes. */
Elf *vt_elf_take(int fd);

/* In hex; NULL if it has none. */
char *vt_elf_build_id(Elf *elf);

/* Adds the functions of its symbol tables. */
void vt_elf_add_symbols(Elf *elf, struct vt_module *module);

static inline void vt_elf_close(void *elf)
{
    elf_end(elf);
}
