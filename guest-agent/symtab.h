#pragma once

/* A table of functions, built from several sources and sent in pages. */

#include <json.h>
#include <stdbool.h>
#include <stdint.h>

struct symbol {
    uint64_t address;
    uint64_t size;  /* 0 if unknown: it then reaches the next symbol, or `limit` */
    uint64_t limit; /* the end of its section */
    unsigned rank;  /* of several at one address, the lowest is kept */
    char *name;     /* as it is sent */
};

struct symtab {
    struct symbol *symbols;
    size_t count;
    size_t size_bytes;
};

/* Any user can run a file whose table would fill the guest's memory. Such a table is not sent. */
static inline bool symtab_is_full(const struct symtab *table)
{
    return table->size_bytes > (128u << 20);
}

/* Takes over the symbol's name. */
void symtab_add(struct symtab *table, struct symbol symbol);

/* Sorts the table, and leaves one symbol for each address. */
void symtab_finish(struct symtab *table);

/* The rows from `*cursor` on, as many as fit a reply. Advances the cursor. */
json_object *symtab_page(const struct symtab *table, size_t *cursor);

void symtab_clear(struct symtab *table);
