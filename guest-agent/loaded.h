#pragma once

/* Where the kernel's modules and BPF programs end. kallsyms does not say, and code that it does not
 * list, such as a seccomp filter, may come next. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct extent {
    uint64_t start, end;
    char name[64]; /* of a module */
};

struct extents {
    struct extent *all; /* the caller frees it */
    size_t count;
};

/* Each adds to the list. */
void loaded_find_modules(struct extents *extents);
void loaded_find_programs(struct extents *extents);

/* The one that has the address; or NULL. */
const struct extent *loaded_at(const struct extents *extents, uint64_t address);
