#include "decoder/flow/feeder.h"

struct vt_feeder {
    struct vt_flow_options options;
    vt_stretch_fn *fn;
    void *context;
    struct vt_batch batch;

    /* A chunk waits for the next, which says how it ends. */
    struct vt_chunk waiting;
    uint8_t *bytes;
};

struct vt_feeder *vt_feeder_new(const struct vt_flow_options *options, vt_stretch_fn *fn,
                                void *context)
{
    struct vt_feeder *feeder = g_new(struct vt_feeder, 1);

    *feeder = (struct vt_feeder){.options = *options, .fn = fn, .context = context};
    return feeder;
}

static void decode_waiting(struct vt_feeder *feeder, const struct vt_chunk *next)
{
    if (!feeder->bytes)
        return;

    g_autoptr(vt_flow) flow = vt_flow_new(&feeder->options, &feeder->waiting,
                                          feeder->bytes + feeder->waiting.size_bytes, next);

    for (bool more = true; more;) {
        more = vt_flow_read(flow, &feeder->batch);
        for (size_t i = 0; i < feeder->batch.n_stretches; i++)
            feeder->fn(feeder->context, &feeder->batch.stretches[i]);
    }
}

void vt_feeder_add(void *pointer, const struct vt_chunk *chunk)
{
    struct vt_feeder *feeder = pointer;

    decode_waiting(feeder, chunk);
    feeder->bytes = g_realloc(feeder->bytes, chunk->size_bytes + VT_SEAM_MAX_BYTES);
    feeder->waiting = *chunk;
    feeder->waiting.bytes = memcpy(feeder->bytes, chunk->bytes, chunk->size_bytes);
}

void vt_feeder_finish(struct vt_feeder *feeder)
{
    decode_waiting(feeder, NULL);
    vt_batch_finish(&feeder->batch);
    g_free(feeder->bytes);
    g_free(feeder);
}
