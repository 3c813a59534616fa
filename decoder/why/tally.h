#pragma once

/* Sums up one vCPU's exits. */

#include "decoder/analysis/exits/exit-reasons.h"
#include "decoder/analysis/exits/exits.h"
#include "decoder/analysis/samples/samples.h"
#include "decoder/why/flow-slices.h"

/* A function, or where that has no name an address. */
struct vt_tallied_site {
    struct vt_site site;
    uint64_t ip; /* of its first exit */
    uint64_t count;
};

struct vt_tallied_reason {
    const char *name;
    enum vt_exit_class class;
    uint64_t count, ticks;
    struct vt_tallied_site most; /* of them came from there */
    GHashTable *sites;
    GHashTable *addresses; /* private: of a thinned vCPU */
};

struct vt_exit_tally {
    GArray *reasons; /* the costliest first */
    uint64_t count;
    uint64_t n_passive; /* those that found it in its kernel, and that it did not ask for */
    /* Where the host's interrupts found it most often, of so many. */
    struct vt_tallied_reason samples;
    GArray *pauses; /* struct vt_interval: the time that pause-loop exits show it to have spun */
};

/* What names a program's addresses where the flow does not. */
struct vt_tally_names {
    const struct vt_flow_slices *slices;
    const struct vt_samples *samples; /* may be NULL */
    unsigned index;                   /* of the vCPU among theirs */
};

/* For the one vCPU of the selection. Clear it even if this fails. */
bool vt_exit_tally_read(struct vt_exit_tally *tally, struct vt_capture *capture,
                        const struct vt_selection *selection, const struct vt_decoding *decoding,
                        const struct vt_tally_names *names, GError **error);
void vt_exit_tally_clear(struct vt_exit_tally *tally);

/* Whether the guest stayed in its kernel and asked for nothing, but for a stray exit to 50 samples.
 */
static inline bool vt_exit_tally_is_passive(const struct vt_exit_tally *tally)
{
    return tally->count - tally->n_passive <= tally->samples.count / 50;
}
