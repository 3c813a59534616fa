#include "host/worker/guest/copies.h"

#include "host/worker/guest/headers.h"
#include "host/worker/link.h"
#include "hv/perf/clock.h"

/* Of one look: tables read and pages visited, and the search for headers. */
#define WALK_BUDGET 16384
#define HEADER_STEPS (1 << 20)

/* Of the window. One look adds at most a quarter of the pages, so others still find room. */
#define MAX_ROOTS 65536
#define MAX_LOOKS (1u << 20)
#define MAX_ENTRIES (1u << 20)
#define MAX_PAGES 32768
#define MAX_PAGES_OF_A_LOOK (MAX_PAGES / 4)

/* What ran after the last look is lost. So the pause is a small part of the time for which the
 * pages have stayed the same, but at least as long as a look takes. */
#define MIN_PAUSE_US 10000
#define MAX_PAUSE_US 1000000
#define PAUSES_PER_STEADY_TIME 16

/* A root is settled once so many looks in a row have found the same code. Looks at settled roots
 * have time of their own, so that they cannot keep a new process waiting. */
#define SETTLING_LOOKS 3

/* The looks of each kind take one part in so many of the time, and can be that far ahead of it. */
#define TIME_PARTS_IF_NEW 3
#define TIME_PARTS_IF_SETTLED 8
#define MAX_AHEAD_US (INT64_C(4) * G_USEC_PER_SEC)

/* A root that has been reported may go on running for this long before it is reported again. */
#define UNREPORTED_US 50000

struct stored_page {
    struct vt_digest digest;
    uint8_t bytes[VT_PAGE_BYTES];
};

struct entry {
    struct vt_copy copy;
    unsigned before; /* 1 + the index of the entry before it at that address */
};

struct vt_copied_root {
    uint64_t root;
    GArray *looks, *entries;
    GHashTable *latest; /* by gva, 1 + the index of its entry */
    unsigned n_pages;   /* at the last look */
    unsigned n_same_looks;
    int64_t seen_us, changed_us, due_us;
    bool is_waiting;
};

struct vt_copies {
    struct vt_tables *tables;
    vt_digest_fn *digest;
    vt_read_pages_fn *read;
    bool wants_headers;
    GHashTable *roots;
    GPtrArray *waiting; /* those that may have run since their last look */
    GHashTable *pages;  /* struct stored_page, by its digest */
    size_t n_looks, n_entries;
    /* When the looks so far will have had only their part of the time: at new roots, and at
     * settled ones. */
    int64_t paid_us[2];
};

/* A page of code or a header, in the look that is being taken. */
struct found_page {
    uint64_t gva, gpa, header_gva;
    bool is_header, is_written, is_writable;
    const uint8_t *bytes;
    bool is_read;
};

struct walk {
    struct vt_copies *copies;
    const struct vt_copied_root *root;
    const uint64_t *table;
    GArray *pages; /* struct found_page, each header before its code */
    uint64_t next_gva, header_gva;
    int64_t header_steps;
};

static guint hash_digest(const void *pointer)
{
    const struct vt_digest *digest = pointer;
    guint hash = 0;

    for (size_t i = 0; i < VT_PAGE_LINES; i++)
        hash = hash * 31 + digest->lines[i];
    return hash;
}

static gboolean is_same_digest(const void *left, const void *right)
{
    return !memcmp(left, right, sizeof(struct vt_digest));
}

static void root_free(void *pointer)
{
    struct vt_copied_root *root = pointer;

    g_array_unref(root->looks);
    g_array_unref(root->entries);
    g_hash_table_unref(root->latest);
    g_free(root);
}

struct vt_copies *vt_copies_new(struct vt_tables *tables, vt_digest_fn *digest,
                                vt_read_pages_fn *read, bool wants_headers)
{
    struct vt_copies *copies = g_new(struct vt_copies, 1);

    *copies = (struct vt_copies){
        .tables = tables,
        .digest = digest,
        .read = read,
        .wants_headers = wants_headers,
        .roots = g_hash_table_new_full(NULL, NULL, NULL, root_free),
        .waiting = g_ptr_array_new(),
        .pages = g_hash_table_new_full(hash_digest, is_same_digest, g_free, NULL)};
    return copies;
}

void vt_copies_free(struct vt_copies *copies)
{
    g_ptr_array_unref(copies->waiting);
    g_hash_table_unref(copies->roots);
    g_hash_table_unref(copies->pages);
    g_free(copies);
}

void vt_copies_see_root(struct vt_copies *copies, uint64_t cr3)
{
    struct vt_copied_root *root = g_hash_table_lookup(copies->roots, (void *)cr3);

    if (!root && g_hash_table_size(copies->roots) == MAX_ROOTS)
        return;
    if (!root) {
        root = g_new(struct vt_copied_root, 1);
        *root = (struct vt_copied_root){.root = cr3,
                                        .looks = g_array_new(false, false, sizeof(struct vt_look)),
                                        .entries = g_array_new(false, false, sizeof(struct entry)),
                                        .latest = g_hash_table_new(NULL, NULL)};
        g_hash_table_insert(copies->roots, (void *)cr3, root);
    }
    root->seen_us = g_get_monotonic_time();
    if (!root->is_waiting)
        g_ptr_array_add(copies->waiting, root);
    root->is_waiting = true;
}

static struct entry *entry_at(const struct vt_copied_root *root, unsigned number)
{
    return number ? &g_array_index(root->entries, struct entry, number - 1) : NULL;
}

static unsigned latest_number(const struct vt_copied_root *root, uint64_t gva)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(root->latest, (void *)gva));
}

/* NULL unless the last look had the page. */
static struct vt_copy *current_copy(const struct vt_copied_root *root, uint64_t gva)
{
    struct entry *entry = entry_at(root, latest_number(root, gva));

    return entry && entry->copy.last_look + 1 == root->looks->len ? &entry->copy : NULL;
}

static bool is_settled(const struct vt_copied_root *root)
{
    return root->n_same_looks >= SETTLING_LOOKS;
}

/* With none between a page and the code before it, both are of one file. A young process may have
 * yet to touch its header. */
static void find_header(struct walk *walk, uint64_t gva)
{
    struct vt_tables *tables = walk->copies->tables;
    const struct vt_copy *current = current_copy(walk->root, gva);
    struct found_page header = {.is_header = true};

    if (current && current->header && current->header_gva >= walk->next_gva)
        header.gva = current->header_gva;
    else if (!current || !is_settled(walk->root))
        header.gva = vt_headers_seek(tables, walk->table, walk->next_gva, gva, &walk->header_steps);
    if (!header.gva || header.gva == walk->header_gva ||
        !vt_paging_translate(&tables->paging, walk->table, header.gva, false, &header.gpa))
        return;
    walk->header_gva = header.gva;
    g_array_append_val(walk->pages, header);
}

static bool add_page(void *context, uint64_t gva, uint64_t gpa)
{
    struct walk *walk = context;
    const struct vt_paging *paging = &walk->copies->tables->paging;
    struct found_page page = {.gva = gva,
                              .gpa = gpa,
                              .is_written = vt_paging_is_written(paging, walk->table, gva),
                              .is_writable = vt_paging_is_writable(paging, walk->table, gva)};

    if (walk->copies->wants_headers && !page.is_written) {
        find_header(walk, gva);
        page.header_gva = walk->header_gva;
    }
    walk->next_gva = gva + VT_PAGE_BYTES;
    g_array_append_val(walk->pages, page);
    return true;
}

static void store_pages(struct vt_copies *copies, const uint64_t *gpas, unsigned count)
{
    g_autofree uint8_t *bytes = g_malloc((size_t)count * VT_PAGE_BYTES);

    copies->read(gpas, count, bytes);
    for (size_t i = 0; i < count; i++) {
        g_autofree struct stored_page *page = g_new(struct stored_page, 1);

        memcpy(page->bytes, bytes + i * VT_PAGE_BYTES, VT_PAGE_BYTES);
        vt_digest_page(&page->digest, page->bytes);
        if (!g_hash_table_contains(copies->pages, page))
            g_hash_table_add(copies->pages, g_steal_pointer(&page));
    }
}

/* A page that changes between its digest and its copy gets no bytes. */
static void read_batch(struct vt_copies *copies, struct found_page *pages, unsigned count,
                       unsigned most_stored)
{
    g_autofree struct vt_digest *digests = g_new(struct vt_digest, count);
    uint64_t gpas[VT_LINK_MAX_PAGES] = {0};
    unsigned n_new = 0;

    for (unsigned i = 0; i < count; i++)
        gpas[i] = pages[i].gpa;
    copies->digest(copies->tables->context, gpas, count, digests);
    for (unsigned i = 0; i < count; i++) {
        pages[i].is_read = digests[i].lines[0];
        if (pages[i].is_read && !g_hash_table_contains(copies->pages, &digests[i]) &&
            g_hash_table_size(copies->pages) + n_new < most_stored)
            gpas[n_new++] = pages[i].gpa;
    }
    if (n_new)
        store_pages(copies, gpas, n_new);
    for (unsigned i = 0; i < count; i++) {
        const struct stored_page *stored = g_hash_table_lookup(copies->pages, &digests[i]);

        pages[i].bytes = stored ? stored->bytes : NULL;
    }
}

/* A frame that is known may have been freed and used again, so each look digests all. */
static void read_pages(struct vt_copies *copies, GArray *pages)
{
    unsigned most_stored = MIN(g_hash_table_size(copies->pages) + MAX_PAGES_OF_A_LOOK, MAX_PAGES);

    for (unsigned done = 0; done < pages->len; done += VT_LINK_MAX_PAGES)
        read_batch(copies, &g_array_index(pages, struct found_page, done),
                   MIN(pages->len - done, VT_LINK_MAX_PAGES), most_stored);
}

/* A frame that was unmapped while it was being read may have held anything. */
static void confirm_pages(struct vt_tables *tables, uint64_t root, GArray *pages)
{
    vt_tables_refresh(tables);

    const uint64_t *table = tables->paging.read(tables, root);

    for (unsigned i = 0; i < pages->len; i++) {
        struct found_page *page = &g_array_index(pages, struct found_page, i);
        uint64_t gpa;

        page->is_read &=
            vt_paging_translate(&tables->paging, table, page->gva, !page->is_header, &gpa) &&
            gpa == page->gpa &&
            (page->is_header ||
             page->is_written == vt_paging_is_written(&tables->paging, table, page->gva));
    }
}

static bool is_same_copy(const struct vt_copy *a, const struct vt_copy *b)
{
    return a->bytes == b->bytes && a->header == b->header && a->header_gva == b->header_gva &&
           a->is_written == b->is_written && a->is_writable == b->is_writable;
}

/* Returns whether the last look had found the same. */
static bool note_copy(struct vt_copied_root *root, uint64_t gva, const struct vt_copy *copy)
{
    struct vt_copy *current = current_copy(root, gva);
    struct entry entry = {*copy, latest_number(root, gva)};

    if (current && is_same_copy(current, copy)) {
        current->last_look = copy->last_look;
        return true;
    }
    g_array_append_val(root->entries, entry);
    g_hash_table_insert(root->latest, (void *)gva, GUINT_TO_POINTER(root->entries->len));
    return false;
}

static void note_pages(struct vt_copied_root *root, const GArray *pages, struct vt_look *look)
{
    const uint8_t *header = NULL;
    unsigned n_pages = 0, n_same = 0;

    for (unsigned i = 0; i < pages->len; i++) {
        const struct found_page *page = &g_array_index(pages, struct found_page, i);

        if (page->is_header)
            header = page->is_read ? page->bytes : NULL;
        if (page->is_header || !page->is_read)
            continue;

        bool is_same =
            note_copy(root, page->gva,
                      &(struct vt_copy){page->bytes, page->header_gva ? header : NULL,
                                        page->header_gva, root->looks->len, root->looks->len,
                                        page->is_written, page->is_writable});

        n_pages++;
        n_same += is_same;
        look->has_written |= page->is_written;
        look->has_new_written |= page->is_written && !is_same;
    }
    look->has_new = n_same < n_pages;
    look->has_lost = n_same < root->n_pages;
    root->n_pages = n_pages;
}

/* Returns whether anything has changed. */
static bool take_look(struct vt_copies *copies, struct vt_copied_root *root)
{
    struct vt_tables *tables = copies->tables;
    g_autoptr(GArray) pages = g_array_new(false, false, sizeof(struct found_page));
    struct vt_look look = {.begin_tsc = vt_clock_now_tsc()};
    uint64_t budget = WALK_BUDGET;
    unsigned n_entries = root->entries->len;

    vt_tables_refresh(tables);

    struct walk walk = {copies, root, tables->paging.read(tables, root->root), pages,
                        .header_steps = HEADER_STEPS};

    if (walk.table && tables->paging.levels && vt_tables_is_root(tables, walk.table))
        vt_paging_visit_code(&tables->paging, walk.table, 0,
                             vt_paging_last_user_gva(&tables->paging), &budget, add_page, &walk);
    if (pages->len) {
        read_pages(copies, pages);
        confirm_pages(tables, root->root, pages);
    }
    look.end_tsc = vt_clock_now_tsc();
    note_pages(root, pages, &look);
    g_array_append_val(root->looks, look);
    copies->n_looks++;
    copies->n_entries += root->entries->len - n_entries;
    return look.has_new || look.has_lost;
}

static int64_t due_us_of(const struct vt_copies *copies, unsigned index)
{
    const struct vt_copied_root *root = copies->waiting->pdata[index];

    return MAX(root->due_us, copies->paid_us[is_settled(root)] - MAX_AHEAD_US);
}

/* Of those that are due, the one that has waited longest. */
static unsigned find_next(const struct vt_copies *copies, int64_t now_us)
{
    struct vt_copied_root *const *all = (void *)copies->waiting->pdata;
    unsigned next = 0;

    for (unsigned i = 1; i < copies->waiting->len; i++) {
        int64_t its_us = MAX(due_us_of(copies, i), now_us);
        int64_t next_us = MAX(due_us_of(copies, next), now_us);

        if (its_us < next_us || (its_us == next_us && all[i]->due_us < all[next]->due_us))
            next = i;
    }
    return next;
}

static void look_and_plan(struct vt_copies *copies, struct vt_copied_root *root, int64_t began_us)
{
    int64_t *paid_us = &copies->paid_us[is_settled(root)];
    int64_t parts = is_settled(root) ? TIME_PARTS_IF_SETTLED : TIME_PARTS_IF_NEW;

    /* A root with no code is about to get a new process, or is the kernel's own. */
    if (take_look(copies, root) || !root->n_pages) {
        root->changed_us = began_us;
        root->n_same_looks = 0;
    } else {
        root->n_same_looks++;
    }

    int64_t ended_us = g_get_monotonic_time(), took_us = ended_us - began_us;
    int64_t pause_us = (began_us - root->changed_us) / PAUSES_PER_STEADY_TIME;

    pause_us = CLAMP(pause_us, MIN_PAUSE_US, MAX_PAUSE_US);
    root->due_us = ended_us + MAX(pause_us, took_us);
    *paid_us = MAX(*paid_us, began_us) + parts * took_us;
}

int64_t vt_copies_keep_up(struct vt_copies *copies)
{
    if (!copies->waiting->len || copies->n_looks >= MAX_LOOKS || copies->n_entries >= MAX_ENTRIES)
        return INT64_MAX;

    int64_t now_us = g_get_monotonic_time();
    unsigned index = find_next(copies, now_us);
    struct vt_copied_root *root = copies->waiting->pdata[index];

    if (now_us < due_us_of(copies, index))
        return due_us_of(copies, index) - now_us;
    look_and_plan(copies, root, now_us);
    root->is_waiting = now_us < root->seen_us + UNREPORTED_US;
    if (!root->is_waiting)
        g_ptr_array_remove_index_fast(copies->waiting, index);
    return 0;
}

/* How many looks had begun, or ended, before a time. */
static unsigned count_before(const GArray *looks, uint64_t tsc, bool has_ended)
{
    unsigned low = 0;

    for (unsigned high = looks->len; low < high;) {
        unsigned middle = (low + high) / 2;
        const struct vt_look *look = &g_array_index(looks, struct vt_look, middle);

        if ((has_ended ? look->end_tsc : look->begin_tsc) < tsc)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct vt_looks vt_copies_looks(const struct vt_copies *copies, uint64_t cr3, uint64_t since_tsc,
                                uint64_t until_tsc)
{
    const struct vt_copied_root *root =
        copies ? g_hash_table_lookup(copies->roots, (void *)cr3) : NULL;

    if (!root)
        return (struct vt_looks){0};

    unsigned first = count_before(root->looks, since_tsc, false);
    unsigned end = count_before(root->looks, until_tsc, true);

    return (struct vt_looks){root, (const void *)root->looks->data, first, MAX(first, end)};
}

static int compare_copies(const void *left, const void *right)
{
    const struct vt_copy *a = left, *b = right;

    return (a->first_look > b->first_look) - (a->first_look < b->first_look);
}

GArray *vt_looks_copies(const struct vt_looks *looks, uint64_t gva)
{
    GArray *found = g_array_new(false, false, sizeof(struct vt_copy));

    if (looks->first == looks->end)
        return found;
    for (const struct entry *entry = entry_at(looks->root, latest_number(looks->root, gva));
         entry && entry->copy.last_look >= looks->first;
         entry = entry_at(looks->root, entry->before)) {
        struct vt_copy copy = entry->copy;

        copy.first_look = MAX(copy.first_look, looks->first);
        copy.last_look = MIN(copy.last_look, looks->end - 1);
        if (copy.first_look <= copy.last_look)
            g_array_append_val(found, copy);
    }
    g_array_sort(found, compare_copies);
    return found;
}
