#pragma once

/* Private to the sieve: writes one vCPU's stream, and cuts it into chunks. */

#include "decoder/pt/chunk.h"
#include "decoder/pt/clock.h"

/* What a PSB+ or an entry has to say. */
struct vt_cpu_state {
    struct vt_pt_clock clock;
    uint64_t root;
    enum vt_exec_mode mode;
};

struct vt_stream_writer {
    struct vt_chunk chunk;
    uint8_t *buffer;
    size_t capacity;
    size_t usual_bytes, most_bytes; /* from which a chunk is cut at an entry, and at a PSB */
    size_t psb_offset;
    uint64_t last_ip, entered_root;
    unsigned bus_ratio;
    bool enabled;

    vt_chunk_fn *fn;
    void *context;
};

void vt_stream_writer_copy(struct vt_stream_writer *out, const uint8_t *bytes, size_t size);
void vt_stream_writer_ip(struct vt_stream_writer *out, unsigned opcode, uint64_t ip);
void vt_stream_writer_time(struct vt_stream_writer *out, const struct vt_pt_clock *clock);
void vt_stream_writer_root(struct vt_stream_writer *out, uint64_t root);

/* Turns tracing on at `ip`. */
void vt_stream_writer_enter(struct vt_stream_writer *out, const struct vt_cpu_state *state,
                            uint64_t ip);

/* Turns tracing off, with no IP. */
void vt_stream_writer_leave(struct vt_stream_writer *out, uint64_t tsc);

/* A PSB+ while tracing is on, at `ip`. */
void vt_stream_writer_sync(struct vt_stream_writer *out, const struct vt_cpu_state *state,
                           uint64_t ip);

/* Hands over the chunk; the next follows it with `joint`. If tracing is on, this is a loss, and
 * an OVF keeps a decoder from running on past the last packet. */
void vt_stream_writer_cut(struct vt_stream_writer *out, enum vt_chunk_joint joint, uint64_t tsc);

/* Hands over the chunk and frees its memory, unless tracing is on. */
void vt_stream_writer_release(struct vt_stream_writer *out);
