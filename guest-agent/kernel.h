#pragma once

/* What the agent says about the guest's kernel. */

#include "guest-agent/symtab.h"

#include <stdbool.h>

/* Adds kernel, boot_id, paging_levels and kernel_key to a reply. */
void kernel_describe(json_object *reply);

/* Adds the functions in a listing of /proc/kallsyms' form. False if their addresses are hidden. */
bool kernel_read_symbols(const char *path, struct symtab *table);
