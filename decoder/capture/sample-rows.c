#include "decoder/capture/sample-rows.h"

#include "decoder/varint.h"

/* A row is passed on once it has this much. */
#define ROW_BYTES (16u << 10)

/* A vCPU's next row. */
struct series {
    enum vt_table table;
    unsigned vcpu;
    uint64_t last_tsc;
    GByteArray *bytes;
};

struct vt_sample_rows {
    vt_row_fn *fn;
    void *context;
    GHashTable *ids; /* of stacks, by all that they have */
    GHashTable *series;
};

static void put(GByteArray *bytes, uint64_t number)
{
    uint8_t packed[VT_VARINT_MAX_BYTES];

    g_byte_array_append(bytes, packed, vt_varint_put(packed, number) - packed);
}

static bool take(const uint8_t **at, const uint8_t *end, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; *at < end && shift < 64; shift += 7) {
        *number |= (uint64_t)(**at & 0x7f) << shift;
        if (*(*at)++ < 0x80)
            return true;
    }
    return false;
}

static GVariant *blob(const uint8_t *bytes, size_t size_bytes)
{
    return g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, bytes, size_bytes, 1);
}

static void series_free(void *series)
{
    g_byte_array_unref(((struct series *)series)->bytes);
    g_free(series);
}

struct vt_sample_rows *vt_sample_rows_new(vt_row_fn *fn, void *context)
{
    struct vt_sample_rows *rows = g_new(struct vt_sample_rows, 1);

    *rows = (struct vt_sample_rows){
        fn, context,
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
        g_hash_table_new_full(NULL, NULL, NULL, series_free)};
    return rows;
}

static void flush(const struct vt_sample_rows *rows, struct series *series)
{
    if (series->bytes->len)
        rows->fn(rows->context, series->table,
                 g_variant_new("(x@ay)", (int64_t)series->vcpu,
                               blob(series->bytes->data, series->bytes->len)));
    g_byte_array_set_size(series->bytes, 0);
    series->last_tsc = 0;
}

static void add_value(struct vt_sample_rows *rows, enum vt_table table, unsigned vcpu,
                      struct vt_timed_value it)
{
    void *key = (void *)((uintptr_t)vcpu * VT_N_TABLES + table);
    struct series *series = g_hash_table_lookup(rows->series, key);

    if (!series) {
        series = g_new(struct series, 1);
        *series = (struct series){table, vcpu, 0, g_byte_array_new()};
        g_hash_table_insert(rows->series, key, series);
    }
    put(series->bytes, it.tsc - series->last_tsc);
    put(series->bytes, it.value);
    series->last_tsc = it.tsc;
    if (series->bytes->len >= ROW_BYTES)
        flush(rows, series);
}

/* A frame has its distance from the one before, with the sign in the lowest bit. */
static void put_frames(GByteArray *bytes, const struct vt_unwound_stack *stack)
{
    uint64_t last_gva = 0;

    for (unsigned i = 0; i < MIN(stack->n_frames, VT_STACK_MAX_FRAMES); i++) {
        uint64_t distance = stack->frames[i].gva - last_gva;

        put(bytes, distance << 1 ^ -(distance >> 63));
        put(bytes, stack->frames[i].entry);
        last_gva = stack->frames[i].gva;
    }
}

static int64_t id_of(struct vt_sample_rows *rows, const struct vt_unwound_stack *stack)
{
    int64_t end = stack->n_frames > VT_STACK_MAX_FRAMES ? VT_STACK_NOT_COPIED : stack->end;
    int64_t head[] = {stack->space, stack->thread, end};
    GByteArray *bytes = g_byte_array_append(g_byte_array_new(), (const void *)head, sizeof head);

    put_frames(bytes, stack);

    g_autoptr(GBytes) key = g_byte_array_free_to_bytes(bytes);
    int64_t id = (intptr_t)g_hash_table_lookup(rows->ids, key);
    size_t size;
    const uint8_t *packed = g_bytes_get_data(key, &size);

    if (id)
        return id;
    id = g_hash_table_size(rows->ids) + 1;
    g_hash_table_insert(rows->ids, g_bytes_ref(key), (void *)id);
    rows->fn(rows->context, VT_TABLE_STACKS,
             g_variant_new("(xxmxx@ay)", id, stack->space, stack->thread >= 0, stack->thread, end,
                           blob(packed + sizeof head, size - sizeof head)));
    return id;
}

void vt_sample_rows_add(struct vt_sample_rows *rows, unsigned vcpu, uint64_t tsc,
                        const struct vt_unwound_stack *stack)
{
    add_value(rows, VT_TABLE_SAMPLES, vcpu, (struct vt_timed_value){tsc, id_of(rows, stack)});
}

void vt_sample_rows_add_tick(struct vt_sample_rows *rows, unsigned vcpu, uint64_t tsc,
                             enum vt_tick_place place)
{
    add_value(rows, VT_TABLE_TICKS, vcpu, (struct vt_timed_value){tsc, place});
}

void vt_sample_rows_finish(struct vt_sample_rows *rows)
{
    GHashTableIter iter;
    void *series;

    for (g_hash_table_iter_init(&iter, rows->series); g_hash_table_iter_next(&iter, NULL, &series);)
        flush(rows, series);
    g_hash_table_unref(rows->series);
    g_hash_table_unref(rows->ids);
    g_free(rows);
}

bool vt_sample_rows_unpack_values(const uint8_t *bytes, size_t size_bytes, GArray *values)
{
    struct vt_timed_value it = {0};

    for (const uint8_t *at = bytes; size_bytes && at < bytes + size_bytes;) {
        uint64_t ticks;

        if (!take(&at, bytes + size_bytes, &ticks) || !take(&at, bytes + size_bytes, &it.value))
            return false;
        if (values->len == VT_MAX_VCPU_TICKS)
            return false;
        it.tsc += ticks;
        if (values->len &&
            it.tsc <= g_array_index(values, struct vt_timed_value, values->len - 1).tsc)
            return false;
        g_array_append_val(values, it);
    }
    return true;
}

bool vt_sample_rows_unpack_frames(const uint8_t *bytes, size_t size_bytes, GArray *frames)
{
    struct vt_stack_frame frame = {0};
    unsigned count = 0;

    for (const uint8_t *at = bytes; size_bytes && at < bytes + size_bytes;) {
        uint64_t distance, entry;

        if (!take(&at, bytes + size_bytes, &distance) || !take(&at, bytes + size_bytes, &entry) ||
            entry > VT_STACK_SIGNAL || ++count > VT_STACK_MAX_FRAMES)
            return false;
        frame.gva += distance >> 1 ^ -(distance & 1);
        frame.entry = entry;
        g_array_append_val(frames, frame);
    }
    return count;
}
