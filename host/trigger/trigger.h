#pragma once

/* A trigger is a condition such as `wait > 5ms` or `chain(a, b)`. A new kind is an entry in the
 * table in trigger.c, and its evaluator. */

#include "decoder/capture/capture.h"
#include "decoder/profile/fingerprint.h"
#include "host/error.h"
#include "hv/perf/host-events.h"

#define VT_TRIGGER_MAX_BYTES 1024
#define VT_TRIGGER_MAX_FUNCTIONS 2
#define VT_TRIGGER_MIN_WINDOW_NS INT64_C(10000000)
#define VT_TRIGGER_MAX_WINDOW_NS INT64_C(60000000000)
#define VT_TALLY_BINS 10

struct vt_trigger {
    const struct vt_trigger_kind *kind;
    char *text; /* as it was given */
    char *functions[VT_TRIGGER_MAX_FUNCTIONS];
    double limit; /* in nanoseconds, in a second, or as a share */
};

typedef struct vt_trigger vt_trigger;

/* What an evaluator of windows carries from one to the next. It starts as all zeros. */
struct vt_trigger_state {
    struct vt_baseline baseline;
    float variance; /* of the baseline, if that is of samples */
    uint32_t n_windows;
};

/* It has only numbers, since it may come from a process that has read a guest's data. */
struct vt_trigger_result {
    uint32_t has_fired;
    uint32_t vcpu;
    uint32_t is_at_least; /* only a part of the value was seen */
    double value;         /* in the unit of the limit */
    double error;         /* how much of that may be chance; 0 unless it is from samples */

    /* Of a window. */
    double coverage;
    uint64_t n_seen; /* of whatever it looks at, such as calls */
    struct vt_trigger_state state;
};

/* What an evaluator of host events keeps between them. */
struct vt_tally {
    uint64_t tsc_hz;
    GArray *since_tscs; /* by vCPU; zero-filled */
    uint64_t newest_bin, bins[VT_TALLY_BINS];
};

enum vt_unit {
    VT_UNIT_NONE,
    VT_UNIT_DURATION,
    VT_UNIT_RATE,
    VT_UNIT_SHARE,
};

/* Each has one of the three evaluators. */
struct vt_trigger_kind {
    const char *name, *example;
    unsigned n_functions;
    enum vt_unit unit;
    bool takes_samples; /* its windows need no PT */
    bool needs_wakes;   /* its events are to have `woken_tsc` */

    /* Hears each vCPU's events in order, but one vCPU's may come before another's earlier ones. */
    void (*evaluate_event)(const struct vt_trigger *trigger, struct vt_tally *tally, unsigned vcpu,
                           const struct vt_host_event *event, struct vt_trigger_result *verdict);
    /* Of the VT_ALARM_* that libvirt raises. Returns why it fires, or NULL. */
    const char *(*evaluate_alarm)(const char *alarm);
    /* Runs only in the analyser. The verdict comes with the last one's state. */
    bool (*evaluate_window)(const struct vt_trigger *trigger, struct vt_capture *capture,
                            struct vt_trigger_result *verdict, GError **error);

    /* Puts a verdict that has fired into words. */
    char *(*explain)(const struct vt_trigger *trigger, const struct vt_trigger_result *verdict);
};

/* A failure is a usage error. */
struct vt_trigger *vt_trigger_parse(const char *text, GError **error);
void vt_trigger_free(struct vt_trigger *trigger);

/* "host" or "windows". */
const char *vt_trigger_evaluated_on(const struct vt_trigger *trigger);

void vt_tally_init(struct vt_tally *tally, uint64_t tsc_hz);
void vt_tally_finish(struct vt_tally *tally);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_trigger, vt_trigger_free)
