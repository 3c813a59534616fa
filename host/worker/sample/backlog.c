#include "host/worker/sample/backlog.h"

#include <string.h>
#include <zstd.h>

#define BLOCK_BYTES (64u << 10)

/* A thread's last sample should still be within reach, with those of all other vCPUs between. */
#define WINDOW_LOG 22
#define HASH_LOG 17

struct vt_backlog {
    ZSTD_CCtx *compressor; /* NULL once the stream has ended */
    GPtrArray *blocks;
    ZSTD_outBuffer last_block;
    size_t n_samples, max_bytes;
    bool has_overflowed;
};

struct reader {
    const struct vt_backlog *backlog;
    ZSTD_DCtx *decompressor;
    unsigned n_blocks_read;
    ZSTD_inBuffer block;
};

struct vt_backlog *vt_backlog_new(size_t max_bytes)
{
    struct vt_backlog *backlog = g_new(struct vt_backlog, 1);

    *backlog = (struct vt_backlog){.compressor = ZSTD_createCCtx(),
                                   .blocks = g_ptr_array_new_with_free_func(g_free),
                                   .max_bytes = max_bytes};
    ZSTD_CCtx_setParameter(backlog->compressor, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(backlog->compressor, ZSTD_c_windowLog, WINDOW_LOG);
    ZSTD_CCtx_setParameter(backlog->compressor, ZSTD_c_hashLog, HASH_LOG);
    return backlog;
}

void vt_backlog_free(struct vt_backlog *backlog)
{
    ZSTD_freeCCtx(backlog->compressor);
    g_ptr_array_unref(backlog->blocks);
    g_free(backlog);
}

bool vt_backlog_has_overflowed(const struct vt_backlog *backlog)
{
    return backlog->has_overflowed;
}

static void compress(struct vt_backlog *backlog, const void *bytes, size_t size_bytes,
                     ZSTD_EndDirective directive)
{
    ZSTD_inBuffer input = {bytes, size_bytes, 0};
    ZSTD_outBuffer *block = &backlog->last_block;
    size_t n_unflushed;

    do {
        if (block->pos == block->size) {
            *block = (ZSTD_outBuffer){g_malloc(BLOCK_BYTES), BLOCK_BYTES, 0};
            g_ptr_array_add(backlog->blocks, block->dst);
        }
        n_unflushed = ZSTD_compressStream2(backlog->compressor, block, &input, directive);
        if (ZSTD_isError(n_unflushed))
            g_error("cannot compress samples: %s", ZSTD_getErrorName(n_unflushed));
    } while (input.pos < input.size || (directive == ZSTD_e_end && n_unflushed));
}

static bool is_sound(const struct vt_sample *sample)
{
    uint64_t left = sample->size_bytes - sizeof *sample;

    for (unsigned i = 0; i < MIN(sample->n_ranges, VT_SAMPLE_MAX_RANGES); i++)
        if (__builtin_sub_overflow(left, sample->ranges[i].size_bytes, &left))
            return false;
    return sample->n_ranges <= VT_SAMPLE_MAX_RANGES && sample->size_bytes <= VT_SAMPLE_MAX_BYTES;
}

static void hold(struct vt_backlog *backlog, struct vt_sample sample, const uint8_t *stacks)
{
    size_t held_bytes =
        (size_t)backlog->blocks->len * BLOCK_BYTES + backlog->n_samples * VT_BACKLOG_READER_BYTES;

    backlog->has_overflowed = held_bytes > backlog->max_bytes / 8 * 7;
    if (held_bytes > backlog->max_bytes)
        return;
    if (backlog->has_overflowed)
        sample.size_bytes = sizeof sample;
    compress(backlog, &sample, sizeof sample, ZSTD_e_continue);
    compress(backlog, stacks, sample.size_bytes - sizeof sample, ZSTD_e_continue);
    backlog->n_samples++;
}

void vt_backlog_add(struct vt_backlog *backlog, const uint8_t *bytes, size_t size_bytes)
{
    struct vt_sample sample;

    for (size_t at = 0; size_bytes - at >= sizeof sample; at += sample.size_bytes) {
        memcpy(&sample, bytes + at, sizeof sample);
        if (sample.size_bytes < sizeof sample || sample.size_bytes > size_bytes - at)
            return;
        if (is_sound(&sample))
            hold(backlog, sample, bytes + at + sizeof sample);
    }
}

static void decompress(struct reader *it, void *bytes, size_t size_bytes)
{
    const struct vt_backlog *backlog = it->backlog;
    ZSTD_outBuffer output = {bytes, size_bytes, 0};

    while (output.pos < output.size) {
        if (it->block.pos == it->block.size && it->n_blocks_read < backlog->blocks->len) {
            const void *block = backlog->blocks->pdata[it->n_blocks_read++];
            bool is_last = it->n_blocks_read == backlog->blocks->len;

            it->block = (ZSTD_inBuffer){block, is_last ? backlog->last_block.pos : BLOCK_BYTES, 0};
        }

        size_t result = ZSTD_decompressStream(it->decompressor, &output, &it->block);

        if (ZSTD_isError(result))
            g_error("cannot decompress samples: %s", ZSTD_getErrorName(result));
    }
}

void vt_backlog_read(struct vt_backlog *backlog, vt_backlog_fn *fn, void *context)
{
    if (backlog->compressor)
        compress(backlog, NULL, 0, ZSTD_e_end);
    g_clear_pointer(&backlog->compressor, ZSTD_freeCCtx);

    struct reader reader = {.backlog = backlog, .decompressor = ZSTD_createDCtx()};
    g_autofree uint8_t *stacks = g_malloc(VT_SAMPLE_MAX_BYTES);
    struct vt_sample sample = {0};

    for (size_t i = 0; i < backlog->n_samples; i++) {
        decompress(&reader, &sample, sizeof sample);
        decompress(&reader, stacks, sample.size_bytes - sizeof sample);
        fn(context, &sample, sample.size_bytes > sizeof sample ? stacks : NULL);
    }
    ZSTD_freeDCtx(reader.decompressor);
}
