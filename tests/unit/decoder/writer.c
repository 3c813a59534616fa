/* What the writer settles once all chunks are in. */

#include "decoder/capture/writer.h"
#include "decoder/capture/capture.h"
#include "tests/unit/unit.h"

#include <sqlite3.h>
#include <unistd.h>

#define WINDOW_BEGIN 100
#define WINDOW_END 900

static void note_joint(void *joints, const struct vt_chunk *chunk)
{
    g_string_append_printf(joints, "%d", chunk->joint);
}

START_TEST(a_move_between_cpus_breaks_the_flow_only_where_trace_is_missing)
{
    static const uint8_t pad[1];
    /* In the order in which two sieves would hand them over. */
    static const struct {
        unsigned turn;
        enum vt_chunk_joint joint;
        uint64_t begin_tsc, end_tsc;
    } chunks[] = {
        {0, VT_CHUNK_FRESH, 10, 50},       {2, VT_CHUNK_FRESH, 210, 300},
        {2, VT_CHUNK_CONTINUES, 300, 400}, {6, VT_CHUNK_FRESH, 710, 890},
        {1, VT_CHUNK_FRESH, 90, 200},      {3, VT_CHUNK_FRESH, 410, 450},
        {5, VT_CHUNK_FRESH, 600, 700},     {7, VT_CHUNK_FRESH, 950, 960},
    };
    g_autofree char *path = g_strdup_printf("%s/writer-%d.vtrace", g_get_tmp_dir(), getpid());
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    g_autoptr(GString) joints = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(chunks); i++)
        vt_writer_add_chunk(writer,
                            &(struct vt_chunk){0, chunks[i].turn, chunks[i].joint,
                                               chunks[i].begin_tsc, chunks[i].end_tsc, pad, 1});
    vt_writer_add_gap(writer, 0, VT_GAP_MOVED, 460, 590);
    vt_writer_add_gap(writer, 1, VT_GAP_MOVED, 190, 220);
    vt_writer_mark_broken_moves(writer, WINDOW_BEGIN, WINDOW_END);
    vt_writer_read_chunks(writer, 0, note_joint, joints);
    ck_assert_str_eq(joints->str, "02010202");
}
END_TEST

START_TEST(dropped_trace_takes_its_chunks_and_breaks_the_flow)
{
    static const uint8_t pad[1];
    g_autofree char *path = g_strdup_printf("%s/writer-%d.vtrace", g_get_tmp_dir(), getpid());
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    g_autoptr(GString) text = g_string_new(NULL);

    for (unsigned vcpu = 0; vcpu < 2; vcpu++)
        for (uint64_t tsc = 100; tsc <= 500; tsc += 100)
            vt_writer_add_chunk(
                writer, &(struct vt_chunk){vcpu, 0, VT_CHUNK_CONTINUES, tsc, tsc + 100, pad, 1});
    vt_writer_drop_trace(writer, 0, "cause", 250, 310);
    vt_writer_read_chunks(writer, 0, note_joint, text);
    vt_writer_read_chunks(writer, 1, note_joint, text);
    ck_assert(vt_writer_commit(writer, &(struct vt_capture_info){0}, NULL));

    g_autoptr(vt_capture) capture = vt_capture_open(path, NULL);

    unlink(path);
    for (unsigned i = 0; i < capture->gaps->len; i++)
        g_string_append_printf(text, " %d-%d",
                               (int)g_array_index(capture->gaps, struct vt_gap, i).begin_tsc,
                               (int)g_array_index(capture->gaps, struct vt_gap, i).end_tsc);
    ck_assert_str_eq(text->str, "12111111 250-310 200-300 300-400");
}
END_TEST

static bool note_row(void *text, sqlite3_stmt *row)
{
    for (int i = 0; i < sqlite3_column_count(row); i++)
        g_string_append_printf(text, "%s ", (const char *)sqlite3_column_text(row, i) ?: "-");
    g_string_append(text, "; ");
    return true;
}

START_TEST(merged_holders_share_an_id_and_a_row_of_siblings)
{
    static const struct vt_capture_wait waits[] = {{10, 20, 7, 3}, {20, 30, 7, -1}, {30, 40, 7, 2}};
    g_autofree char *path = g_strdup_printf("%s/writer-%d.vtrace", g_get_tmp_dir(), getpid());
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    g_autoptr(GString) text = g_string_new(NULL);

    vt_writer_add_stream(writer, 5);
    vt_writer_add_waits(writer, 5, waits, G_N_ELEMENTS(waits));
    for (int64_t holder = 1; holder <= 3; holder++)
        vt_writer_add_row(
            writer, VT_TABLE_SIBLINGS,
            g_variant_new(VT_ROW_SIBLINGS, INT64_C(5), holder, 100 * (uint64_t)holder));
    vt_writer_merge_holders(writer, (const int[]){0, 1, 2, 1});
    ck_assert(vt_writer_commit(writer, &(struct vt_capture_info){0}, NULL));

    g_autoptr(vt_capture) capture = vt_capture_open(path, NULL);

    unlink(path);
    ck_assert(vt_capture_read_rows(capture, VT_TABLE_WAITS, 5, note_row, text, NULL));
    ck_assert(vt_capture_read_rows(capture, VT_TABLE_SIBLINGS, 5, note_row, text, NULL));
    ck_assert_str_eq(text->str, "5 10 20 7 1 ; 5 20 30 7 - ; 5 30 40 7 2 ; 5 2 200 ; 5 1 400 ; ");
}
END_TEST

START_TEST(waits_that_have_no_room_leave_their_times)
{
    g_autofree char *path = g_strdup_printf("%s/writer-%d.vtrace", g_get_tmp_dir(), getpid());
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    g_autoptr(GString) waits = g_string_new(NULL), readings = g_string_new(NULL);

    ck_assert(vt_writer_reserve(writer, 1 << 20, NULL));
    vt_writer_add_stream(writer, 5);
    vt_writer_add_waits(writer, 5, &(struct vt_capture_wait){10, 20, 7, 3}, 1);
    ck_assert(vt_writer_reserve(writer, 16, NULL));
    vt_writer_add_waits(writer, 5, &(struct vt_capture_wait){50, 60, 7, 3}, 1);
    vt_writer_add_waits(writer, 6, &(struct vt_capture_wait){30, 40, 7, 3}, 1);
    ck_assert(vt_writer_commit(writer, &(struct vt_capture_info){0}, NULL));

    g_autoptr(vt_capture) capture = vt_capture_open(path, NULL);

    unlink(path);
    ck_assert(vt_capture_read_rows(capture, VT_TABLE_WAITS, 5, note_row, waits, NULL));
    ck_assert(vt_capture_read_rows(capture, VT_TABLE_READINGS, -1, note_row, readings, NULL));
    ck_assert_str_eq(waits->str, "5 10 20 7 3 ; ");
    ck_assert_str_eq(readings->str, "- store-full waits_missing_since_tsc 30 ; "
                                    "- store-full waits_missing_until_tsc 60 ; ");
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("writer", waits_that_have_no_room_leave_their_times,
                    a_move_between_cpus_breaks_the_flow_only_where_trace_is_missing,
                    dropped_trace_takes_its_chunks_and_breaks_the_flow,
                    merged_holders_share_an_id_and_a_row_of_siblings);
}
