#include "host/worker/guest/boot.h"

#include "decoder/image/kallsyms.h"
#include "decoder/image/kernel-layout.h"
#include "host/worker/link.h"
#include "hv/perf/clock.h"

/* Of the kernel's image. Its code and its symbols come before most of its data. */
#define MAX_IMAGE_PAGES 20480u
#define MAX_KERNEL_VERSIONS 64

/* Before the kernel, a survey shows one address, and the code lies around it among its data. */
#define NEAR_PAGES 32
#define MAX_EARLY_PAGES 4096
#define MAX_EARLY_VERSIONS 8
#define MAX_EARLY_ROOTS 16

/* Each makes two spaces. Past these, the next pass comes after the window. */
#define MAX_CHANGING_PASSES 1024
#define MAX_BLIND_RANGES 1024

#define MIN_PAUSE_US 5000
#define MAX_PAUSE_US 250000

/* The flow's time lags by up to one MTC period on each vCPU. */
#define MARGIN_PERIODS 2

enum stage {
    BEFORE_KERNEL,
    IN_KERNEL,
    ENDED,
};

struct vt_boot {
    struct vt_modules *modules;
    struct vt_tables *tables;
    uint64_t margin_ticks;

    enum stage stage;
    struct vt_versions early, kernel;
    GHashTable *early_roots;
    uint64_t kernel_tsc;   /* it was running by then */
    uint64_t text_end_gva; /* pages from here on may hold data too */
    int64_t pause_us, due_us;

    GArray *blind; /* struct vt_tsc_range, in order, in which none of the kernel's code is known */
};

bool vt_boot_may_come(struct vt_modules *modules)
{
    uint64_t first_gva = vt_tables_find_kernel(modules->tables);

    return !modules->kernel->symbols->len &&
           (!first_gva || vt_tables_is_kernel_code_writable(modules->tables, first_gva));
}

struct vt_boot *vt_boot_new(struct vt_modules *modules, const struct vt_ram_reader *ram,
                            uint64_t mtc_ticks)
{
    struct vt_boot *boot = g_new(struct vt_boot, 1);

    *boot = (struct vt_boot){.modules = modules,
                             .tables = modules->tables,
                             .margin_ticks = MARGIN_PERIODS * mtc_ticks,
                             .early_roots = g_hash_table_new(NULL, NULL),
                             .kernel_tsc = UINT64_MAX,
                             .blind = g_array_new(false, false, sizeof(struct vt_tsc_range))};
    vt_versions_init(&boot->early, ram, MAX_EARLY_VERSIONS);
    vt_versions_init(&boot->kernel, ram, MAX_KERNEL_VERSIONS);
    return boot;
}

void vt_boot_free(struct vt_boot *boot)
{
    vt_versions_finish(&boot->early);
    vt_versions_finish(&boot->kernel);
    g_hash_table_unref(boot->early_roots);
    g_array_unref(boot->blind);
    g_free(boot);
}

/* Until mark_readonly(), all of the image is executable, its tables of symbols too. It lies in a
 * row. */
static size_t count_image_pages(struct vt_tables *tables, uint64_t first_gva, uint64_t *first_gpa)
{
    size_t count = vt_tables_find_kernel_page(tables, first_gva, true, first_gpa);
    uint64_t gpa;

    while (count && count < MAX_IMAGE_PAGES &&
           vt_tables_find_kernel_page(tables, first_gva + count * VT_PAGE_BYTES, true, &gpa) &&
           gpa == *first_gpa + count * VT_PAGE_BYTES)
        count++;
    return count;
}

/* Where the first row of functions ends. Init code comes later, and shares pages with data.
 */
static uint64_t find_text_end(const struct vt_module *kernel)
{
    uint64_t end_gva = 0;

    for (unsigned i = 0; i < kernel->symbols->len; i++) {
        const struct vt_symbol *symbol = &g_array_index(kernel->symbols, struct vt_symbol, i);

        if (end_gva && symbol->address > end_gva)
            break;
        end_gva = MAX(end_gva, symbol->address + symbol->size_bytes);
    }
    return vt_page_floor(end_gva);
}

/* Returns false if it has booted already, or has no symbols that say where its code is. */
static bool read_kernel(struct vt_boot *boot, uint64_t first_gva)
{
    struct vt_module *kernel = boot->modules->kernel;
    uint64_t first_gpa = 0, begin_tsc = vt_clock_now_tsc();
    size_t n_pages = count_image_pages(boot->tables, first_gva, &first_gpa);
    size_t size_bytes = n_pages * VT_PAGE_BYTES;
    g_autofree uint8_t *image = g_malloc(size_bytes);

    for (size_t i = 0; i < n_pages; i += VT_LINK_MAX_PAGES)
        boot->kernel.ram.read(first_gpa + i * VT_PAGE_BYTES, MIN(n_pages - i, VT_LINK_MAX_PAGES),
                              image + i * VT_PAGE_BYTES);

    struct vt_tsc_range reading = {begin_tsc, vt_clock_now_tsc()};

    /* Init code may have been freed meanwhile. It ceases to be executable first. */
    vt_tables_refresh(boot->tables);

    size_t n_left = count_image_pages(boot->tables, first_gva, &(uint64_t){0});

    if (!n_pages || !vt_kallsyms_read(image, size_bytes, first_gva, kernel))
        return false;
    size_bytes = MIN(n_pages, n_left) * VT_PAGE_BYTES;
    vt_modules_take_kernel(boot->modules, vt_kernel_end(first_gva));
    boot->text_end_gva = find_text_end(kernel);
    for (unsigned i = 0; i < kernel->symbols->len; i++) {
        const struct vt_symbol *symbol = &g_array_index(kernel->symbols, struct vt_symbol, i);
        uint64_t offset = symbol->address - first_gva;

        for (uint64_t at = vt_page_floor(offset);
             at < size_bytes && at < offset + symbol->size_bytes; at += VT_PAGE_BYTES)
            vt_versions_add_read(&boot->kernel, first_gva + at, first_gpa + at, image + at);
    }
    vt_versions_end_pass(&boot->kernel, reading);
    return true;
}

static void end_stage(struct vt_boot *boot)
{
    struct vt_versions *versions = boot->stage == BEFORE_KERNEL ? &boot->early : &boot->kernel;

    if (boot->stage == ENDED)
        return;
    vt_versions_pass(versions);
    vt_versions_close(versions);
    boot->stage = ENDED;
}

static bool maps_identically(const struct vt_boot *boot, const uint64_t *root, uint64_t gva)
{
    struct vt_paging paging = boot->tables->paging;
    uint64_t gpa;

    for (paging.levels = 4; root && paging.levels <= 5; paging.levels++)
        if (vt_paging_translate(&paging, root, gva, true, &gpa) && gpa == gva)
            return true;
    return false;
}

static void look_for_kernel(struct vt_boot *boot, uint64_t root)
{
    /* The levels are guessed anew, since only a root that maps the kernel shows them. */
    boot->tables->paging.levels = 0;
    vt_tables_read_root(boot->tables, root);

    uint64_t first_gva = vt_tables_find_kernel(boot->tables);

    if (!first_gva)
        return;
    boot->kernel_tsc = vt_clock_now_tsc();
    end_stage(boot);
    if (read_kernel(boot, first_gva))
        boot->stage = IN_KERNEL;
    boot->pause_us = boot->due_us = 0;
}

/* No process can run its own page tables. */
bool vt_boot_see_root(struct vt_boot *boot, uint64_t root)
{
    const uint64_t *table = boot->tables->paging.read(boot->tables, vt_page_floor(root));
    bool is_early = maps_identically(boot, table, vt_page_floor(root));

    if (table && boot->stage == BEFORE_KERNEL)
        look_for_kernel(boot, root);
    return is_early;
}

void vt_boot_see_survey(struct vt_boot *boot, const struct vt_survey *survey)
{
    uint64_t gva = vt_page_floor(survey->left_user_gva), root = survey->left_user_root;
    uint64_t near_bytes = (uint64_t)NEAR_PAGES * VT_PAGE_BYTES;
    unsigned n_known = g_hash_table_size(boot->early.pages);

    if (boot->stage != BEFORE_KERNEL || !gva || !root || n_known >= MAX_EARLY_PAGES ||
        g_hash_table_size(boot->early_roots) == MAX_EARLY_ROOTS)
        return;
    vt_tables_refresh(boot->tables);

    const uint64_t *table = boot->tables->paging.read(boot->tables, root);

    if (!maps_identically(boot, table, gva))
        return;
    g_hash_table_add(boot->early_roots, (void *)root);
    for (uint64_t at = MAX(gva, near_bytes) - near_bytes; at <= gva + near_bytes;
         at += VT_PAGE_BYTES)
        if (maps_identically(boot, table, at))
            vt_versions_add(&boot->early, at, at);
    if (g_hash_table_size(boot->early.pages) > n_known)
        boot->due_us = 0;
}

/* Passes follow each other closely while code changes, and take at most half of the time. */
int64_t vt_boot_keep_up(struct vt_boot *boot)
{
    struct vt_versions *versions = boot->stage == BEFORE_KERNEL ? &boot->early : &boot->kernel;
    int64_t began_us = g_get_monotonic_time();

    if (boot->stage == ENDED || !versions->followed->len ||
        versions->n_changing_passes >= MAX_CHANGING_PASSES)
        return INT64_MAX;
    if (began_us < boot->due_us)
        return boot->due_us - began_us;

    bool has_changed = vt_versions_pass(versions);
    int64_t ended_us = g_get_monotonic_time();

    boot->pause_us = CLAMP(has_changed ? 0 : boot->pause_us / 4 * 5, MIN_PAUSE_US, MAX_PAUSE_US);
    boot->due_us = ended_us + MAX(boot->pause_us, ended_us - began_us);
    return boot->due_us - ended_us;
}

void vt_boot_end_window(struct vt_boot *boot)
{
    end_stage(boot);
}

bool vt_boot_has_visit(const struct vt_boot *boot, const struct vt_visit *visit)
{
    return visit->last_tsc < boot->kernel_tsc &&
           g_hash_table_contains(boot->early_roots, (void *)visit->root);
}

static struct vt_tsc_range widened(const struct vt_boot *boot, struct vt_tsc_range range)
{
    uint64_t margin = boot->margin_ticks;

    return (struct vt_tsc_range){MAX(range.begin_tsc, margin) - margin,
                                 MIN(range.end_tsc, UINT64_MAX - margin) + margin};
}

/* The index of the first time that is not before `tsc`. */
static unsigned first_from(const GArray *times, uint64_t tsc)
{
    unsigned low = 0;

    for (unsigned high = times->len; low < high;) {
        unsigned middle = (low + high) / 2;

        if (g_array_index(times, uint64_t, middle) < tsc)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* All patches go through these, so the trace shows when one can have been made. */
static bool shows_each_patch(const struct vt_module *kernel)
{
    unsigned found = 0;

    for (unsigned i = 0; i < kernel->symbols->len; i++) {
        const char *name = g_array_index(kernel->symbols, struct vt_symbol, i).name;

        found |= g_str_equal(name, "text_poke_early") | g_str_equal(name, "__text_poke") << 1;
    }
    return found == 3;
}

/* What a pass found was changed between the first and the last patch since the pass before. With no
 * patch, it was changed in another way. The first pass is right from the last patch before it. */
static void date_changes(struct vt_boot *boot, const struct vt_kernel_events *events,
                         uint64_t heard_tsc)
{
    g_autoptr(GArray) patches = vt_kernel_events_times(events, VT_WATCHED_REWRITE);
    const uint64_t *times = (const void *)patches->data;

    for (unsigned i = 0; i + 1 < boot->kernel.passes->len; i++) {
        struct vt_tsc_range *range =
            &g_array_index(boot->kernel.passes, struct vt_pass, i).changing;
        struct vt_tsc_range searched = widened(boot, *range);
        unsigned first = first_from(patches, searched.begin_tsc);
        unsigned end = first_from(patches, searched.end_tsc);

        if (searched.end_tsc > heard_tsc ||
            !vt_kernel_events_cover(events, searched.begin_tsc, searched.end_tsc))
            continue;
        if (first < end)
            *range = (struct vt_tsc_range){i ? times[first] : 0, times[end - 1]};
        else if (!i)
            range->end_tsc = 0;
    }
}

/* Also of ranges, by their beginnings. */
static int compare_times(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;

    return *a < *b ? -1 : *a > *b;
}

/* The times at which functions of that kind ran, or may have at the edge of a loss. */
static GArray *possible_times(const struct vt_kernel_events *events, enum vt_watched_kind kind,
                              const GArray *losses)
{
    GArray *times = vt_kernel_events_times(events, kind);

    g_array_append_vals(times, losses->data, losses->len);
    g_array_sort(times, compare_times);
    return times;
}

/* A patch that is undone before a pass has seen it leaves no difference. So nothing is known from
 * one to what may undo it, unless a whole pass lies between them. */
static void add_blind_ranges(struct vt_boot *boot, const struct vt_kernel_events *events,
                             const GArray *losses, enum vt_watched_kind doing,
                             enum vt_watched_kind undoing)
{
    g_autoptr(GArray) done = possible_times(events, doing, losses);
    g_autoptr(GArray) undone = possible_times(events, undoing, losses);
    const struct vt_pass *pass = (const void *)boot->kernel.passes->data;
    uint64_t since_tsc = 0;

    for (unsigned i = 0; i < undone->len; i++) {
        uint64_t tsc = g_array_index(undone, uint64_t, i);

        /* The one that closes them ends after all. */
        for (; pass->reading.end_tsc < tsc; pass++)
            since_tsc = widened(boot, pass->reading).begin_tsc;

        unsigned first = first_from(done, since_tsc);

        if (first == done->len || g_array_index(done, uint64_t, first) > tsc + boot->margin_ticks)
            continue;

        struct vt_tsc_range range =
            widened(boot, (struct vt_tsc_range){g_array_index(done, uint64_t, first), tsc});

        g_array_append_val(boot->blind, range);
    }
}

/* The next kernel can have the same addresses in other frames. */
static void add_blind_end(struct vt_boot *boot, const struct vt_kernel_events *events)
{
    g_autoptr(GArray) times = vt_kernel_events_times(events, VT_WATCHED_HAND_OVER);

    if (times->len)
        g_array_append_vals(
            boot->blind, &(struct vt_tsc_range){g_array_index(times, uint64_t, 0), INT64_MAX}, 1);
}

static void find_blind_ranges(struct vt_boot *boot, const struct vt_kernel_events *events,
                              uint64_t heard_tsc, uint64_t lost_tsc)
{
    g_autoptr(GArray) losses = vt_kernel_events_losses(events);
    unsigned kept = 0;

    /* No chunk shows a loss at the end of a vCPU's trace. */
    if (lost_tsc > heard_tsc)
        g_array_append_vals(
            losses, (uint64_t[]){heard_tsc, MIN(lost_tsc, INT64_MAX - boot->margin_ticks)}, 2);
    for (unsigned i = 0; i < losses->len; i += 2) {
        const uint64_t *loss = &g_array_index(losses, uint64_t, i);
        struct vt_tsc_range range = widened(boot, (struct vt_tsc_range){loss[0], loss[1]});

        g_array_append_val(boot->blind, range);
    }
    add_blind_ranges(boot, events, losses, VT_WATCHED_ENABLE, VT_WATCHED_DISABLE);
    add_blind_ranges(boot, events, losses, VT_WATCHED_DISABLE, VT_WATCHED_ENABLE);
    add_blind_ranges(boot, events, losses, VT_WATCHED_REDIRECT, VT_WATCHED_REDIRECT);
    add_blind_end(boot, events);
    g_array_sort(boot->blind, compare_times);

    struct vt_tsc_range *all = (void *)boot->blind->data;

    for (unsigned i = 0; i < boot->blind->len; i++) {
        if (kept && (all[i].begin_tsc <= all[kept - 1].end_tsc || kept == MAX_BLIND_RANGES))
            all[kept - 1].end_tsc = MAX(all[kept - 1].end_tsc, all[i].end_tsc);
        else
            all[kept++] = all[i];
    }
    g_array_set_size(boot->blind, kept);
}

/* The times, in order, at which a space begins. */
static GArray *list_times(const struct vt_boot *boot, struct vt_versions *versions,
                          const GArray *blind)
{
    GArray *times = g_array_new(false, true, sizeof(uint64_t));

    for (unsigned i = 0; i < versions->passes->len; i++) {
        struct vt_pass *pass = &g_array_index(versions->passes, struct vt_pass, i);

        pass->changing = widened(boot, pass->changing);
    }
    g_array_set_size(times, 1);
    vt_versions_list_times(versions, times);
    if (blind)
        g_array_append_vals(times, blind->data, 2 * blind->len);
    g_array_sort(times, compare_times);
    return times;
}

static void add_spaces(struct vt_boot *boot, uint64_t root, const GArray *times)
{
    const uint64_t *all = (const void *)times->data;

    for (unsigned i = 0; i < times->len; i++) {
        if (i && all[i] == all[i - 1])
            continue;

        struct vt_space *space = vt_image_add_space(boot->modules->image, root, all[i]);

        space->has_code = true;
        space->source = boot;
        /* Only with a pid does the flow move on without a PIP. Linux boots as 0. */
        if (root != VT_PATCHES_ROOT)
            space->pid = 0;
    }
}

bool vt_boot_settle(struct vt_boot *boot, const struct vt_kernel_events *events, uint64_t heard_tsc,
                    uint64_t lost_tsc)
{
    g_autoptr(GArray) early_times = list_times(boot, &boot->early, NULL);
    GHashTableIter iter;
    void *root;

    /* Without timing packets, the flow cannot tell when it is. */
    if (!boot->margin_ticks)
        return false;
    for (g_hash_table_iter_init(&iter, boot->early_roots);
         g_hash_table_iter_next(&iter, &root, NULL);)
        add_spaces(boot, (uintptr_t)root, early_times);
    if (!boot->kernel.passes->len || !vt_kernel_events_are_known(events))
        return false;
    if (shows_each_patch(boot->modules->kernel))
        date_changes(boot, events, heard_tsc);
    find_blind_ranges(boot, events, heard_tsc, lost_tsc);
    boot->modules->image->kernel_end_gva = boot->text_end_gva;

    g_autoptr(GArray) times = list_times(boot, &boot->kernel, boot->blind);

    add_spaces(boot, VT_PATCHES_ROOT, times);
    return true;
}

static bool is_blind(const struct vt_boot *boot, uint64_t tsc)
{
    for (unsigned i = 0; i < boot->blind->len; i++) {
        const struct vt_tsc_range *range = &g_array_index(boot->blind, struct vt_tsc_range, i);

        if (range->begin_tsc <= tsc && tsc < range->end_tsc)
            return true;
    }
    return false;
}

void vt_boot_load(struct vt_boot *boot, struct vt_space *space, uint64_t gva)
{
    if (space->root != VT_PATCHES_ROOT)
        vt_versions_load(&boot->early, space, gva);
    else if (!is_blind(boot, space->begin_tsc))
        vt_versions_load(&boot->kernel, space, gva);
}
