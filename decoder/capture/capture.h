#pragma once

/* Reads a capture. The file may come from anywhere, and is treated as hostile. */

#include "decoder/capture/format.h"
#include "decoder/error.h"
#include "decoder/flow/flow.h"

struct vt_gap {
    unsigned vcpu;
    const char *cause; /* interned */
    uint64_t begin_tsc, end_tsc;
};

typedef void vt_capture_event_fn(void *context, const struct vt_capture_event *event);

struct vt_capture {
    char *path;
    struct vt_capture_info info;
    GArray *vcpus; /* unsigned, rising */
    GArray *gaps;  /* struct vt_gap */
    GPtrArray *warnings;
    struct vt_image *image;

    struct sqlite3 *db;
    GHashTable *spaces; /* by their ids in the file */
};

typedef struct vt_capture vt_capture;

struct vt_capture *vt_capture_open(const char *path, GError **error);
void vt_capture_close(struct vt_capture *capture);

bool vt_capture_read_chunks(struct vt_capture *capture, unsigned vcpu, vt_chunk_fn *fn,
                            void *context, GError **error);

/* In the order of time. */
bool vt_capture_read_events(struct vt_capture *capture, unsigned vcpu, vt_capture_event_fn *fn,
                            void *context, GError **error);

/* Decodes one vCPU. `blocks` must be of the capture's image. */
bool vt_capture_decode(struct vt_capture *capture, unsigned vcpu, enum vt_engine engine,
                       struct vt_blocks *blocks, vt_stretch_fn *fn, void *context, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_capture, vt_capture_close)
