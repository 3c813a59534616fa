#include "host/recording/spool.h"
#include "decoder/capture/capture.h"
#include "decoder/capture/reader.h"
#include "tests/unit/unit.h"

#include <glib/gstdio.h>

#define VCPUS 4
#define CHUNKS 300
#define BLOCK_BYTES 20000

/* Mostly a small part of the block, sometimes most of it, and sometimes more. */
static GBytes *make_chunk(unsigned vcpu, unsigned index)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(vcpu * CHUNKS + index);
    size_t size = g_rand_int_range(random, 1, index % 8 ? BLOCK_BYTES / 6 : 2 * BLOCK_BYTES);
    uint8_t *bytes = g_malloc(size);

    for (size_t i = 0; i < size; i++)
        bytes[i] = g_rand_int(random) & 15;
    return g_bytes_new_take(bytes, size);
}

static void *add_chunks(void *context)
{
    struct vt_spool *spool = context;

    for (unsigned i = 0; i < CHUNKS; i++) {
        g_autoptr(GBytes) bytes = make_chunk(spool->vcpu, i);

        vt_spool_add_chunk(spool, &(struct vt_chunk){.vcpu = spool->vcpu,
                                                     .bytes = g_bytes_get_data(bytes, NULL),
                                                     .size_bytes = g_bytes_get_size(bytes)});
    }
    return NULL;
}

static void check_chunk(void *count, const struct vt_chunk *chunk)
{
    g_autoptr(GBytes) bytes = make_chunk(chunk->vcpu, (*(unsigned *)count)++);

    ck_assert_uint_eq(chunk->size_bytes, g_bytes_get_size(bytes));
    ck_assert(!memcmp(chunk->bytes, g_bytes_get_data(bytes, NULL), chunk->size_bytes));
}

START_TEST(chunks_of_any_size_arrive_whole_and_in_order)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(folder, "capture", NULL);
    g_autoptr(GPtrArray) no_vcpus = g_ptr_array_new();
    struct vt_work work = {.n_compressors = 3, .plain_bytes = BLOCK_BYTES, .packed_bytes = 5000};
    struct vt_writer *writer = vt_writer_create(path, NULL);
    struct vt_placement *placement = vt_placement_start(NULL, no_vcpus, 1, false);
    struct vt_write_queue *queue = vt_write_queue_new(writer, &work);
    _Atomic bool is_behind = false;
    struct vt_compressors *compressors = vt_compressors_new(queue, placement, &work, &is_behind);
    struct vt_spool spools[VCPUS];
    GThread *threads[VCPUS];

    for (unsigned i = 0; i < VCPUS; i++) {
        vt_writer_add_stream(writer, i);
        spools[i] = (struct vt_spool){compressors, queue, i};
        threads[i] = g_thread_new("sieve", add_chunks, &spools[i]);
    }
    for (unsigned i = 0; i < VCPUS; i++)
        g_thread_join(threads[i]);
    vt_compressors_free(compressors);
    ck_assert(!is_behind);
    vt_write_queue_free(queue);
    vt_placement_free(placement);
    ck_assert(vt_writer_commit(writer, &(struct vt_capture_info){0}, NULL));
    vt_writer_free(writer);

    g_autoptr(vt_capture) capture = vt_capture_open(path, NULL);

    for (unsigned i = 0; i < VCPUS; i++) {
        unsigned count = 0;

        ck_assert(vt_capture_read_chunks(capture, i, check_chunk, &count, NULL));
        ck_assert_uint_eq(count, CHUNKS);
    }
    g_unlink(path);
    g_rmdir(folder);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("spool", chunks_of_any_size_arrive_whole_and_in_order);
}
