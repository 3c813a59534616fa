#include "decoder/capture/sample-rows.h"
#include "tests/unit/unit.h"

#define N_SAMPLES 20000
#define N_STACKS 50

struct unpacked {
    GArray *samples[2]; /* struct vt_timed_value, by vCPU */
    GArray *frames[N_STACKS + 1];
    unsigned n_rows;
};

static void take_row(void *context, enum vt_table table, GVariant *floating)
{
    struct unpacked *it = context;
    g_autoptr(GVariant) row = g_variant_ref_sink(floating);
    g_autoptr(GVariant) blob = g_variant_get_child_value(row, g_variant_n_children(row) - 1);
    const uint8_t *bytes = g_variant_get_data(blob);
    int64_t key;

    ck_assert(g_variant_is_of_type(row, G_VARIANT_TYPE(vt_tables[table].row_type)));
    g_variant_get_child(row, 0, "x", &key);
    if (table == VT_TABLE_SAMPLES) {
        ck_assert(vt_sample_rows_unpack_values(bytes, g_variant_get_size(blob), it->samples[key]));
        it->n_rows++;
        return;
    }
    ck_assert_int_le(key, N_STACKS);
    it->frames[key] = g_array_new(false, false, sizeof(struct vt_stack_frame));
    ck_assert(vt_sample_rows_unpack_frames(bytes, g_variant_get_size(blob), it->frames[key]));
}

static uint64_t tsc_of(unsigned sample)
{
    return (UINT64_C(1) << 60) + sample * UINT64_C(30000001);
}

START_TEST(samples_come_back_and_each_stack_is_stored_once)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct unpacked got = {0};
    struct vt_sample_rows *rows = vt_sample_rows_new(take_row, &got);
    struct vt_stack_frame frames[N_STACKS];

    for (unsigned i = 0; i < N_STACKS; i++)
        frames[i] = (struct vt_stack_frame){(uint64_t)g_rand_int(random) << 32 | g_rand_int(random),
                                            i % (VT_STACK_SIGNAL + 1)};
    for (int vcpu = 0; vcpu < 2; vcpu++)
        got.samples[vcpu] = g_array_new(false, false, sizeof(struct vt_timed_value));
    for (unsigned i = 0; i < N_SAMPLES; i++)
        vt_sample_rows_add(
            rows, i % 2, tsc_of(i),
            &(struct vt_unwound_stack){.n_frames = 1 + i % N_STACKS, .frames = frames});
    vt_sample_rows_finish(rows);

    ck_assert_uint_gt(got.n_rows, 2);
    ck_assert_uint_eq(got.samples[0]->len + got.samples[1]->len, N_SAMPLES);
    for (unsigned i = 0; i < N_SAMPLES; i++) {
        struct vt_timed_value it = g_array_index(got.samples[i % 2], struct vt_timed_value, i / 2);
        const GArray *stack = got.frames[it.value];
        struct vt_stack_frame last = g_array_index(stack, struct vt_stack_frame, i % N_STACKS);

        ck_assert(it.tsc == tsc_of(i) && stack->len == 1 + i % N_STACKS &&
                  last.gva == frames[i % N_STACKS].gva && last.entry == frames[i % N_STACKS].entry);
    }
    for (int vcpu = 0; vcpu < 2; vcpu++)
        g_array_unref(got.samples[vcpu]);
    for (unsigned i = 1; i <= N_STACKS; i++)
        g_array_unref(got.frames[i]);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("sample-rows", samples_come_back_and_each_stack_is_stored_once);
}
