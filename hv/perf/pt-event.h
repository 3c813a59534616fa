#pragma once

/* One Intel PT event and its buffer. CPL0 and CPL3 are always both traced. Its descriptor is
 * close-on-exec, and a forked child does not get its mappings. One thread may drain it while
 * another disables it. */

#include "hv/perf/pt-pmu.h"
#include "hv/perf/pt-sink.h"

#include <sched.h>
#include <sys/types.h>

#define VT_PT_MIN_AUX_BYTES (16u << 10)

/* An event also has a ring of records: each switch out writes one of 32 bytes. */
#define VT_PT_RECORDS_BYTES (64u << 10)

enum vt_pt_fill {
    VT_PT_FILL_DRAIN, /* wakes the reader at each quarter, and restarts after a loss */
    VT_PT_FILL_STOP,  /* fills once: enable, disable, then drain */
    VT_PT_FILL_RING,  /* overwrites itself: enable, disable, then drain */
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
    const cpu_set_t *node_cpus; /* a thread's buffer is to lie on their node; may be NULL */
};

typedef struct vt_pt_event vt_pt_event;

/* Opens the event, disabled. REFUSED for perf_event_paranoid or the locked-memory limit, FAILED if
 * another program holds PT, UNSUPPORTED for filters that the CPU or the kernel will not take (open
 * it again without them), USAGE for a bad size. */
struct vt_pt_event *vt_pt_event_open(const struct vt_pt_pmu *pmu,
                                     const struct vt_pt_event_options *options, GError **error);
void vt_pt_event_close(struct vt_pt_event *event);

/* Polls POLLIN when there is much to drain, and POLLHUP for ever once the thread has exited. */
int vt_pt_event_fd(const struct vt_pt_event *event);

/* After disabling, drain once more to get the rest. */
void vt_pt_event_enable(struct vt_pt_event *event);
void vt_pt_event_disable(struct vt_pt_event *event);

/* Of a DRAIN event: disables it, and has a PAUSED break follow what it has written. It may be
 * enabled again at once. */
void vt_pt_event_pause(struct vt_pt_event *event);

/* How much it has published so far. Any thread may ask; but not of a RING. */
uint64_t vt_pt_event_written_bytes(const struct vt_pt_event *event);

/* Hands the sink all that the kernel has published, which it does only when the event stops: at a
 * wake-up, a switch out, a publish or a disable. Returns how many bytes that was.
 *
 * DRAIN: after a loss, an enabled event is restarted.
 * STOP:  disable it first. If the buffer filled, a FULL break comes last.
 * RING:  disable it first. If the ring wrapped, an OVERWRITTEN break comes first. */
size_t vt_pt_event_drain(struct vt_pt_event *event, const struct vt_pt_sink *sink);

/* Makes the kernel publish what the CPU has written, for a host whose wake-ups do not come. Unlike
 * DISABLE and ENABLE it leaves no hole: __perf_event_period() stops and starts the event inside one
 * interrupt on its CPU, so no guest instruction runs in between. */
void vt_pt_event_publish(struct vt_pt_event *event);

/* Of a RING, which goes on running: how much was published since the last call. If it has gone all
 * the way round meanwhile, that counts as once. */
size_t vt_pt_event_gauge(struct vt_pt_event *event);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_pt_event, vt_pt_event_close)
