/* A flipped bit in a capture gives the same answer, or an error or a warning of damage. */

#include "decoder/capture/capture.h"
#include "decoder/capture/writer.h"
#include "host/fleet/member/summary.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#define N_FLIPS 1000
#define N_COPIES 150
#define HEADER_BYTES 100

/* So that an answer takes milliseconds. */
#define MAX_EVENT_ROWS 60

static char *path_of(const char *name)
{
    return g_strdup_printf("%s/damage-%d-%s.vtrace", g_get_tmp_dir(), getpid(), name);
}

static GVariant *value_of(sqlite3_stmt *row, int column, const GVariantType *type)
{
    if (g_variant_type_is_maybe(type))
        return sqlite3_column_type(row, column) == SQLITE_NULL
                   ? g_variant_new_maybe(g_variant_type_element(type), NULL)
                   : value_of(row, column, g_variant_type_element(type));
    if (g_variant_type_equal(type, G_VARIANT_TYPE_STRING))
        return g_variant_new_string((const char *)sqlite3_column_text(row, column));
    if (g_variant_type_is_array(type))
        return g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, sqlite3_column_blob(row, column),
                                         sqlite3_column_bytes(row, column), 1);
    return g_variant_new_int64(sqlite3_column_int64(row, column));
}

struct rewriting {
    struct vt_writer *writer;
    enum vt_table table;
    unsigned n_rows;
};

static bool rewrite_row(void *context, sqlite3_stmt *row)
{
    struct rewriting *it = context;
    const GVariantType *type = g_variant_type_first(G_VARIANT_TYPE(vt_tables[it->table].row_type));
    GVariantBuilder builder = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE_TUPLE);

    if ((it->table == VT_TABLE_HOST_EVENTS || it->table == VT_TABLE_WAITS) &&
        it->n_rows++ >= MAX_EVENT_ROWS)
        return true;
    for (int column = 0; type; type = g_variant_type_next(type))
        g_variant_builder_add_value(&builder, value_of(row, column++, type));
    vt_writer_add_row(it->writer, it->table, g_variant_builder_end(&builder));
    return true;
}

/* The crowd in today's format, with rows in the tables that it leaves empty. */
static void write_capture(const char *path)
{
    g_autoptr(vt_capture) old = vt_capture_open(VT_COMPAT_FOLDER "/1/crowd.vtrace", NULL);
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    const int64_t zero = 0, one = 1;

    for (int table = 0; table < VT_N_TABLES; table++) {
        struct rewriting rewriting = {writer, table, 0};

        if (table == VT_TABLE_META || table == VT_TABLE_CHUNKS)
            continue;
        ck_assert(vt_capture_read_rows(old, table, -1, rewrite_row, &rewriting, NULL));
    }
    for (unsigned vcpu = 0; vcpu < 2; vcpu++)
        ck_assert(vt_capture_read_chunks(old, vcpu, vt_writer_add_chunk, writer, NULL));
    vt_writer_add_row(writer, VT_TABLE_SIBLINGS, g_variant_new(VT_ROW_SIBLINGS, zero, one, one));
    vt_writer_add_row(
        writer, VT_TABLE_READINGS,
        g_variant_new(VT_ROW_READINGS, false, zero, NULL, VT_READING_SPAN_NS, UINT64_C(1000000)));
    vt_writer_add_row(writer, VT_TABLE_SPACES,
                      g_variant_new(VT_ROW_SPACES, one, one << 12, zero, true, one, "p", "/c"));
    vt_writer_add_events(
        writer, 1, &(struct vt_capture_event){old->info.end_tsc - 1, VT_EVENT_EXIT, 3, 1, 0}, 1);
    vt_writer_add_gap(writer, 1, VT_GAP_MOVED, 2000, 3000);
    vt_writer_warn(writer, "a warning");
    ck_assert(vt_writer_commit(writer, &old->info, NULL));
}

static bool print_row(void *text, sqlite3_stmt *row)
{
    for (int i = 0; i < sqlite3_column_count(row); i++) {
        const char *value = (const char *)sqlite3_column_text(row, i);

        /* A chunk's rowid is no part of any answer. */
        if (!g_str_equal(sqlite3_column_name(row, i), "rowid"))
            g_string_append_len(text, value ?: "-", value ? sqlite3_column_bytes(row, i) : 1);
        g_string_append_c(text, ' ');
    }
    return true;
}

/* Every row, and what the flow, the stacks and `why` make of them. NULL if damage is told. */
static GString *answer_of(const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(vt_capture) capture = vt_capture_open(path, &error);
    g_autoptr(json_object) summary = capture ? vt_summary_make(capture, &error) : NULL;
    g_autoptr(GString) text = g_string_new(summary ? json_object_to_json_string(summary) : "");

    /* Last, so that these do not find the damage that the summary should have found. */
    for (int table = 0; !error && table < VT_N_TABLES; table++)
        vt_capture_read_rows(capture, table, -1, print_row, text, &error);
    if (!error && !capture->damage)
        return g_steal_pointer(&text);
    ck_assert_msg(strstr(error ? error->message : capture->damage, "is damaged"), "%s",
                  error ? error->message : capture->damage);
    return NULL;
}

static void flip(const char *path, size_t bit)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte;

    ck_assert_int_eq(pread(fd, &byte, 1, bit / 8), 1);
    byte ^= 1 << bit % 8;
    ck_assert_int_eq(pwrite(fd, &byte, 1, bit / 8), 1);
    close(fd);
}

/* Most of a small file is the free room of its pages, so this takes bits near those in use. */
static size_t choose_bit(GRand *random, const char *bytes, size_t size)
{
    for (;;) {
        size_t at = g_rand_int_range(random, 0, size - 1);

        if (bytes[at] || bytes[at + 1])
            return 8 * at + g_rand_int_range(random, 0, 8);
    }
}

/* The same answer from the file, or from its copy. Returns in how many flips damage was told. */
static unsigned flip_bits(unsigned count, bool copies)
{
    g_autofree char *path = path_of("whole"), *copy = path_of("copy"), *bytes = NULL;
    g_autoptr(GRand) random = g_rand_new_with_seed(count);
    unsigned n_told = 0;
    size_t size;

    write_capture(path);

    g_autoptr(vt_capture) whole = vt_capture_open(path, NULL);
    g_autoptr(GString) truth = answer_of(path);

    ck_assert_ptr_nonnull(truth);
    ck_assert_msg(strstr(truth->str, "\"waiting\"") && strstr(truth->str, "__switch_to"), "%.2000s",
                  truth->str);
    ck_assert(g_file_get_contents(path, &bytes, &size, NULL));
    for (unsigned i = 0; i < count; i++) {
        size_t bit = i % 10 ? choose_bit(random, bytes, size)
                            : (size_t)g_rand_int_range(random, 0, 8 * HEADER_BYTES);
        g_autoptr(GError) error = NULL;

        flip(path, bit);
        if (copies && !vt_capture_copy(path, copy, &whole->info, &error))
            ck_assert_msg(strstr(error->message, "is damaged"), "%s", error->message);

        g_autoptr(GString) answer = error ? NULL : answer_of(copies ? copy : path);

        ck_assert_msg(!answer || g_string_equal(answer, truth), "bit %zu changes the answer", bit);
        n_told += !answer;
        flip(path, bit);
    }
    unlink(path);
    unlink(copy);
    return n_told;
}

START_TEST(no_flipped_bit_changes_an_answer_in_silence)
{
    unsigned n_told = flip_bits(N_FLIPS, false);

    ck_assert(n_told > N_FLIPS / 2 && n_told < N_FLIPS);
}
END_TEST

START_TEST(a_copy_does_not_hide_the_damage_of_its_original)
{
    unsigned n_told = flip_bits(N_COPIES, true);

    ck_assert(n_told > N_COPIES / 2 && n_told < N_COPIES);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("damage", no_flipped_bit_changes_an_answer_in_silence,
                    a_copy_does_not_hide_the_damage_of_its_original);
}
