#include "decoder/capture/capture.h"

#include "decoder/capture/chunks.h"
#include "decoder/capture/database.h"
#include "decoder/text.h"

#define MAX_CODE_BYTES (768u << 20)

/* A row of `pages`, and the first place where it lies whole. */
struct stored_page {
    GBytes *bytes;
    uint8_t *mask; /* for all of a page; NULL if all of its bytes are kept */
    struct vt_space *space;
    uint64_t gva;
};

struct load {
    struct vt_capture *capture;
    GHashTable *spaces, *modules, *pages; /* by their ids in the file */
    size_t code_bytes;
    void *target;
    bool (*row_fn)(struct load *load, sqlite3_stmt *row);
};

/* Returns false if the row makes no sense. */
typedef bool row_fn(struct load *load, sqlite3_stmt *row);

static bool pass_row(void *context, sqlite3_stmt *row)
{
    struct load *load = context;

    return load->row_fn(load, row);
}

static bool each_row_of_vcpu(struct load *load, enum vt_table table, int64_t vcpu, row_fn *fn,
                             GError **error)
{
    load->row_fn = fn;
    return vt_capture_read_rows(load->capture, table, vcpu, pass_row, load, error);
}

static bool each_row(struct load *load, enum vt_table table, row_fn *fn, GError **error)
{
    return each_row_of_vcpu(load, table, VT_ALL_VCPUS, fn, error);
}

static uint64_t number(sqlite3_stmt *row, int column)
{
    return sqlite3_column_int64(row, column);
}

static const char *raw_text(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);

    return text ? text : "";
}

static char *text(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NULL
                                                           : vt_printable(raw_text(row, column));
}

static void *find(GHashTable *table, sqlite3_stmt *row, int column)
{
    return g_hash_table_lookup(table, (void *)number(row, column));
}

static bool load_meta(struct load *load, sqlite3_stmt *row)
{
    for (const struct vt_info_field *field = vt_info_fields; field->key; field++) {
        char *member = (char *)&load->capture->info + field->offset;
        uint64_t value = number(row, 1);

        if (strcmp(field->key, raw_text(row, 0)) != 0)
            continue;
        memcpy(member, &value, field->size_bytes);
        if (!field->size_bytes && !*(char **)member)
            *(char **)member = text(row, 1);
    }
    return true;
}

static bool load_stream(struct load *load, sqlite3_stmt *row)
{
    GArray *vcpus = load->capture->vcpus;
    unsigned vcpu = number(row, 0);
    bool rising = !vcpus->len || vcpu > g_array_index(vcpus, unsigned, vcpus->len - 1);

    g_array_append_val(vcpus, vcpu);
    return rising && vcpus->len <= VT_MAX_VCPUS;
}

static bool load_gap(struct load *load, sqlite3_stmt *row)
{
    g_autofree char *cause = vt_printable(raw_text(row, 1));
    struct vt_gap gap = {number(row, 0), g_intern_string(cause), number(row, 2), number(row, 3)};

    g_array_append_val(load->capture->gaps, gap);
    return true;
}

static bool load_gaps(struct load *load, GError **error)
{
    if (!each_row(load, VT_TABLE_GAPS, load_gap, error))
        return false;
    load->capture->gaps_by_vcpu = vt_gaps_sort_by_vcpu(load->capture->gaps);
    return true;
}

static bool load_warning(struct load *load, sqlite3_stmt *row)
{
    g_ptr_array_add(load->capture->warnings, vt_printable(raw_text(row, 0)));
    return true;
}

static bool load_space(struct load *load, sqlite3_stmt *row)
{
    struct vt_space *space =
        vt_image_add_space(load->capture->image, number(row, 1), number(row, 2));

    space->has_code = true;
    if (sqlite3_column_type(row, 3) != SQLITE_NULL)
        space->pid = number(row, 3);
    space->name = text(row, 4);
    space->cgroup = text(row, 5);
    g_hash_table_insert(load->spaces, (void *)number(row, 0), space);
    return true;
}

static void stored_page_free(void *pointer)
{
    struct stored_page *page = pointer;

    g_bytes_unref(page->bytes);
    g_free(page->mask);
    g_free(page);
}

static bool load_page(struct load *load, sqlite3_stmt *row)
{
    const void *bytes = sqlite3_column_blob(row, 1);
    struct stored_page *page = g_new0(struct stored_page, 1);

    page->bytes = g_bytes_new(bytes, MIN((size_t)sqlite3_column_bytes(row, 1), VT_PAGE_BYTES));
    g_hash_table_insert(load->pages, (void *)number(row, 0), page);
    return true;
}

static bool load_mask(struct load *load, sqlite3_stmt *row)
{
    struct stored_page *page = find(load->pages, row, 0);
    const void *bits = sqlite3_column_blob(row, 1);

    if (page && !page->mask)
        page->mask = g_malloc0(VT_PAGE_BYTES / 8);
    if (page && bits)
        memcpy(page->mask, bits, MIN((size_t)sqlite3_column_bytes(row, 1), VT_PAGE_BYTES / 8));
    return true;
}

static bool load_shape(struct load *load, sqlite3_stmt *row)
{
    struct vt_space *space = find(load->spaces, row, 0);

    if (space)
        vt_space_add_shape(space, number(row, 1), number(row, 2));
    return true;
}

/* The worker wrote the rows about code, so one that points nowhere must not cost the trace. */
static bool load_code(struct load *load, sqlite3_stmt *row)
{
    struct vt_space *space = find(load->spaces, row, 0);
    struct stored_page *page = find(load->pages, row, 2);
    uint64_t gva = number(row, 1);

    if (!space || !page)
        return true;

    size_t size = g_bytes_get_size(page->bytes);
    bool whole = size == VT_PAGE_BYTES && gva == vt_page_floor(gva);

    if (whole && page->space) {
        vt_space_share_page(space, gva, page->space, page->gva);
    } else if (load->code_bytes < MAX_CODE_BYTES) {
        load->code_bytes +=
            vt_space_add_code(space, gva, g_bytes_get_data(page->bytes, NULL), size);
        if (page->mask)
            load->code_bytes += vt_space_mask_code(space, gva, page->mask, size);
        if (whole)
            *page = (struct stored_page){page->bytes, page->mask, space, gva};
        if (load->code_bytes >= MAX_CODE_BYTES)
            g_ptr_array_add(load->capture->warnings,
                            g_strdup("its code reaches the limit of 768 MiB, and the rest is left "
                                     "out; record a shorter window"));
    }
    return true;
}

static void thread_clear(void *pointer)
{
    struct vt_guest_thread *thread = pointer;

    g_free(thread->process);
    g_free(thread->name);
}

static bool load_thread(struct load *load, sqlite3_stmt *row)
{
    struct vt_capture *capture = load->capture;
    struct vt_guest_thread thread = {number(row, 1), number(row, 2), text(row, 3), text(row, 4)};

    g_array_append_val(capture->threads, thread);
    g_hash_table_insert(capture->thread_indexes, (void *)number(row, 0),
                        GUINT_TO_POINTER(capture->threads->len));
    return true;
}

static bool load_module(struct load *load, sqlite3_stmt *row)
{
    g_autofree char *build_id = text(row, 2);

    g_hash_table_insert(load->modules, (void *)number(row, 0),
                        vt_image_add_module(load->capture->image, raw_text(row, 1), build_id));
    return true;
}

static bool load_map(struct load *load, sqlite3_stmt *row)
{
    struct vt_space *space = find(load->spaces, row, 0);
    struct vt_map map = {number(row, 1), number(row, 2), number(row, 3), 0,
                         find(load->modules, row, 4)};

    if (space && map.module)
        g_array_append_val(space->maps, map);
    return true;
}

static bool load_symbol(struct load *load, sqlite3_stmt *row)
{
    struct vt_module *module = find(load->modules, row, 0);

    if (module)
        vt_module_add_symbol(module, number(row, 1), number(row, 2), raw_text(row, 3));
    return true;
}

static bool note_chunk(struct load *load, G_GNUC_UNUSED sqlite3_stmt *row)
{
    *(bool *)load->target = true;
    return true;
}

/* A recording with no chunks is of a guest that ran nothing, or has gaps. An import without any
 * says nothing at all. */
static bool note_emptiness(struct vt_capture *capture, GError **error)
{
    bool has_chunks = false;
    struct load load = {.capture = capture, .target = &has_chunks};
    bool is_read = capture->info.scope || each_row(&load, VT_TABLE_CHUNKS, note_chunk, error);

    capture->info.empty |= !has_chunks && !capture->info.scope;
    return is_read;
}

static bool load_all(struct vt_capture *capture, GError **error)
{
    g_autoptr(GHashTable) modules = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) pages = g_hash_table_new_full(NULL, NULL, NULL, stored_page_free);
    struct load load = {
        .capture = capture, .spaces = capture->spaces, .modules = modules, .pages = pages};

    g_hash_table_insert(capture->spaces, (void *)VT_SHARED_SPACE, capture->image->shared);
    vt_image_add_kernel(capture->image);
    return each_row(&load, VT_TABLE_META, load_meta, error) &&
           each_row(&load, VT_TABLE_STREAMS, load_stream, error) && load_gaps(&load, error) &&
           each_row(&load, VT_TABLE_WARNINGS, load_warning, error) &&
           each_row(&load, VT_TABLE_SPACES, load_space, error) &&
           each_row(&load, VT_TABLE_PAGES, load_page, error) &&
           each_row(&load, VT_TABLE_MASKS, load_mask, error) &&
           each_row(&load, VT_TABLE_CODE, load_code, error) &&
           each_row(&load, VT_TABLE_SHAPES, load_shape, error) &&
           each_row(&load, VT_TABLE_MODULES, load_module, error) &&
           each_row(&load, VT_TABLE_MAPS, load_map, error) &&
           each_row(&load, VT_TABLE_SYMBOLS, load_symbol, error) &&
           each_row(&load, VT_TABLE_THREADS, load_thread, error) && note_emptiness(capture, error);
}

struct vt_capture *vt_capture_new(const char *path)
{
    struct vt_capture *capture = g_new0(struct vt_capture, 1);

    capture->path = g_strdup(path);
    g_mutex_init(&capture->damage_lock);
    g_mutex_init(&capture->grouping_lock);
    capture->vcpus = g_array_new(false, false, sizeof(unsigned));
    capture->gaps = g_array_new(false, false, sizeof(struct vt_gap));
    capture->warnings = g_ptr_array_new_with_free_func(g_free);
    capture->image = vt_image_new();
    capture->spaces = g_hash_table_new(NULL, NULL);
    capture->thread_indexes = g_hash_table_new(NULL, NULL);
    capture->threads = g_array_new(false, false, sizeof(struct vt_guest_thread));
    g_array_set_clear_func(capture->threads, thread_clear);
    return capture;
}

struct vt_capture *vt_capture_open(const char *path, GError **error)
{
    g_autoptr(vt_capture) capture = vt_capture_new(path);

    if (!vt_database_open(capture, error) || !load_all(capture, error))
        return NULL;
    return g_steal_pointer(&capture);
}

struct vt_capture *vt_capture_open_bytes(const void *bytes, size_t size_bytes, GError **error)
{
    g_autoptr(vt_capture) capture = vt_capture_new("the capture");

    if (!vt_database_open_bytes(capture, bytes, size_bytes, error) || !load_all(capture, error))
        return NULL;
    return g_steal_pointer(&capture);
}

void vt_capture_close(struct vt_capture *capture)
{
    sqlite3_close(capture->db);
    g_clear_pointer(&capture->unpacked, g_bytes_unref);
    g_clear_pointer(&capture->checksums, vt_checksums_free);
    g_free(capture->damage);
    g_mutex_clear(&capture->damage_lock);
    g_mutex_clear(&capture->grouping_lock);
    for (int table = 0; table < VT_N_TABLES; table++)
        g_clear_pointer(&capture->grouped[table], vt_vcpu_rows_free);
    vt_capture_info_clear(&capture->info);
    vt_image_free(capture->image);
    g_hash_table_unref(capture->spaces);
    g_hash_table_unref(capture->thread_indexes);
    g_array_unref(capture->threads);
    g_array_unref(capture->vcpus);
    g_array_unref(capture->gaps);
    g_clear_pointer(&capture->gaps_by_vcpu, g_array_unref);
    g_ptr_array_unref(capture->warnings);
    g_free(capture->path);
    g_free(capture);
}

bool vt_capture_read_chunks(struct vt_capture *capture, unsigned vcpu, vt_chunk_fn *fn,
                            void *context, GError **error)
{
    g_autoptr(GArray) chunks = vt_chunks_list(capture, vcpu, error);

    for (unsigned i = 0; chunks && i < chunks->len; i++) {
        struct vt_stored_chunk *stored = &g_array_index(chunks, struct vt_stored_chunk, i);
        g_autofree uint8_t *bytes = NULL;
        const char *fault = vt_chunk_load(capture->db, stored, 0, &bytes);

        if (fault)
            return vt_capture_fail_damaged(capture, fault, error);
        if (!vt_chunk_is_in_place(capture, stored) &&
            !vt_database_mismatch(capture, VT_TABLE_CHUNKS, error))
            return false;
        if (stored->chunk.size_bytes)
            fn(context, &stored->chunk);
    }
    return chunks;
}

GArray *vt_capture_list_chunks(struct vt_capture *capture, unsigned vcpu, GError **error)
{
    g_autoptr(GArray) stored = vt_chunks_list(capture, vcpu, error);

    if (!stored)
        return NULL;

    GArray *chunks = g_array_sized_new(false, false, sizeof(struct vt_chunk), stored->len);

    for (unsigned i = 0; i < stored->len; i++)
        g_array_append_val(chunks, g_array_index(stored, struct vt_stored_chunk, i).chunk);
    return chunks;
}

static bool load_resident(struct load *load, sqlite3_stmt *row)
{
    struct vt_space_switch resident = {number(row, 1), find(load->capture->spaces, row, 2)};

    if (!resident.space)
        resident.space = load->capture->image->shared;
    g_array_append_val(load->target, resident);
    return true;
}

static bool load_turn(struct load *load, sqlite3_stmt *row)
{
    bool known = sqlite3_column_type(row, 3) != SQLITE_NULL;
    struct vt_turn turn = {number(row, 1), number(row, 4),
                           known ? (intptr_t)find(load->capture->thread_indexes, row, 3) - 1 : -1,
                           number(row, 2)};

    g_array_append_val(load->target, turn);
    return true;
}

static GArray *read_array(struct vt_capture *capture, enum vt_table table, unsigned vcpu,
                          size_t element_bytes, row_fn *fn, GError **error)
{
    g_autoptr(GArray) rows = g_array_new(false, false, element_bytes);
    struct load load = {.capture = capture, .target = rows};

    return each_row_of_vcpu(&load, table, vcpu, fn, error) ? g_steal_pointer(&rows) : NULL;
}

GArray *vt_capture_read_residents(struct vt_capture *capture, unsigned vcpu, GError **error)
{
    return read_array(capture, VT_TABLE_RESIDENTS, vcpu, sizeof(struct vt_space_switch),
                      load_resident, error);
}

GArray *vt_capture_read_turns(struct vt_capture *capture, unsigned vcpu, GError **error)
{
    return read_array(capture, VT_TABLE_TURNS, vcpu, sizeof(struct vt_turn), load_turn, error);
}
