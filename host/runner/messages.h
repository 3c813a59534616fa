#pragma once

/* What a job and its runner say to each other. Every talk begins alike:
 *
 *     FIND ──>                       <── FOUND
 *     RECORD_WINDOW, _ROUND or _RINGS ──>        <── QUEUED?, OPENED
 *
 *     a window:  SET_LENGTH, END, ABANDON ──>    <── WARNING ..., CLOSED    SAVE ──>    <── DONE
 *                <── WANT_ROOM   SET_LIMIT ──>
 *     a round:   BOOK ──>  <── SAMPLED ...  END ──>  <── CLOSED, DONE
 *     rings:     ARM ──>   <── GAUGED ...   END ──>  <── FROZEN
 *                KEEP ──>  <── CLOSED, JUDGED        SAVE ──>    <── DONE
 *
 * The runner may say FAILED at any time, and says ALIVE every few seconds. A member that a message
 * does not name is zero. Times without "unix" are of CLOCK_MONOTONIC. */

#include "host/policy/subject.h"
#include "host/recording/plan.h"
#include "hv/sample/usage.h"

#define VT_RUNNER_ALIVE_S 10
#define VT_RUNNER_MAX_BYTES (64u << 20)

enum vt_order_kind {
    VT_DO_FIND,          /* address, uri */
    VT_DO_RECORD_WINDOW, /* request, path, limit_bytes; that is 0 for no limit */
    VT_DO_RECORD_ROUND,  /* the same */
    VT_DO_RECORD_RINGS,  /* request, path */
    VT_DO_SET_LENGTH,    /* window_ns */
    VT_DO_SET_LIMIT,     /* limit_bytes, which may be what it had */
    VT_DO_BOOK,          /* at_ns, window_ns, vcpus */
    VT_DO_ARM,           /* window_ns, with_wakes, triggers */
    VT_DO_END,           /* why */
    VT_DO_ABANDON,       /* read no more of the guest's code */
    VT_DO_KEEP,          /* limit_bytes */
    VT_DO_SAVE,          /* parts */
};

enum vt_report_kind {
    VT_SAY_ALIVE,
    VT_SAY_FAILED,    /* error */
    VT_SAY_FOUND,     /* vm */
    VT_SAY_QUEUED,    /* another process records the VM */
    VT_SAY_OPENED,    /* at_ns, mode */
    VT_SAY_WANT_ROOM, /* limit_bytes */
    VT_SAY_WARNING,   /* warning */
    VT_SAY_SAMPLED,   /* start_unix_ns, window_ns, raw_bytes, vcpus */
    VT_SAY_GAUGED,    /* window_ns so far, reach_ns */
    VT_SAY_FROZEN,    /* window_ns, ended, decodes, verdicts */
    VT_SAY_CLOSED,    /* window_ns, ended, raw_bytes, mode. The buffers have gone */
    VT_SAY_JUDGED,    /* window_ns, verdicts */
    VT_SAY_DONE,      /* captures; and of a round, fingerprint */
};

/* A vCPU in a window of a round. */
struct vt_vcpu_use {
    uint64_t buffer_bytes;
    int node;
    uint64_t raw_bytes, exits;
};

struct vt_armed_trigger {
    int64_t watch;
    const char *when;
    const char *baseline; /* as the last verdict had it, or NULL */
};

struct vt_trigger_verdict {
    int64_t watch;
    const char *fired; /* why, or NULL */
    double coverage;
    uint64_t n_seen;
    const char *baseline;
    GError *error;
};

/* One capture that is to be made of a recording. */
struct vt_capture_part {
    const char *path, *user, *reason, *ended, *trigger, *fired;
    int64_t begin_ns, end_ns; /* within a window that is shared */
};

struct vt_saved_capture {
    json_object *description; /* NULL after an error */
    uint64_t size_bytes;
    GError *error;
};

struct vt_unusable_method {
    const char *name;
    GError *error;
};

struct vt_found_vm {
    struct vt_subject subject;
    const char *address;
    GArray *vcpus;   /* unsigned */
    unsigned n_cpus; /* that they may use */
    double switches_per_s;
    GArray *unusable; /* struct vt_unusable_method */
};

struct vt_runner_order {
    enum vt_order_kind kind;
    const char *address, *uri, *path, *why;
    struct vt_request request;
    uint64_t limit_bytes;
    int64_t at_ns, window_ns;
    bool with_wakes;
    GArray *vcpus;    /* struct vt_vcpu_use */
    GArray *triggers; /* struct vt_armed_trigger */
    GArray *parts;    /* struct vt_capture_part */

    json_object *source; /* of one that was parsed: it holds the texts */
};

struct vt_runner_report {
    enum vt_report_kind kind;
    int64_t cpu_ns; /* of the runner so far, with the workers that have ended */
    struct vt_tick_usage ticks;
    GError *error;
    struct vt_found_vm vm;
    enum vt_mode mode;
    int64_t at_ns, start_unix_ns, window_ns, reach_ns;
    uint64_t raw_bytes, limit_bytes;
    const char *ended, *warning;
    bool decodes;
    GArray *vcpus;       /* struct vt_vcpu_use */
    GArray *verdicts;    /* struct vt_trigger_verdict */
    GArray *captures;    /* struct vt_saved_capture: one for each part */
    GArray *fingerprint; /* uint64_t */

    json_object *source;
};

typedef struct vt_runner_order vt_runner_order;
typedef struct vt_runner_report vt_runner_report;

json_object *vt_runner_order_to_json(const struct vt_runner_order *order);
json_object *vt_runner_report_to_json(const struct vt_runner_report *report);

/* Both ends are the same program, so these cannot fail. What they return owns all its members. */
struct vt_runner_order *vt_runner_order_parse(json_object *message);
struct vt_runner_report *vt_runner_report_parse(json_object *message);
void vt_runner_order_free(struct vt_runner_order *order);
void vt_runner_report_free(struct vt_runner_report *report);

/* A copy that owns all its members. */
struct vt_runner_report *vt_runner_report_copy(const struct vt_runner_report *report);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_runner_order, vt_runner_order_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_runner_report, vt_runner_report_free)
