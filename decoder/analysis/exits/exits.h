#pragma once

/* Each VM exit, with what it cost and the guest code that it came from. */

#include "decoder/analysis/exits/stops.h"
#include "decoder/analysis/selection.h"

/* The texts are interned, and each may be NULL. Without PT, only the kernel's code has names. */
struct vt_site {
    const char *function, *module, *process;
    int64_t pid; /* -1 if unknown */
};

struct vt_exit {
    unsigned vcpu;
    uint64_t tsc;
    int64_t reason;
    /* On a CPU in KVM or QEMU, until the next entry. After a halt, that includes KVM's polling. */
    uint64_t cost_ticks;
    uint64_t ip; /* 0 if it is outside the scope */
    struct vt_site site;
};

typedef void vt_exit_fn(void *context, const struct vt_exit *exit);

/* One vCPU's after the other's, in the order of time. */
bool vt_exits_each(struct vt_capture *capture, const struct vt_selection *selection,
                   const struct vt_decoding *decoding, vt_exit_fn *fn, void *context,
                   GError **error);

/* The same, with the stops that an earlier pass has found, so that the trace is decoded once. */
bool vt_exits_each_at(struct vt_stops *stops_of_all, struct vt_capture *capture,
                      const struct vt_selection *selection, const struct vt_decoding *decoding,
                      vt_exit_fn *fn, void *context, GError **error);

/* Names an address. The process is that of the space. */
struct vt_site vt_site_at(const struct vt_image *image, struct vt_space *space, uint64_t ip);
