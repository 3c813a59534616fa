#pragma once

/* Private to decoder/convert/: another tool's recording, before it is cut into chunks. */

#include "decoder/capture/writer.h"
#include "decoder/convert/perf-file.h"
#include "decoder/flow/flow.h"

/* Bytes of a stream, within the input. */
struct vt_import_segment {
    const uint8_t *bytes;
    size_t size_bytes;
    bool after_loss;
};

struct vt_recorded_stream {
    unsigned vcpu;
    GArray *segments, *residents;
    struct vt_bytes snapshot; /* the last one, whole */
    uint64_t heard_tsc;       /* the time of its CPU's last record */
    bool ends_in_loss;
    bool is_partial; /* the CPU stopped tracing while VMX was on */
};

struct vt_foreign_recording {
    const char *path;
    struct vt_writer *writer;
    struct vt_capture_info *info;
    struct vt_image *image;
    GArray *streams;
    GArray *patches;        /* struct vt_patch: what the recording machine's kernel changed */
    GStringChunk *unpacked; /* the part of the input that was compressed */
    uint64_t near_tsc;
    bool compresses_returns;
    int64_t written_unix_s; /* when the input was last written; 0 for a pipe */
};

struct vt_recorded_stream *vt_foreign_recording_stream(struct vt_foreign_recording *recording,
                                                       unsigned vcpu);

/* Adds the streams of a perf.data, and to the image its processes and their maps. */
bool vt_foreign_recording_read_perf(struct vt_foreign_recording *recording, struct vt_bytes bytes,
                                    GError **error);

/* Maps a file; reads a pipe, or standard input for "-". */
GBytes *vt_import_load(const char *path, GError **error);
