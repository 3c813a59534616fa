#pragma once

/* A guest's page tables, as read so far, and what its roots agree on about the kernel. */

#include "decoder/image/paging.h"

#include <glib.h>

/* Reads a page of guest RAM, or returns false. */
typedef bool vt_read_page_fn(void *context, uint64_t gpa, void *page);

struct vt_tables {
    struct vt_paging paging; /* its levels are 0 until they are known */
    vt_read_page_fn *read;
    void *context;
    GHashTable *cache;
    GArray *kernel_entries[VT_PAGE_ENTRIES / 2];
    bool has_sought_trampoline;
    uint64_t trampoline_gpa; /* the root with which Linux starts its CPUs; 0 if it was not found */
};

void vt_tables_init(struct vt_tables *tables, unsigned levels, vt_read_page_fn *read,
                    void *context);
void vt_tables_finish(struct vt_tables *tables);

/* Forgets what was read, which ends the life of every table returned so far. */
void vt_tables_refresh(struct vt_tables *tables);

/* Reads a root table, and learns from its upper half. NULL if it is outside RAM. */
const uint64_t *vt_tables_read_root(struct vt_tables *tables, uint64_t root);

/* Whether a table has the last entry that other roots have had. One that was a root a moment ago
 * may have been freed, and hold anything. */
bool vt_tables_is_root(const struct vt_tables *tables, const uint64_t *table);

/* Whether two readings of a root are of one address space: a process keeps its top-level tables. */
bool vt_tables_same_space(const uint64_t *root, const uint64_t *other);

/* Where a page of code lies at this moment, by tables that are read anew. */
bool vt_tables_find_code_now(struct vt_tables *tables, uint64_t root, uint64_t gva, uint64_t *gpa);

/* Makes sure that a root which maps the kernel has been read, also if no trace has shown one.
 * Returns the first address of the kernel's code; 0 if there is no such root. */
uint64_t vt_tables_find_kernel(struct vt_tables *tables);

/* For a guest that may have booted since the last search. It refreshes the tables. */
void vt_tables_seek_kernel_again(struct vt_tables *tables);

/* Visits the executable pages between two addresses under the last entry of a root. A page may come
 * more than once. `budget` is as for vt_paging_visit_code(). */
void vt_tables_visit_kernel_code(struct vt_tables *tables, uint64_t first_gva, uint64_t last_gva,
                                 uint64_t budget, vt_paging_visit_fn *fn, void *context);

/* As it is until the end of a boot. */
bool vt_tables_is_kernel_code_writable(struct vt_tables *tables, uint64_t gva);

/* A vt_kernel_read_fn on a struct vt_tables. */
bool vt_tables_read_kernel_page(void *pointer, uint64_t gva, bool code, uint8_t *page);

/* If `code`, the page must be executable. */
bool vt_tables_find_kernel_page(struct vt_tables *tables, uint64_t gva, bool code, uint64_t *gpa);
