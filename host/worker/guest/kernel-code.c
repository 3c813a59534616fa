#include "host/worker/guest/kernel-code.h"

#include "decoder/image/kernel-layout.h"
#include "decoder/image/patches.h"
#include "decoder/pt/clock.h"
#include "hv/perf/clock.h"

#define INT3 0xcc

/* The flow's time lags by up to one MTC period on each vCPU. */
#define MARGIN_PERIODS 2

/* A page of loaded code, as it was read. */
struct reading {
    struct vt_digest digest;
    bool may_be_another; /* module than the one that ran */
};

struct vt_kernel_code {
    struct vt_modules *modules;
    struct vt_tables *tables;
    const struct vt_worker_job *job;
    vt_digest_fn *digest;
    uint64_t mtc_ticks;

    uint64_t loaded_gva;   /* where the image has ended; 0 until the kernel is found */
    uint64_t started_tsc;  /* tracing began after this, unless this worker replaces another */
    uint64_t digested_tsc; /* `before` was whole by then */
    struct vt_snapshot before, after;
    uint64_t after_gva; /* `after` has the pages from here on */

    const struct vt_log *log; /* NULL unless it has all of the patches */
    bool shared_is_blank, has_unloaded, has_booted;

    GHashTable *readings; /* by address */
    bool has_changed, too_often;
};

static bool is_in_use(const struct vt_kernel_code *code)
{
    return code->job->scope != VT_SCOPE_USER && !code->job->without_pt &&
           !code->job->list_functions;
}

static void take_first_digests(struct vt_kernel_code *code)
{
    uint64_t first = vt_tables_find_kernel(code->tables);

    if (!first)
        return;
    code->modules->image->kernel_end_gva = code->loaded_gva = vt_kernel_end(first);
    /* A patch matters to samples only where it may be another module. */
    if (code->job->is_sampled)
        first = code->loaded_gva;
    vt_snapshot_take(&code->before, code->tables, code->digest, first, VT_KERNEL_LOADED_END_GVA);
    code->digested_tsc = vt_clock_now_tsc();
}

struct vt_kernel_code *vt_kernel_code_new(struct vt_modules *modules,
                                          const struct vt_worker_job *job, vt_digest_fn *digest)
{
    struct vt_kernel_code *code = g_new(struct vt_kernel_code, 1);
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, &job->params, 0);
    *code = (struct vt_kernel_code){.modules = modules,
                                    .tables = modules->tables,
                                    .job = job,
                                    .digest = digest,
                                    .mtc_ticks = vt_pt_clock_mtc_ticks(&clock),
                                    .after_gva = VT_KERNEL_LOADED_END_GVA,
                                    .readings = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    vt_snapshot_init(&code->before);
    vt_snapshot_init(&code->after);
    code->started_tsc = vt_clock_now_tsc();
    vt_kernel_code_see_root(code);
    return code;
}

void vt_kernel_code_free(struct vt_kernel_code *code)
{
    vt_snapshot_finish(&code->before);
    vt_snapshot_finish(&code->after);
    g_hash_table_unref(code->readings);
    g_free(code);
}

void vt_kernel_code_see_root(struct vt_kernel_code *code)
{
    if (is_in_use(code) && !code->loaded_gva)
        take_first_digests(code);
}

static void take_last_digests(struct vt_kernel_code *code, uint64_t first_gva)
{
    if (code->job->is_sampled)
        first_gva = code->loaded_gva;
    if (!code->loaded_gva || first_gva >= code->after_gva)
        return;
    vt_tables_refresh(code->tables);
    vt_snapshot_take(&code->after, code->tables, code->digest, first_gva, code->after_gva);
    code->after_gva = first_gva;
}

/* A log of patches vouches for the image, but not for all that is loaded. */
void vt_kernel_code_end_window(struct vt_kernel_code *code, const struct vt_log *log)
{
    take_last_digests(code, log ? code->loaded_gva : VT_KERNEL_FIRST_GVA);
}

/* Linux has since 5.9. A distribution's older kernel may too. */
static bool logs_patches(const struct vt_module *kernel)
{
    for (unsigned i = 0; i < kernel->symbols->len; i++)
        if (g_str_equal(g_array_index(kernel->symbols, struct vt_symbol, i).name,
                        "perf_event_text_poke"))
            return true;
    return false;
}

void vt_kernel_code_take_log(struct vt_kernel_code *code, const struct vt_log *log,
                             const struct vt_window *window)
{
    struct vt_module *kernel = code->modules->kernel;

    if (!is_in_use(code))
        return;
    vt_modules_load_symbols(code->modules, kernel);
    if (log && log->is_dated && code->started_tsc <= window->begin_tsc &&
        vt_timebase_tsc(&log->base, log->schedule->whole_until_ns) >= window->end_tsc &&
        logs_patches(kernel))
        code->log = log;
    else
        take_last_digests(code, VT_KERNEL_FIRST_GVA);
}

bool vt_kernel_code_wants_scan(const struct vt_kernel_code *code)
{
    return is_in_use(code) && !code->log;
}

/* Free room is filled with INT3 or zeros. If that seems to have run, then code came and went. */
static uint64_t free_lines(const uint8_t *page)
{
    uint64_t lines = 0;

    for (size_t i = 0; i < VT_PAGE_LINES; i++, page += VT_LINE_BYTES)
        if ((page[0] == INT3 || !page[0]) && !memcmp(page, page + 1, VT_LINE_BYTES - 1))
            lines |= UINT64_C(1) << i;
    return lines;
}

static bool is_digested(const struct vt_kernel_code *code, uint64_t gva)
{
    return code->loaded_gva && gva >= VT_KERNEL_FIRST_GVA && gva < VT_KERNEL_LOADED_END_GVA;
}

static uint64_t confirm(void *context, uint64_t gva, const uint8_t *page, enum vt_moment moment)
{
    struct vt_kernel_code *code = context;
    struct vt_digest digest;
    uint64_t gpa;

    if (!is_digested(code, gva) || (moment == VT_AFTER_PATCHES && gva < code->after_gva))
        return VT_ALL_LINES;
    /* A kernel that boots rewrites most of its lines, after our first look at it. */
    if (code->has_booted && moment == VT_BEFORE_PATCHES && gva < code->loaded_gva)
        return VT_ALL_LINES;
    if (!vt_tables_find_kernel_page(code->tables, gva, true, &gpa))
        return 0;
    vt_digest_page(&digest, page);
    return vt_snapshot_same_lines(moment == VT_AFTER_PATCHES ? &code->after : &code->before, gva,
                                  gpa, &digest) &
           ~(gva >= code->loaded_gva ? free_lines(page) : 0);
}

static bool read_page(void *context, uint64_t gva, uint8_t *page)
{
    struct vt_kernel_code *code = context;

    if (!vt_tables_read_kernel_page(code->tables, gva, true, page))
        return false;
    if (is_digested(code, gva) && gva >= code->loaded_gva &&
        !g_hash_table_contains(code->readings, (void *)gva)) {
        struct reading *reading = g_new0(struct reading, 1);

        vt_digest_page(&reading->digest, page);
        g_hash_table_insert(code->readings, (void *)gva, reading);
    }
    return true;
}

/* The kernel tells of a patch while an INT3 keeps all CPUs off that place. */
static void apply_patches(struct vt_kernel_code *code)
{
    g_autoptr(GArray) patches = g_array_new(false, false, sizeof(struct vt_patch));
    const struct vt_log *log = code->log;

    for (unsigned i = 0; i < log->changes->len; i++) {
        const struct vt_agent_change *it = &g_array_index(log->changes, struct vt_agent_change, i);
        uint64_t tsc = vt_timebase_tsc(&log->base, it->ns);
        struct vt_patch patch = {tsc - code->mtc_ticks / 2, it->map.start, it->map.end, it->old,
                                 it->new};

        if (!it->pid && tsc >= code->started_tsc)
            g_array_append_val(patches, patch);
    }
    code->shared_is_blank = !vt_patches_apply(
        code->modules->image, (const void *)patches->data, patches->len, code->mtc_ticks,
        &(struct vt_patch_source){read_page, confirm, code}, &code->too_often);
    code->too_often |= code->shared_is_blank;
}

static void add_epoch(struct vt_kernel_code *code, uint64_t begin_tsc, bool is_known)
{
    struct vt_space *epoch = vt_image_add_space(code->modules->image, VT_PATCHES_ROOT, begin_tsc);

    epoch->has_code = true;
    epoch->source = is_known ? code : NULL;
}

/* From the first patch to the last, any code may have changed and changed back. A guest that keeps
 * patching may do so between the window and the digests too, so that time is widened by its own
 * length at each end; but not for a boot, whose patching comes to an end. */
static void leave_out_patching(struct vt_kernel_code *code, const struct vt_kernel_patching *it)
{
    uint64_t margin =
        (it->has_boot ? 0 : it->last_tsc - it->first_tsc) + MARGIN_PERIODS * code->mtc_ticks;

    code->shared_is_blank = code->has_changed = true;
    code->has_unloaded = it->has_unloaded;
    code->has_booted = it->has_boot;
    if (!code->mtc_ticks)
        return;
    if (!it->has_boot && it->first_tsc > code->digested_tsc + margin)
        add_epoch(code, 0, true);
    add_epoch(code, MAX(it->first_tsc, margin) - margin, false);
    add_epoch(code, it->last_tsc + margin, true);
}

void vt_kernel_code_settle(struct vt_kernel_code *code, const struct vt_kernel_patching *patching)
{
    if (code->log)
        apply_patches(code);
    else if (patching->was_seen)
        leave_out_patching(code, patching);
}

void vt_kernel_code_load(struct vt_kernel_code *code, struct vt_space *space, uint64_t gva)
{
    uint8_t page[VT_PAGE_BYTES];

    if ((code->shared_is_blank && !space->source) || !read_page(code, gva, page))
        return;

    uint64_t lines =
        confirm(code, gva, page, VT_BEFORE_PATCHES) & confirm(code, gva, page, VT_AFTER_PATCHES);
    struct reading *reading = g_hash_table_lookup(code->readings, (void *)gva);
    bool has_changed = (lines | free_lines(page)) != VT_ALL_LINES;

    /* Two modules can have some lines in common. The agent says which have gone. */
    if (reading && !code->log)
        reading->may_be_another |= has_changed;
    code->has_changed |= has_changed;
    vt_patches_add_lines(space, gva, page, lines);
}

/* By page, the set of lines that may now have another name than when they ran. */
static GHashTable *find_renamed_lines(struct vt_kernel_code *code)
{
    GHashTable *renamed = g_hash_table_new(NULL, NULL);
    GHashTableIter iter;
    void *gva, *value;

    vt_tables_refresh(code->tables);
    for (g_hash_table_iter_init(&iter, code->readings);
         g_hash_table_iter_next(&iter, &gva, &value);) {
        const struct reading *reading = value;
        struct vt_digest now = {0};
        uint8_t page[VT_PAGE_BYTES];

        if (!reading->may_be_another &&
            vt_tables_read_kernel_page(code->tables, (uintptr_t)gva, true, page))
            vt_digest_page(&now, page);

        uint64_t lines = ~vt_digest_same_lines(&reading->digest, &now);

        if (lines)
            g_hash_table_insert(renamed, gva, (void *)lines);
    }
    return renamed;
}

/* The agent cannot tell where a BPF trampoline ends, and since Linux 6.8 a seccomp filter may come
 * next in its page. That has INT3s in its header (bpf_jit_binary_pack_alloc()). */
static void trim_trampoline(struct vt_kernel_code *code, struct vt_symbol *symbol)
{
    static const uint8_t fill[] = {INT3, INT3, INT3, INT3};
    uint64_t gva = vt_page_floor(symbol->address), offset = symbol->address - gva;
    uint8_t page[VT_PAGE_BYTES];

    if (!g_str_has_prefix(symbol->name, "bpf_trampoline_") ||
        !g_hash_table_contains(code->readings, (void *)gva) || !read_page(code, gva, page))
        return;

    const uint8_t *end = memmem(page + offset, sizeof page - offset, fill, sizeof fill);

    if (end)
        symbol->size_bytes = MIN(symbol->size_bytes, (uint64_t)(end - page) - offset);
}

void vt_kernel_code_check_names(struct vt_kernel_code *code, struct vt_module *loaded)
{
    g_autoptr(GHashTable) renamed = find_renamed_lines(code);
    g_autoptr(GHashTable) doubted = g_hash_table_new(NULL, NULL);
    struct vt_symbol *symbols = (void *)loaded->symbols->data;
    unsigned kept = 0;
    GHashTableIter iter;
    void *gva, *lines;

    for (g_hash_table_iter_init(&iter, renamed); g_hash_table_iter_next(&iter, &gva, &lines);)
        for (size_t at = 0; at < VT_PAGE_BYTES; at++)
            if ((uintptr_t)lines >> at / VT_LINE_BYTES & 1)
                g_hash_table_add(doubted,
                                 (void *)vt_module_find_symbol(loaded, (uintptr_t)gva + at));
    for (unsigned i = 0; i < loaded->symbols->len && !code->has_unloaded; i++) {
        trim_trampoline(code, &symbols[i]);
        if (!g_hash_table_contains(doubted, &symbols[i]))
            symbols[kept++] = symbols[i];
    }
    g_array_set_size(loaded->symbols, kept);
}

const char *vt_kernel_code_trouble(const struct vt_kernel_code *code)
{
    if (code->too_often)
        return "the guest patched its kernel too often to follow, so some of its flow is a gap. "
               "Record a shorter window.";
    if (code->has_booted)
        return "the guest's kernel patched its code as it booted, so its flow up to the last patch "
               "is a gap, and so are its modules. Record a longer window to see what follows.";
    if (code->has_changed && !code->log)
        return "the guest's kernel changed its code during the recording, so some of its flow is a "
               "gap. To follow that, run the agent, on Linux 5.9 or later.";
    return NULL;
}
