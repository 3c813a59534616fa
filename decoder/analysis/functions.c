#include "decoder/analysis/functions.h"

#include <inttypes.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

/* Back-references let a short name stand for an enormous one. */
#define MAX_MANGLED_BYTES 1024
#define MAX_DEMANGLED_BYTES 4096

struct vt_functions {
    struct vt_image *image;
    GHashTable *by_place; /* a symbol, or a module, or NULL */
    GPtrArray *owned;
};

struct demangling {
    char text[MAX_DEMANGLED_BYTES];
    size_t length;
    jmp_buf too_long;
};

static void append(const char *text, size_t length, void *context)
{
    struct demangling *out = context;

    if (length >= sizeof out->text - out->length)
        longjmp(out->too_long, 1);
    memcpy(out->text + out->length, text, length);
    out->length += length;
    out->text[out->length] = '\0';
}

/* The callback forms allocate nothing, so they can be left in mid-name. */
char *vt_demangle(const char *name)
{
    struct demangling out = {0};

    if (name[0] != '_' || strlen(name) > MAX_MANGLED_BYTES)
        return g_strdup(name);
    /* libiberty counts through a Rust binder's lifetimes one by one, even where it prints none. */
    if (name[1] == 'R' && g_regex_match_simple("G[0-9A-Za-z]{3,}_", name, G_REGEX_RAW, 0))
        return g_strdup(name);
    if (setjmp(out.too_long))
        return g_strdup(name);
    if (rust_demangle_callback(name, DMGL_NO_OPTS, append, &out))
        return vt_printable(out.text);
    out.length = 0;
    if (cplus_demangle_v3_callback(name, DMGL_PARAMS | DMGL_ANSI, append, &out))
        return vt_printable(out.text);
    return g_strdup(name);
}

struct vt_functions *vt_functions_new(struct vt_image *image)
{
    struct vt_functions *functions = g_new(struct vt_functions, 1);

    *functions = (struct vt_functions){image, g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                       g_ptr_array_new_with_free_func(g_free)};
    return functions;
}

void vt_functions_free(struct vt_functions *functions)
{
    g_hash_table_unref(functions->by_place);
    g_ptr_array_unref(functions->owned);
    g_free(functions);
}

struct vt_piece vt_functions_at(struct vt_functions *functions, struct vt_space *space,
                                uint64_t gva)
{
    struct vt_place place = vt_image_locate(functions->image, space, gva);
    void *key = place.symbol ? (void *)place.symbol : place.module;
    struct vt_function *function = g_hash_table_lookup(functions->by_place, key);

    if (!function) {
        function = g_new0(struct vt_function, 1);
        function->module = place.module ? place.module->name : NULL;
        g_hash_table_insert(functions->by_place, key, function);
    }
    if (place.symbol && !function->name) {
        function->name = place.symbol->name[0] ? vt_demangle(place.symbol->name)
                                               : g_strdup_printf("%s+0x%" PRIx64, function->module,
                                                                 place.symbol->address);
        g_ptr_array_add(functions->owned, (void *)function->name);
    }
    return (struct vt_piece){function, 0, place.symbol && place.address == place.symbol->address,
                             true};
}

const struct vt_piece *vt_functions_split(struct vt_functions *functions, struct vt_block *block)
{
    struct vt_piece pieces[UINT8_MAX];
    unsigned count = 0;
    uint64_t ip = block->ip;

    for (unsigned i = 0; i < block->n_instructions; ip += block->lengths[i++]) {
        struct vt_piece piece = vt_functions_at(functions, block->space, ip);

        if (!count || piece.function != pieces[count - 1].function)
            pieces[count++] = piece;
        pieces[count - 1].n_instructions++;
    }
    for (unsigned i = 0; i + 1 < count; i++)
        pieces[i].is_last = false;
    block->note = g_memdup2(pieces, count * sizeof *pieces);
    g_ptr_array_add(functions->owned, block->note);
    return block->note;
}
