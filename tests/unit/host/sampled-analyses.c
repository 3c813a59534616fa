/* What the confined analyser makes of a sampled capture: a watch's drift, and a fleet's summary. */

#include "decoder/capture/sample-rows.h"
#include "decoder/capture/writer.h"
#include "host/fleet/member/summary.h"
#include "host/objects.h"
#include "host/trigger/trigger.h"
#include "tests/unit/unit.h"

#include <unistd.h>

#define N_FUNCTIONS 300
#define KERNEL UINT64_C(0xffffffff81000000)
#define PERIOD_NS 2000000

/* Each of many functions is as likely as another, but for the first, which has `hot` more. */
static struct vt_capture *sample(GRand *random, unsigned n_samples, double hot)
{
    g_autofree char *folder = g_dir_make_tmp("vt-sampled-XXXXXX", NULL);
    g_autofree char *path = g_build_filename(folder, "capture", NULL);
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    struct vt_sample_rows *rows = vt_sample_rows_new(vt_writer_add_row, writer);
    struct vt_capture_info info = {.source = "record",
                                   .scope = "kernel",
                                   .tsc_hz = 1000000000,
                                   .sample_hz = 500,
                                   .begin_tsc = 1,
                                   .end_tsc = (n_samples + 1) * (uint64_t)PERIOD_NS};

    vt_writer_add_stream(writer, 0);
    vt_writer_add_row(writer, VT_TABLE_MODULES,
                      g_variant_new(VT_ROW_MODULES, INT64_C(1), "[kernel]", NULL));
    vt_writer_add_row(
        writer, VT_TABLE_MAPS,
        g_variant_new(VT_ROW_MAPS, INT64_C(0), KERNEL, UINT64_MAX, UINT64_C(0), INT64_C(1)));
    for (uint64_t i = 0; i < N_FUNCTIONS; i++) {
        g_autofree char *name = g_strdup_printf("f%u", (unsigned)i);

        vt_writer_add_row(
            writer, VT_TABLE_SYMBOLS,
            g_variant_new(VT_ROW_SYMBOLS, INT64_C(1), KERNEL + 64 * i, UINT64_C(64), name));
    }
    for (uint64_t i = 1; i <= n_samples; i++) {
        uint64_t function =
            g_rand_double(random) < hot ? 0 : g_rand_int_range(random, 0, N_FUNCTIONS);
        struct vt_stack_frame frame = {KERNEL + 64 * function, VT_STACK_CALLED};

        vt_sample_rows_add_tick(rows, 0, i * PERIOD_NS, VT_TICK_IN_GUEST);
        vt_sample_rows_add(rows, 0, i * PERIOD_NS,
                           &(struct vt_unwound_stack){0, -1, VT_STACK_WHOLE, 1, &frame});
    }
    vt_sample_rows_finish(rows);
    ck_assert(vt_writer_commit(writer, &info, NULL));

    struct vt_capture *capture = vt_capture_open(path, NULL);

    unlink(path);
    rmdir(folder);
    return capture;
}

static void judge(GRand *random, unsigned n_samples, double hot, struct vt_trigger_result *verdict)
{
    g_autoptr(vt_trigger) trigger = vt_trigger_parse("drift > 5%", NULL);
    g_autoptr(vt_capture) capture = sample(random, n_samples, hot);

    *verdict = (struct vt_trigger_result){.state = verdict->state};
    ck_assert(trigger->kind->evaluate_window(trigger, capture, verdict, NULL));
}

START_TEST(chance_is_no_drift_and_a_new_hot_function_is)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct vt_trigger_result verdict = {0};

    for (int i = 0; i < 40; i++) {
        judge(random, 500, 0, &verdict);
        ck_assert(!verdict.has_fired);
        ck_assert(i < 3 || (verdict.n_seen && verdict.value > 0.15));
    }
    judge(random, 20, 1, &verdict);
    ck_assert(!verdict.has_fired && !verdict.n_seen);
    judge(random, 500, 0.35, &verdict);
    ck_assert(verdict.has_fired);
}
END_TEST

START_TEST(more_of_the_same_work_is_no_drift)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct vt_trigger_result verdict = {0};

    for (int i = 0; i < 6; i++) {
        judge(random, i < 3 ? 60 : 4000, 0, &verdict);
        ck_assert(!verdict.has_fired && verdict.n_seen == (i >= 3));
    }
}
END_TEST

START_TEST(a_summary_has_times_and_no_instructions)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(vt_capture) capture = sample(random, 100, 1);
    g_autoptr(json_object) summary = vt_summary_make(capture, NULL);

    ck_assert_int_eq(vt_json_get_number(summary, "samples"), 100);
    ck_assert_int_eq(vt_json_get_number(summary, "self_ns"), INT64_C(100) * PERIOD_NS);
    ck_assert_ptr_null(json_object_object_get(summary, "instructions"));
    ck_assert_str_eq(vt_json_string(json_object_object_get(summary, "functions")),
                     "[[\"f0\",\"[kernel]\",null,200000000,null]]");
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("sampled-analyses", chance_is_no_drift_and_a_new_hot_function_is,
                    more_of_the_same_work_is_no_drift, a_summary_has_times_and_no_instructions);
}
