#pragma once

/* One Intel PT event and its buffer. CPL0 and CPL3 are always both traced. Its descriptor is
 * close-on-exec, and a forked child does not get its mappings. One thread at a time. */

#include "hv/perf/clock.h"
#include "hv/perf/pt_pmu.h"
#include "hv/perf/pt_sink.h"

#include <sys/types.h>

#define VT_PT_MIN_AUX_BYTES (16u << 10)

enum vt_pt_fill {
    VT_PT_FILL_DRAIN, /* wakes the reader at each quarter, and restarts after a loss */
    VT_PT_FILL_STOP,  /* fills once: enable, disable, then drain */
    VT_PT_FILL_RING,  /* overwrites itself: each drain is a snapshot */
};

/* Virtual addresses, of host and guest alike. The range may end at the top of the address space. */
struct vt_pt_range {
    uint64_t start;
    uint64_t size_bytes;
};

struct vt_pt_event_options {
    pid_t tid; /* the thread to follow, or 0 to trace all that runs on `cpu` */
    int cpu;
    uint64_t attr_config;
    size_t aux_bytes; /* a power of two, at least VT_PT_MIN_AUX_BYTES */
    enum vt_pt_fill fill;
    const struct vt_pt_range *ranges; /* trace only inside these; none means everywhere */
    unsigned n_ranges;
};

typedef struct vt_pt_event vt_pt_event;

/* Opens the event, disabled. REFUSED for perf_event_paranoid or the locked-memory limit, FAILED if
 * another program holds PT, UNSUPPORTED for filters that the CPU or the kernel will not take (open
 * it again without them), USAGE for a bad size. */
struct vt_pt_event *vt_pt_event_open(const struct vt_pt_pmu *pmu, const struct vt_clock *clock,
                                     const struct vt_pt_event_options *options, GError **error);
void vt_pt_event_close(struct vt_pt_event *event);

/* All the memory that an event with these options locks. */
size_t vt_pt_event_locked_bytes(const struct vt_pt_event_options *options);

/* Polls POLLIN when there is much to drain, and POLLHUP for ever once the thread has exited. */
int vt_pt_event_fd(const struct vt_pt_event *event);

/* After disabling, drain once more to get the rest. The time between a disable and a later enable
 * is not reported as a break. */
bool vt_pt_event_enable(struct vt_pt_event *event, GError **error);
bool vt_pt_event_disable(struct vt_pt_event *event, GError **error);

/* Hands the sink all that the kernel has published, which it does only when the event stops: at a
 * wake-up, a switch out, a publish, a flush or a disable. Returns how many bytes that was, or -1.
 *
 * DRAIN: after a loss, an enabled event is restarted, and the break says when.
 * STOP:  if the buffer filled, the last thing handed over is a FULL break with no on_again_tsc.
 * RING:  stops the event, hands over what is new since the last drain, oldest byte first, and
 *        restarts it if it was enabled. An OVERWRITTEN break comes first if the ring wrapped, and
 *        a FLUSH break last if it was restarted. Tracing is off while the sink runs, so copy. */
ssize_t vt_pt_event_drain(struct vt_pt_event *event, const struct vt_pt_sink *sink, GError **error);

/* Makes the kernel publish what the CPU has written, WITHOUT a break; then drain. The event is
 * stopped and started inside one interrupt on its CPU, as at a wake-up, so no guest instruction
 * runs untraced. For DRAIN events; does nothing to others, or while disabled. */
bool vt_pt_event_publish(struct vt_pt_event *event, GError **error);

/* Publishes by DISABLE and ENABLE, between which the guest runs untraced, then drains, with a FLUSH
 * break at the exact offset. Returns as vt_pt_event_drain(), which is all it does to an event that
 * is disabled or not a DRAIN event. */
ssize_t vt_pt_event_flush(struct vt_pt_event *event, const struct vt_pt_sink *sink, GError **error);

/* Whether a STOP event has been seen to fill, by a drain. If so, `by_tsc` is when the kernel
 * noticed: just after it filled, on a host that has PT interrupts. */
bool vt_pt_event_filled(const struct vt_pt_event *event, uint64_t *by_tsc);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_pt_event, vt_pt_event_close)
