#include "decoder/capture/chunk-packer.h"

#include <zstd.h>

#define USUAL_LEVEL 1

/* It leaves literals as they are. Lower levels gain little time, and lose much of the ratio. */
#define HURRIED_LEVEL (-1)
#define HURRIED_MIN_MATCH 7
#define HURRIED_HASH_LOG 14

struct vt_chunk_packer {
    ZSTD_CCtx *zstd;
    void *frame;
    size_t capacity;
};

struct vt_chunk_packer *vt_chunk_packer_new(bool hurries)
{
    struct vt_chunk_packer *packer = g_new0(struct vt_chunk_packer, 1);

    packer->zstd = ZSTD_createCCtx();
    if (!packer->zstd)
        g_error("failed to allocate a compressor");
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_compressionLevel,
                           hurries ? HURRIED_LEVEL : USUAL_LEVEL);
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_minMatch, hurries ? HURRIED_MIN_MATCH : 0);
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_hashLog, hurries ? HURRIED_HASH_LOG : 0);
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_checksumFlag, 1);
    return packer;
}

void vt_chunk_packer_free(struct vt_chunk_packer *packer)
{
    ZSTD_freeCCtx(packer->zstd);
    g_free(packer->frame);
    g_free(packer);
}

GVariant *vt_chunk_packer_pack(struct vt_chunk_packer *packer, const struct vt_chunk *chunk)
{
    if (packer->capacity < ZSTD_compressBound(chunk->size_bytes)) {
        packer->capacity = ZSTD_compressBound(chunk->size_bytes);
        g_free(packer->frame);
        packer->frame = g_malloc(packer->capacity);
    }

    size_t size = ZSTD_compress2(packer->zstd, packer->frame, packer->capacity, chunk->bytes,
                                 chunk->size_bytes);

    /* With that much room, only its own memory can be lacking. */
    if (ZSTD_isError(size))
        g_error("failed to allocate memory to compress a chunk");
    return g_variant_new("(xtxtt@ay)", (int64_t)chunk->vcpu, chunk->turn, (int64_t)chunk->joint,
                         chunk->begin_tsc, chunk->end_tsc,
                         g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, packer->frame, size, 1));
}
