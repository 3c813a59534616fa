#pragma once

/* Rebuilds what a vCPU executed from its stream and the code. There are two engines; a consumer
 * sees the same steps from either. */

#include "decoder/flow/block.h"
#include "decoder/pt/chunk.h"
#include "decoder/pt/params.h"
#include "decoder/pt/seam.h"

enum vt_engine {
    VT_ENGINE_FAST,
    VT_ENGINE_LIBIPT,
};

/* Fine ticks are TSC ticks with this many fraction bits. Whole numbers add up to the same in any
 * order, so no result depends on how steps were grouped into runs. */
#define VT_FINE_BITS 16

#define VT_LOOKAHEAD 16

/* The runs between two timing packets. Their instructions share the time evenly. */
struct vt_stretch {
    uint64_t begin_tsc, end_tsc;
    uint64_t pace;              /* fine ticks for each instruction */
    struct vt_run *const *runs; /* as hints, VT_LOOKAHEAD more can be read too */
    uint32_t n_runs;
    bool is_marked; /* one of them is */
};

/* Runs last as long as their struct vt_codebook. */
typedef void vt_stretch_fn(void *context, const struct vt_stretch *stretch);

/* When the stretch had done this many of its instructions. */
static inline uint64_t vt_stretch_tsc(const struct vt_stretch *stretch, uint64_t done)
{
    return stretch->begin_tsc + (stretch->pace * done >> VT_FINE_BITS);
}

/* Stretches that follow each other. One that is all zeros is empty, and can be used many times. */
struct vt_batch {
    struct vt_stretch *stretches;
    size_t n_stretches;

    struct vt_run **runs;
    size_t runs_capacity, stretches_capacity;
};

void vt_batch_finish(struct vt_batch *batch);

/* From `tsc` on, the stream runs in `space`. For streams whose PIPs do not say so. */
struct vt_space_switch {
    uint64_t tsc;
    struct vt_space *space;
};

/* What decoding learns of one image and one CPU's streams. Flows share it, in any threads. */
struct vt_codebook {
    struct vt_image *image;
    struct vt_pt_params params;
    struct vt_landmarks landmarks;
    struct vt_blocks *blocks;
    struct vt_decode_cache *cache;
};

typedef struct vt_codebook vt_codebook;

struct vt_codebook *vt_codebook_new(struct vt_image *image, const struct vt_pt_params *params);
void vt_codebook_free(struct vt_codebook *book);

struct vt_flow_options {
    enum vt_engine engine;
    struct vt_codebook *book;
    const struct vt_space_switch *residents; /* in the order of time */
    size_t n_residents;
    size_t batch_runs; /* about how many go in a batch; 0 for the usual */
};

/* The flow of one chunk. It depends on no other but for the first packets of the next, so a
 * stream's chunks can be decoded in any order, or all at once. */
typedef struct vt_flow vt_flow;

/* The chunk may hold anything. Its bytes must outlast the flow, and end at `room`, where the flow
 * may write VT_SEAM_MAX_BYTES. `next` is NULL at the end of the stream. */
struct vt_flow *vt_flow_new(const struct vt_flow_options *options, const struct vt_chunk *chunk,
                            uint8_t *room, const struct vt_chunk *next);
void vt_flow_free(struct vt_flow *flow);

/* Fills the batch anew, and returns whether more is to come. */
bool vt_flow_read(struct vt_flow *flow, struct vt_batch *batch);

#define VT_FLOW_MAX_TOGETHER 12

/* The same for several flows of one codebook and engine. This is faster than one after the other,
 * since one goes on while another waits for memory. */
void vt_flow_read_together(struct vt_flow *const *flows, struct vt_batch *const *batches,
                           bool *more, unsigned count);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_codebook, vt_codebook_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_flow, vt_flow_free)
