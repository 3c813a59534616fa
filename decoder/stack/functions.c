#include "decoder/stack/functions.h"

#include "decoder/flow/arena.h"
#include "decoder/flow/lock.h"
#include "decoder/text.h"

#include <inttypes.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

/* Back-references let a short name stand for an enormous one. */
#define MAX_MANGLED_BYTES 1024
#define MAX_DEMANGLED_BYTES 4096

struct vt_functions {
    struct vt_image *image;
    GHashTable *by_place; /* a symbol, or a module, or NULL */
    GPtrArray *names;
    struct vt_arena arena;
    GMutex lock;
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

char *vt_place_name(const struct vt_place *place)
{
    const struct vt_symbol *symbol = place->symbol;

    if (!symbol)
        return NULL;
    return symbol->name[0] ? vt_demangle(symbol->name)
                           : g_strdup_printf("%s+0x%" PRIx64, place->module->name, symbol->address);
}

const char *vt_function_why_unknown(const struct vt_function *function)
{
    if (function->name)
        return NULL;
    if (!function->module)
        return "no-map";
    return g_str_equal(function->module, VT_ANONYMOUS_MODULE) ? "anonymous-code" : "no-symbol";
}

static bool handles_interrupts(const char *name)
{
    return g_str_has_prefix(name, "asm_sysvec_") || g_str_has_suffix(name, "_entries_start") ||
           g_str_has_suffix(name, "_interrupt") || g_str_has_suffix(name, "nmi");
}

static unsigned traits_of(const struct vt_module *module, const struct vt_symbol *symbol)
{
    static const char *const stubs[] = {
        "__x86_indirect_",

        "__llvm_retpoline", "__llvm_external_retpoline", "__SCT__", "srso_", "_dl_runtime_resolve"};
    const char *name = symbol->name;
    unsigned traits = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(stubs); i++)
        traits |= g_str_has_prefix(name, stubs[i]) ? VT_TRAIT_STUB : 0;
    if (g_str_has_suffix(name, "@plt"))
        return VT_TRAIT_STUB;
    if (g_str_has_suffix(name, "_return_thunk"))
        return VT_TRAIT_STUB | VT_TRAIT_RETURNS;
    if (g_str_equal(module->path, VT_KERNEL_MODULE))
        return traits | (handles_interrupts(name) ? VT_TRAIT_INTERRUPTS : 0) |
               (traits && g_str_has_suffix(name, "_safe_ret") ? VT_TRAIT_DROPS_RETURN : 0);

    const char *word = name + strspn(name, "_");

    word += g_str_has_prefix(word, "libc_") ? strlen("libc_") : 0;
    word += g_str_has_prefix(word, "sig") ? strlen("sig") : 0;
    return traits | (g_str_equal(word, "setjmp") ? VT_TRAIT_SETS_JUMP : 0) |
           (g_str_equal(word, "longjmp") || g_str_equal(word, "longjmp_chk") ||
                    g_str_has_prefix(name, "_Unwind_")
                ? VT_TRAIT_UNWINDS
                : 0) |
           (g_str_equal(name, "_Unwind_Resume") ? VT_TRAIT_RESUMES : 0);
}

static size_t stem_length(const char *symbol)
{
    const char *cold = strstr(symbol, ".cold");

    return cold ? (size_t)(cold - symbol) : strlen(symbol);
}

bool vt_function_is_kin(const struct vt_function *a, const struct vt_function *b)
{
    if (a == b || a->module_id != b->module_id || !a->symbol || !b->symbol ||
        a->symbol[0] != b->symbol[0])
        return a == b;

    size_t length = stem_length(a->symbol);

    return length == stem_length(b->symbol) && !strncmp(a->symbol, b->symbol, length) &&
           (a->symbol[length] || b->symbol[length]);
}

bool vt_function_is_called(const struct vt_function *function, const char *name)
{
    size_t length = strlen(name);

    if (!function->name)
        return false;
    return g_str_equal(function->symbol, name) ||
           (!strncmp(function->name, name, length) &&
            (!function->name[length] ||
             (function->name[length] == '(' && !strstr(function->symbol, ".cold"))));
}

int vt_function_compare(const struct vt_function *a, const struct vt_function *b)
{
    int order = g_strcmp0(a->name, b->name);

    if (order || a->module_id != b->module_id)
        return order ?: a->module_id < b->module_id ? -1 : 1;
    return a->address < b->address ? -1 : a->address > b->address;
}

struct vt_functions *vt_functions_new(struct vt_image *image)
{
    struct vt_functions *functions = g_new(struct vt_functions, 1);

    *functions = (struct vt_functions){
        image, g_hash_table_new(NULL, NULL), g_ptr_array_new_with_free_func(g_free), {0}, {0}};
    g_mutex_init(&functions->lock);
    return functions;
}

void vt_functions_free(struct vt_functions *functions)
{
    g_hash_table_unref(functions->by_place);
    g_ptr_array_unref(functions->names);
    vt_arena_clear(&functions->arena);
    g_mutex_clear(&functions->lock);
    g_free(functions);
}

/* The linker names neither the first entry of a PLT nor those of indirect functions, and glibc's
 * resolver, to which the first one leads, is stripped. It alone begins by aligning the stack. */
static bool looks_like_stub(struct vt_functions *functions, struct vt_space *space, uint64_t gva,
                            const struct vt_place *place)
{
    uint8_t code[12] = {0}, *at = code;

    vt_image_read(functions->image, space, gva - (place->address - place->symbol->address), code,
                  sizeof code);
    at += memcmp(at, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4; /* endbr64 */
    at += *at == 0xf2;                               /* bnd */
    if (place->symbol->size_bytes <= 16)
        return at[0] == 0xff && (at[1] == 0x25 || at[1] == 0x35);
    return g_str_has_prefix(place->module->name, "ld-") &&
           !memcmp(at, "\x53\x48\x89\xe3\x48\x83\xe4", 7);
}

static const struct vt_function *function_at(struct vt_functions *functions, struct vt_space *space,
                                             uint64_t gva, const struct vt_place *place)
{
    const struct vt_symbol *symbol = place->symbol;
    void *key = symbol ? (void *)symbol : place->module;
    struct vt_function *function = g_hash_table_lookup(functions->by_place, key);

    if (function)
        return function;
    function = vt_arena_take(&functions->arena, sizeof *function, 8);
    *function =
        (struct vt_function){.module = place->module ? g_intern_string(place->module->name) : NULL,
                             .module_id = place->module ? place->module->id : -1};
    g_hash_table_insert(functions->by_place, key, function);
    if (!symbol || !place->module)
        return function;
    function->symbol = symbol->name;
    function->address = symbol->address;
    function->traits = traits_of(place->module, symbol);
    function->name = vt_place_name(place);
    g_ptr_array_add(functions->names, (void *)function->name);
    if (!symbol->name[0] && looks_like_stub(functions, space, gva, place))
        function->traits = VT_TRAIT_STUB;
    return function;
}

/* Sets `*rest_bytes` to how far on the function is sure to reach. */
static struct vt_piece piece_at(struct vt_functions *functions, struct vt_space *space,
                                uint64_t gva, uint64_t *rest_bytes)
{
    struct vt_place place = vt_image_locate(functions->image, space, gva);
    const struct vt_symbol *symbol = place.symbol;
    struct vt_piece piece = {.function = function_at(functions, space, gva, &place),
                             .at_entry = symbol && place.address == symbol->address};

    *rest_bytes = symbol ? symbol->size_bytes - (place.address - symbol->address) : 0;
    piece.before = piece.function;
    if (piece.at_entry) {
        place = vt_image_locate(functions->image, space, gva - 1);
        piece.before = function_at(functions, space, gva - 1, &place);
    }
    return piece;
}

const struct vt_piece *vt_functions_split(struct vt_functions *functions, struct vt_block *block)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = vt_brief_locker_new(&functions->lock);
    struct vt_piece pieces[UINT8_MAX];
    unsigned count = 1;
    uint64_t ip = block->ip, found_ip = ip, rest_bytes;

    pieces[0] = piece_at(functions, block->space, ip, &rest_bytes);
    for (unsigned i = 0; i < block->n_instructions; ip += block->lengths[i++]) {
        if (i && ip - found_ip >= rest_bytes) {
            pieces[count] = piece_at(functions, block->space, found_ip = ip, &rest_bytes);
            count += pieces[count].function != pieces[count - 1].function;
        }
        pieces[count - 1].n_instructions++;
    }
    pieces[count - 1].is_last = true;

    void *kept = vt_arena_take(&functions->arena, count * sizeof *pieces, 8);

    block->note = memcpy(kept, pieces, count * sizeof *pieces);
    return kept;
}
