#pragma once

/* What the agent says about the guest's kernel. */

#include "guest-agent/symtab.h"

#include <stdbool.h>

/* Adds kernel, boot_id and paging_levels to a reply. */
void kernel_describe(json_object *reply);

/* Adds the kernel's own functions, or those that it has loaded. False if addresses are hidden. */
bool kernel_read_symbols(bool loaded, struct symtab *table);
