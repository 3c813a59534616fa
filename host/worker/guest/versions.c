#include "host/worker/guest/versions.h"

#include "host/worker/link.h"
#include "hv/perf/clock.h"

/* 128 MiB. Past that, a page that changes is unknown from then on. */
#define MAX_COPIES 32768

struct version {
    uint8_t *bytes; /* NULL if they are unknown */
    unsigned pass;  /* which first found it */

    /* Where it was last loaded, as the first of the versions up to `loaded_last`. */
    const struct vt_space *loaded_in;
    unsigned loaded_last;
};

struct page {
    uint64_t gva, gpa;
    struct vt_digest digest;
    GArray *versions; /* the first stands for the time before any was read */
};

static void page_free(void *pointer)
{
    struct page *page = pointer;

    for (unsigned i = 0; i < page->versions->len; i++)
        g_free(g_array_index(page->versions, struct version, i).bytes);
    g_array_unref(page->versions);
    g_free(page);
}

void vt_versions_init(struct vt_versions *versions, const struct vt_ram_reader *ram,
                      unsigned max_versions)
{
    *versions = (struct vt_versions){.ram = *ram,
                                     .max_versions = max_versions,
                                     .passes = g_array_new(false, false, sizeof(struct vt_pass)),
                                     .pages = g_hash_table_new_full(NULL, NULL, NULL, page_free),
                                     .followed = g_ptr_array_new()};
}

void vt_versions_finish(struct vt_versions *versions)
{
    g_array_unref(versions->passes);
    g_hash_table_unref(versions->pages);
    g_ptr_array_unref(versions->followed);
}

static struct vt_pass *pass_at(const struct vt_versions *versions, unsigned index)
{
    return &g_array_index(versions->passes, struct vt_pass, index);
}

static struct version *latest(const struct page *page)
{
    return &g_array_index(page->versions, struct version, page->versions->len - 1);
}

/* `bytes` is NULL for the last, after which the page is not followed. */
static void add_version(struct vt_versions *versions, struct page *page, const uint8_t *bytes)
{
    struct version version = {.bytes = g_memdup2(bytes, VT_PAGE_BYTES),
                              .pass = versions->passes->len};

    g_array_append_val(page->versions, version);
    versions->n_copies += bytes != NULL;
    if (bytes)
        vt_digest_page(&page->digest, bytes);
}

void vt_versions_add(struct vt_versions *versions, uint64_t gva, uint64_t gpa)
{
    if (g_hash_table_contains(versions->pages, (void *)gva))
        return;

    struct page *page = g_new(struct page, 1);

    *page = (struct page){gva, gpa, .versions = g_array_new(false, true, sizeof(struct version))};
    g_array_set_size(page->versions, 1);
    g_hash_table_insert(versions->pages, (void *)gva, page);
    g_ptr_array_add(versions->followed, page);
}

/* A page that was freed is filled or used for data, which is not to be kept. */
static bool is_same_code(const uint8_t *before, const uint8_t *now)
{
    size_t n_changed = 0, n_zeros = 0;

    for (size_t i = 0; i < VT_PAGE_BYTES; i++) {
        n_changed += before && before[i] != now[i];
        n_zeros += !now[i];
    }
    return n_changed <= VT_PAGE_BYTES / 2 && n_zeros < VT_PAGE_BYTES;
}

static void take_reading(struct vt_versions *versions, struct page *page, const uint8_t *bytes)
{
    bool is_kept = page->versions->len <= versions->max_versions &&
                   versions->n_copies < MAX_COPIES && is_same_code(latest(page)->bytes, bytes);

    add_version(versions, page, is_kept ? bytes : NULL);
}

void vt_versions_add_read(struct vt_versions *versions, uint64_t gva, uint64_t gpa,
                          const uint8_t *bytes)
{
    if (g_hash_table_contains(versions->pages, (void *)gva))
        return;
    vt_versions_add(versions, gva, gpa);
    take_reading(versions, g_hash_table_lookup(versions->pages, (void *)gva), bytes);
}

void vt_versions_end_pass(struct vt_versions *versions, struct vt_tsc_range reading)
{
    unsigned number = versions->passes->len, kept = 0;
    struct vt_pass pass = {
        reading,
        {number ? pass_at(versions, number - 1)->reading.begin_tsc : 0, reading.end_tsc},
        false};

    for (unsigned i = 0; i < versions->followed->len; i++) {
        struct page *page = versions->followed->pdata[i];

        pass.has_changes |= latest(page)->pass == number;
        if (latest(page)->bytes)
            versions->followed->pdata[kept++] = page;
    }
    g_ptr_array_set_size(versions->followed, kept);
    g_array_append_val(versions->passes, pass);
    versions->n_changing_passes += pass.has_changes;
}

/* Pages that lie in a row are read at once. */
static void read_pages(struct vt_versions *versions, struct page *const *pages, size_t count)
{
    g_autofree uint8_t *bytes = g_malloc(MIN(count, VT_LINK_MAX_PAGES) * VT_PAGE_BYTES);

    for (size_t i = 0, n; i < count; i += n) {
        n = 1;
        while (n < MIN(count - i, VT_LINK_MAX_PAGES) &&
               pages[i + n]->gpa == pages[i]->gpa + n * VT_PAGE_BYTES)
            n++;
        versions->ram.read(pages[i]->gpa, n, bytes);
        for (size_t j = 0; j < n; j++)
            take_reading(versions, pages[i + j], bytes + j * VT_PAGE_BYTES);
    }
}

static void compare_pages(struct vt_versions *versions, struct page *const *pages, size_t count)
{
    g_autofree uint64_t *gpas = g_new(uint64_t, count);
    g_autofree struct vt_digest *digests = g_new(struct vt_digest, count);
    g_autoptr(GPtrArray) changed = g_ptr_array_new();

    for (size_t i = 0; i < count; i++)
        gpas[i] = pages[i]->gpa;
    versions->ram.digest(NULL, gpas, count, digests);
    for (size_t i = 0; i < count; i++)
        if (!latest(pages[i])->bytes ||
            memcmp(&digests[i], &pages[i]->digest, sizeof *digests) != 0)
            g_ptr_array_add(changed, pages[i]);
    read_pages(versions, (struct page **)changed->pdata, changed->len);
}

bool vt_versions_pass(struct vt_versions *versions)
{
    uint64_t begin_tsc = vt_clock_now_tsc();
    const GPtrArray *pages = versions->followed;

    for (unsigned i = 0; i < pages->len; i += VT_LINK_MAX_DIGESTS)
        compare_pages(versions, (struct page **)pages->pdata + i,
                      MIN(pages->len - i, VT_LINK_MAX_DIGESTS));
    vt_versions_end_pass(versions, (struct vt_tsc_range){begin_tsc, vt_clock_now_tsc()});
    return pass_at(versions, versions->passes->len - 1)->has_changes;
}

void vt_versions_close(struct vt_versions *versions)
{
    for (unsigned i = 0; i < versions->followed->len; i++)
        add_version(versions, versions->followed->pdata[i], NULL);
    vt_versions_end_pass(versions, (struct vt_tsc_range){UINT64_MAX, UINT64_MAX});
}

void vt_versions_list_times(const struct vt_versions *versions, GArray *times)
{
    for (unsigned i = 0; i < versions->passes->len; i++) {
        const struct vt_pass *pass = pass_at(versions, i);

        if (pass->has_changes)
            g_array_append_val(times, pass->changing.begin_tsc);
        if (pass->has_changes && pass->changing.end_tsc != UINT64_MAX)
            g_array_append_val(times, pass->changing.end_tsc);
    }
}

static void add_common_bytes(struct vt_space *space, uint64_t gva, const struct version *first,
                             const struct version *last)
{
    uint8_t same[VT_PAGE_BYTES];

    memset(same, true, sizeof same);
    for (const struct version *it = first + 1; it <= last; it++)
        for (size_t at = 0; at < VT_PAGE_BYTES; at++)
            same[at] &= it->bytes[at] == first->bytes[at];
    for (size_t at = 0, size; at < VT_PAGE_BYTES; at += MAX(size, 1)) {
        size = strnlen((const char *)same + at, VT_PAGE_BYTES - at);
        vt_space_add_code(space, gva + at, first->bytes + at, size);
    }
}

void vt_versions_load(struct vt_versions *versions, struct vt_space *space, uint64_t gva)
{
    const struct page *page = g_hash_table_lookup(versions->pages, (void *)gva);

    if (!page)
        return;

    struct version *all = (void *)page->versions->data;
    unsigned first = 0, last = page->versions->len - 1;

    while (first < last &&
           pass_at(versions, all[first + 1].pass)->changing.end_tsc <= space->begin_tsc)
        first++;
    while (last > first && pass_at(versions, all[last].pass)->changing.begin_tsc > space->begin_tsc)
        last--;
    /* Only the first and the last of a page's versions can be unknown. */
    if (!all[first].bytes || !all[last].bytes)
        return;
    if (all[first].loaded_in && all[first].loaded_last == last) {
        g_hash_table_remove(space->pages, (void *)gva);
        vt_space_share_page(space, gva, all[first].loaded_in, gva);
        return;
    }
    add_common_bytes(space, gva, &all[first], &all[last]);
    all[first].loaded_in = vt_space_page(space, gva) ? space : NULL;
    all[first].loaded_last = last;
}
