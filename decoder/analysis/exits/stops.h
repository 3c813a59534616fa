#pragma once

/* The places where each vCPU's flow left the guest. They name its VM exits. */

#include "decoder/capture/reader.h"

struct vt_stop {
    uint64_t tsc, ip;
    struct vt_space *space;
};

typedef struct vt_stops vt_stops;

struct vt_stops *vt_stops_new(const struct vt_capture *capture);
void vt_stops_free(struct vt_stops *stops);

/* A copy of `decoding` under which a pass over the flow also finds the stops. That pass must leave
 * the notes of the runs alone, and read no vCPU twice. */
struct vt_decoding vt_stops_tap(struct vt_stops *stops, const struct vt_decoding *decoding);

/* struct vt_stop, in the order of the flow. If no pass has read the vCPU, it is decoded now. The
 * caller drops the array, and asks once for each vCPU. */
GArray *vt_stops_take(struct vt_stops *stops, struct vt_capture *capture, unsigned vcpu,
                      const struct vt_decoding *decoding, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_stops, vt_stops_free)
