#pragma once

/* What a capture holds of the host around its VM. Only those of `why` have any. */

#include "decoder/capture/capture.h"
#include "decoder/why/findings.h"

/* Time with one holder of a CPU, which is NULL if unknown. */
struct vt_held {
    const struct vt_culprit *holder;
    double ticks;
};

struct vt_wait {
    uint64_t begin_tsc, end_tsc;
    const struct vt_culprit *holder;
};

struct vt_host_reading {
    int vcpu;                   /* -1 for the VM */
    const char *subject, *name; /* interned; the first may be NULL */
    uint64_t value;
};

struct vt_surroundings {
    GHashTable *holders; /* struct vt_culprit, by id */
    GArray *readings;
    GHashTable *found; /* the first of those for each vCPU, subject and name */
};

bool vt_surroundings_read(struct vt_surroundings *surroundings, struct vt_capture *capture,
                          GError **error);
void vt_surroundings_clear(struct vt_surroundings *surroundings);

/* 0 if there is none. */
uint64_t vt_surroundings_value(const struct vt_surroundings *surroundings, int vcpu,
                               const char *subject, const char *name);

/* A vCPU's struct vt_wait, in order and apart; and the struct vt_held of its core's other threads.
 */
GArray *vt_surroundings_waits(const struct vt_surroundings *surroundings,
                              struct vt_capture *capture, unsigned vcpu, GError **error);
GArray *vt_surroundings_siblings(const struct vt_surroundings *surroundings,
                                 struct vt_capture *capture, unsigned vcpu, GError **error);
