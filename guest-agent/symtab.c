#include "guest-agent/symtab.h"

#include "guest-agent/protocol.h"
#include "guest-agent/util.h"

#include <inttypes.h>
#include <string.h>

/* JSON's escapes can double the text. */
#define PAGE_BYTES (VT_AGENT_MAX_LINE_BYTES / 4)

void symtab_add(struct symtab *table, struct symbol symbol)
{
    table->size_bytes += 2 * sizeof symbol + strlen(symbol.name);
    if (symtab_is_full(table)) {
        free(symbol.name);
        return;
    }
    table->symbols = grow(table->symbols, table->count, sizeof symbol);
    table->symbols[table->count++] = symbol;
}

/* Among aliases, the one that people write: malloc before __libc_malloc. */
static int compare(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;

    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;

    int underscores = (int)strspn(a->name, "_") - (int)strspn(b->name, "_");
    int length = (int)strlen(a->name) - (int)strlen(b->name);

    return underscores ? underscores : length ? length : strcmp(a->name, b->name);
}

/* A bare label or an unwind entry inside a function does not split it. */
static bool is_inside(const struct symbol *symbol, const struct symbol *last)
{
    bool minor = !symbol->size || !symbol->name[0];

    return symbol->address == last->address ||
           (minor && last->name[0] && symbol->address - last->address < last->size);
}

void symtab_finish(struct symtab *table)
{
    struct symbol *symbols = table->symbols;
    size_t kept = 0;

    if (table->count)
        qsort(symbols, table->count, sizeof *symbols, compare);
    for (size_t i = 0; i < table->count; i++) {
        if (kept && is_inside(&symbols[i], &symbols[kept - 1]))
            free(symbols[i].name);
        else
            symbols[kept++] = symbols[i];
    }
    table->count = kept;

    for (size_t i = 0; i < kept; i++) {
        struct symbol *symbol = &symbols[i];

        if (!symbol->size && symbol->limit > symbol->address)
            symbol->size = symbol->limit - symbol->address;
        if (i + 1 < kept && symbol->size > symbol[1].address - symbol->address)
            symbol->size = symbol[1].address - symbol->address;
    }
}

json_object *symtab_page(const struct symtab *table, size_t *cursor)
{
    AUTO_FREE char *text = must(malloc(PAGE_BYTES + 2 * VT_AGENT_MAX_NAME_BYTES + 64));
    size_t used = 0;

    for (; *cursor < table->count && used < PAGE_BYTES; ++*cursor) {
        const struct symbol *symbol = &table->symbols[*cursor];

        if (symbol->size)
            used += sprintf(text + used, "%" PRIx64 " %" PRIx64 " %s\n", symbol->address,
                            symbol->size, symbol->name);
    }
    return json_object_new_string_len(text, used);
}

void symtab_clear(struct symtab *table)
{
    for (size_t i = 0; i < table->count; i++)
        free(table->symbols[i].name);
    free(table->symbols);
    *table = (struct symtab){0};
}
