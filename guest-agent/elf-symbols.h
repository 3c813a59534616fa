#pragma once

#include "guest-agent/symtab.h"

#include <libelf.h>

/* Fills `table` with a file's functions: its symbols, its PLT stubs as NAME@plt, and nameless
 * ones from its unwind table. The file may be damaged. */
void elf_read_symbols(Elf *elf, struct symtab *table);
