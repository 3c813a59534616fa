#include "decoder/stack/functions.h"

#include "decoder/flow/arena.h"
#include "decoder/flow/lock.h"
#include "decoder/stack/shape.h"
#include "decoder/text.h"

#include <inttypes.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

/* Back-references let a short name stand for an enormous one. */
#define MAX_MANGLED_BYTES 1024
#define MAX_DEMANGLED_BYTES 4096

struct vt_functions {
    struct vt_image *image;
    GHashTable *by_place; /* a symbol; or a module or NULL, plus a kind of stub */
    GPtrArray *names;
    struct vt_arena arena;
    GMutex lock;
};

const struct vt_function vt_unknown_callers = {.module_id = -1, .address = UINT64_MAX};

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
    return symbol->name[0] ? vt_demangle(vt_symbol_pads(symbol) ?: symbol->name)
                           : g_strdup_printf("%s+0x%" PRIx64, place->module->name, symbol->address);
}

const char *vt_function_why_unknown(const struct vt_function *function)
{
    if (function->name)
        return NULL;
    if (vt_function_is_unknown_callers(function))
        return "callers";
    if (function->traits & VT_TRAIT_STUB)
        return "stub";
    if (!function->module)
        return "no-map";
    return g_str_equal(function->module, VT_ANONYMOUS_MODULE) ? "anonymous-code" : "no-symbol";
}

static bool handles_interrupts(const char *name)
{
    return g_str_has_prefix(name, "asm_sysvec_") || g_str_has_suffix(name, "_entries_start") ||
           g_str_has_suffix(name, "_interrupt") || g_str_has_suffix(name, "nmi");
}

/* The compiler may have added a suffix, such as .isra.0. */
static bool has_stem(const char *name, const char *stem)
{
    return g_str_has_prefix(name, stem) && strchr(".", name[strlen(stem)]);
}

static unsigned kernel_traits_of(const char *name)
{
    if (g_str_has_prefix(name, "srso_") && g_str_has_suffix(name, "_ret"))
        return VT_TRAIT_STUB | (g_str_has_suffix(name, "_safe_ret") ? VT_TRAIT_DROPS_RETURN : 0);
    /* arch/x86/entry/entry_fred.c */
    if ((has_stem(name, "fred_extint") || has_stem(name, "fred_exc_nmi")) && !strstr(name, ".cold"))
        return VT_TRAIT_TAKES_INTERRUPT;
    return handles_interrupts(name) ? VT_TRAIT_INTERRUPTS : 0;
}

static unsigned traits_by_name(const struct vt_module *module, const char *name)
{
    static const char *const stubs[] = {"__x86_indirect_", "__llvm_retpoline",
                                        "__llvm_external_retpoline", "__SCT__",
                                        "_dl_runtime_resolve"};

    if (g_str_has_suffix(name, "_return_thunk") || g_str_equal(name, "__x86_return_skl"))
        return VT_TRAIT_STUB | VT_TRAIT_RETURNS;
    for (size_t i = 0; i < G_N_ELEMENTS(stubs); i++)
        if (g_str_has_prefix(name, stubs[i]))
            return VT_TRAIT_STUB;
    if (g_str_has_suffix(name, "@plt"))
        return VT_TRAIT_STUB;
    if (g_str_equal(module->path, VT_KERNEL_MODULE))
        return kernel_traits_of(name);

    const char *word = name + strspn(name, "_");

    word += g_str_has_prefix(word, "libc_") ? strlen("libc_") : 0;
    word += g_str_has_prefix(word, "sig") ? strlen("sig") : 0;
    if (g_str_equal(word, "swapcontext") || g_str_equal(word, "setcontext") ||
        g_str_equal(word, "jump_fcontext"))
        return VT_TRAIT_SWITCHES;
    return (g_str_equal(word, "setjmp") ? VT_TRAIT_SETS_JUMP : 0) |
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

static const unsigned stub_traits[] = {[VT_STUB_BRANCH] = VT_TRAIT_STUB,
                                       [VT_STUB_RETURN] = VT_TRAIT_STUB | VT_TRAIT_RETURNS,
                                       [VT_STUB_DROPS_RETURN] =
                                           VT_TRAIT_STUB | VT_TRAIT_DROPS_RETURN};

/* A function with a name of its own can be a single jump, and is then no stub. */
static unsigned traits_by_code(struct vt_functions *functions, struct vt_space *space,
                               uint64_t entry_gva, const struct vt_place *place)
{
    struct vt_shape shape = vt_shape_at(functions->image, space, entry_gva);

    if (shape.begins_stub && (shape.is_certain || !place->symbol->name[0]))
        return stub_traits[shape.stub];
    if (place->symbol->name[0] || !g_str_has_prefix(place->module->name, "ld-"))
        return 0;
    /* glibc's resolver, to which the first entry of a PLT leads, is stripped. It alone begins by
     * aligning the stack. */
    return shape.aligns_stack ? VT_TRAIT_STUB : 0;
}

static struct vt_function *add_function(struct vt_functions *functions, void *key,
                                        const struct vt_module *module)
{
    struct vt_function *function = vt_arena_take(&functions->arena, sizeof *function, 8);

    /* Index 0 is that of vt_unknown_callers. */
    *function = (struct vt_function){.module = module ? g_intern_string(module->name) : NULL,
                                     .module_id = module ? module->id : -1,
                                     .index = g_hash_table_size(functions->by_place) + 1};
    g_hash_table_insert(functions->by_place, key, function);
    return function;
}

static const struct vt_function *nameless(struct vt_functions *functions,
                                          const struct vt_module *module, enum vt_stub_kind stub)
{
    void *key = (void *)((uintptr_t)module + stub);
    struct vt_function *function = g_hash_table_lookup(functions->by_place, key);

    if (!function) {
        function = add_function(functions, key, module);
        function->address = stub;
        function->traits = stub_traits[stub];
    }
    return function;
}

static const struct vt_function *function_at(struct vt_functions *functions, struct vt_space *space,
                                             uint64_t gva, const struct vt_place *place)
{
    const struct vt_symbol *symbol = place->symbol;

    if (!symbol || !place->module)
        return nameless(functions, place->module, VT_STUB_NONE);

    struct vt_function *function = g_hash_table_lookup(functions->by_place, symbol);

    if (function)
        return function;
    function = add_function(functions, (void *)symbol, place->module);
    function->symbol = vt_symbol_pads(symbol) ?: symbol->name;
    function->address = symbol->address;
    function->traits =
        traits_by_name(place->module, function->symbol)
            ?: traits_by_code(functions, space, gva - (place->address - symbol->address), place);
    function->name = vt_place_name(place);
    g_ptr_array_add(functions->names, (void *)function->name);
    return function;
}

/* How far on from `gva` the same map counts. */
static uint64_t rest_of_map(const struct vt_image *image, struct vt_space *space, uint64_t gva)
{
    const GArray *maps = (gva >> 63 ? image->shared : vt_image_home(image, space, gva))->maps;
    uint64_t end = UINT64_MAX;

    for (unsigned i = maps->len; i-- > 0;) {
        const struct vt_map *map = &g_array_index(maps, struct vt_map, i);

        if (map->start > gva)
            end = MIN(end, map->start);
        else if (gva < map->end)
            return MIN(end, map->end) - gva;
    }
    return 0;
}

const struct vt_function *vt_functions_at(struct vt_functions *functions, struct vt_space *space,
                                          uint64_t gva)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = vt_brief_locker_new(&functions->lock);
    struct vt_place place = vt_image_locate(functions->image, space, gva);

    return function_at(functions, space, gva, &place);
}

/* Sets `*rest_bytes` to how far on the function is sure to reach. */
static struct vt_piece piece_at(struct vt_functions *functions, struct vt_space *space,
                                uint64_t gva, uint64_t *rest_bytes)
{
    struct vt_place place = vt_image_locate(functions->image, space, gva);
    const struct vt_symbol *symbol = place.symbol;
    struct vt_piece piece = {
        .function = function_at(functions, space, gva, &place),
        .at_entry = symbol && (place.address <= symbol->address || vt_symbol_pads(symbol))};

    *rest_bytes = symbol ? symbol->size_bytes - (place.address - symbol->address) : 0;
    if (place.module && !place.module->symbols->len)
        *rest_bytes = rest_of_map(functions->image, space, gva);
    piece.before = piece.function;
    if (piece.at_entry) {
        place = vt_image_locate(functions->image, space, gva - 1);
        piece.before = function_at(functions, space, gva - 1, &place);
    }
    return piece;
}

/* A stub's first branch ends it, so a block that begins in one lies within it. */
static void read_shape(struct vt_functions *functions, const struct vt_block *block,
                       struct vt_piece *first)
{
    if (first->at_entry || first->function->traits & VT_TRAIT_STUB)
        return;

    struct vt_shape shape = vt_shape_at(functions->image, block->space, block->ip);

    first->follows_call = shape.follows_call;
    if (!shape.stub || !first->is_last)
        return;

    const struct vt_map *map = vt_image_find_map(functions->image, block->space, block->ip);
    struct vt_piece stub = *first;

    stub.function = stub.before = nameless(functions, map ? map->module : NULL, shape.stub);
    stub.at_entry = shape.begins_stub;
    if (shape.stands_apart && first->function->name)
        *first = stub;
    else
        first->as_stub =
            memcpy(vt_arena_take(&functions->arena, sizeof stub, 8), &stub, sizeof stub);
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
    read_shape(functions, block, &pieces[0]);

    void *kept = vt_arena_take(&functions->arena, count * sizeof *pieces, 8);

    block->note = memcpy(kept, pieces, count * sizeof *pieces);
    return kept;
}
