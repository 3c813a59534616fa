#pragma once

/* Private to decoder/convert/: another tool's recording, before it is cut into chunks. */

#include "decoder/capture/writer.h"
#include "decoder/flow/flow.h"

/* Bytes of a stream, within the mapped input. */
struct vt_segment {
    const uint8_t *bytes;
    size_t size_bytes;
    bool after_loss;
};

struct vt_recorded_stream {
    unsigned vcpu;
    GArray *segments, *residents;
};

struct vt_recording {
    const char *path;
    struct vt_writer *writer;
    struct vt_capture_info *info;
    struct vt_image *image;
    GArray *streams;
    uint64_t near_tsc;
    bool compresses_returns;
};

struct vt_recorded_stream *vt_recording_stream(struct vt_recording *recording, unsigned vcpu);

/* Adds the streams of a perf.data, and to the image its processes and their maps. */
bool vt_recording_read_perf(struct vt_recording *recording, const uint8_t *bytes, size_t size_bytes,
                            GError **error);
