/* find-code CAPTURE JOBS: does with a capture's trace what the worker does with a recording's, and
 * prints what that takes. As in libipt-loop, reading the file and setting up the image are not
 * timed; unpacking is, but by itself too. The blocks must be those that the usual decoder gives. */

#include "decoder/capture/capture.h"
#include "decoder/capture/executed-code.h"
#include "decoder/image/kernel-layout.h"
#include "decoder/sideband/survey.h"

#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

static struct vt_capture *capture;
static struct vt_watched watched;
static GArray *chunks; /* struct vt_packed_chunk */

static double now_s(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static bool add_chunk(G_GNUC_UNUSED void *context, sqlite3_stmt *row)
{
    struct vt_packed_chunk packed = {.chunk = {.vcpu = sqlite3_column_int(row, 0),
                                               .joint = sqlite3_column_int(row, 1),
                                               .begin_tsc = sqlite3_column_int64(row, 2)}};
    const void *frame = sqlite3_column_blob(row, 3);

    packed.frame = g_bytes_new(frame, sqlite3_column_bytes(row, 3));
    g_array_append_val(chunks, packed);
    return true;
}

static void read_chunks(void)
{
    sqlite3_stmt *select;

    chunks = g_array_new(false, false, sizeof(struct vt_packed_chunk));
    sqlite3_prepare_v2(capture->db,
                       "SELECT vcpu, joint, begin_tsc, data FROM chunks ORDER BY vcpu, turn, rowid",
                       -1, &select, NULL);
    while (sqlite3_step(select) == SQLITE_ROW)
        add_chunk(NULL, select);
    sqlite3_finalize(select);
}

static const struct vt_packed_chunk *chunk_at(unsigned index)
{
    return &g_array_index(chunks, struct vt_packed_chunk, index);
}

static const struct vt_packed_chunk *next_of(unsigned index)
{
    return index + 1 < chunks->len && chunk_at(index + 1)->chunk.vcpu == chunk_at(index)->chunk.vcpu
               ? chunk_at(index + 1)
               : NULL;
}

static void only_unpack(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const struct vt_chunk_task *task)
{
}

static void survey(G_GNUC_UNUSED void *context, const struct vt_chunk_task *task)
{
    vt_survey_free(vt_survey_new(&task->chunk, &capture->info.params, &watched));
}

/* Returns the seconds of CPU. */
static double run_tasks(struct vt_chunk_pool *pool, vt_chunk_task_fn *fn)
{
    double began_s = now_s(CLOCK_PROCESS_CPUTIME_ID);

    for (unsigned i = 0; i < chunks->len; i++)
        vt_chunk_pool_add(pool, chunk_at(i), NULL, fn, NULL);
    vt_chunk_pool_drain(pool);
    return now_s(CLOCK_PROCESS_CPUTIME_ID) - began_s;
}

static double find_blocks(struct vt_chunk_pool *pool, struct vt_executed_code *executed,
                          struct vt_marks *marks)
{
    double began_s = now_s(CLOCK_PROCESS_CPUTIME_ID);

    for (unsigned i = 0; i < chunks->len; i++)
        vt_executed_code_add(executed, pool, chunk_at(i), next_of(i), marks);
    vt_chunk_pool_drain(pool);
    return now_s(CLOCK_PROCESS_CPUTIME_ID) - began_s;
}

/* A sum that does not depend on their order. */
static uint64_t sum_blocks(const struct vt_executed_code *executed)
{
    const GPtrArray *blocks = vt_executed_code_blocks(executed);
    uint64_t sum = 0;

    for (unsigned i = 0; i < blocks->len; i++) {
        const struct vt_block *block = blocks->pdata[i];

        sum += (block->ip + block->space->id) * (block->next_ip | 1);
    }
    return sum;
}

static bool same_marks(const struct vt_marks *a, const struct vt_marks *b)
{
    for (unsigned i = 0; a->all->len == b->all->len && i < a->all->len; i++) {
        const struct vt_mark *x = &g_array_index(a->all, struct vt_mark, i);
        const struct vt_mark *y = &g_array_index(b->all, struct vt_mark, i);

        if (x->kind != y->kind || x->earliest_tsc != y->earliest_tsc ||
            x->latest_tsc != y->latest_tsc || x->lasted_tsc != y->lasted_tsc || x->pid != y->pid)
            return false;
    }
    return a->all->len == b->all->len;
}

static bool agrees(const struct vt_executed_code *found, const struct vt_marks *found_marks)
{
    g_autoptr(vt_executed_code) all = vt_executed_code_new(capture->image, &capture->info.params);
    struct vt_marks *marks = vt_marks_new(0);

    for (unsigned i = 0; i < capture->vcpus->len; i++) {
        struct vt_feeder *feeder = vt_executed_code_feeder(all, NULL, 0, marks);

        vt_capture_read_chunks(capture, g_array_index(capture->vcpus, unsigned, i), vt_feeder_add,
                               feeder, NULL);
        vt_feeder_finish(feeder);
    }
    return sum_blocks(all) == sum_blocks(found) && same_marks(marks, found_marks);
}

/* A capture names only the functions that ran, whereas the worker always has some to look for. */
static void watch_kernel(void)
{
    struct vt_module *kernel = vt_module_new(0, VT_KERNEL_MODULE, NULL);

    vt_module_add_symbol(kernel, VT_KERNEL_FIRST_GVA, VT_PAGE_BYTES, "do_exit");
    vt_watched_init(&watched, kernel);
    vt_module_free(kernel);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;

    capture = argc == 3 ? vt_capture_open(argv[1], &error) : NULL;
    if (!capture) {
        fprintf(stderr, "%s\n", error ? error->message : "Usage: find-code CAPTURE JOBS");
        return 1;
    }
    read_chunks();

    g_autoptr(vt_chunk_pool) pool = vt_chunk_pool_new(strtoul(argv[2], NULL, 10));
    g_autoptr(vt_executed_code) executed =
        vt_executed_code_new(capture->image, &capture->info.params);
    struct vt_marks *marks = vt_marks_new(0);

    watch_kernel();

    double unpack_s = run_tasks(pool, only_unpack), began_s = now_s(CLOCK_MONOTONIC);
    double survey_s = run_tasks(pool, survey), blocks_s = find_blocks(pool, executed, marks);

    printf("{\"unpack\": %f, \"survey\": %f, \"blocks\": %f, \"wall\": %f, \"count\": %u}\n",
           unpack_s, survey_s, blocks_s, now_s(CLOCK_MONOTONIC) - began_s,
           vt_executed_code_blocks(executed)->len);
    fflush(stdout);
    if (agrees(executed, marks))
        return 0;
    fputs("The blocks or the marks are not those of the usual decoder.\n", stderr);
    return 1;
}
