#pragma once

/* Records one VM: one window, a round of many short ones, or a ring. */

#include "decoder/capture/writer.h"
#include "host/recording/plan.h"
#include "host/recording/surroundings/holders.h"
#include "hv/perf/host-events.h"
#include "hv/sample/usage.h"

#define VT_ENDED_BY_USER "interrupted"
#define VT_ENDED_BY_PAUSE "paused"
#define VT_ENDED_BY_STOP "vm-stopped"

/* A window of a round. */
struct vt_scheduled_window {
    int64_t at_us; /* of CLOCK_MONOTONIC */
    uint64_t window_ns;
    struct vt_scheduled_vcpu {
        uint64_t buffer_bytes;
        int node;
        uint64_t raw_bytes, exits; /* once it has closed */
    } vcpus[];                     /* as many as the request has */
};

/* What the caller has told the recording so far. */
struct vt_recording_commands {
    GQueue scheduled_windows; /* of a round; the recording frees them */
    uint64_t window_ns;
    const char *end;      /* why the window is to end now, or NULL; it must last */
    bool abandon;         /* give up on the guest's code too */
    uint64_t limit_bytes; /* the answer to `want_room`, until it is taken */
};

struct vt_recording_hooks {
    /* Whenever `fd` is readable, `poll_commands` is called, and may change the commands. */
    int fd;
    void (*poll_commands)(void *context, struct vt_recording_commands *commands);
    /* Called if another recording of the VM has to end first. May be NULL. */
    void (*queued)(void *context);
    /* Called when the window has opened, and when it has closed. */
    void (*opened)(void *context, const struct vt_capture_info *info);
    void (*closed)(void *context, const struct vt_capture_info *info);
    void *context;
    /* Of a round, in which `opened` means that it is ready for windows, and `closed` that it has
     * ended. `window_ns` is then what the window came to. */
    void (*window_closed)(void *context, const struct vt_scheduled_window *window,
                          int64_t start_unix_ns);
    /* These may be NULL. */
    vt_neighbour_fn *neighbour_named;
    void (*want_room)(void *context, uint64_t limit_bytes);
    void (*ticked)(void *context, const struct vt_tick_usage *usage);
    void (*warn)(void *context, const char *warning); /* that cannot wait for the capture */
};

/* Adds to the writer and fills in `info`; the caller says who asked, and commits. */
bool vt_recording_run(const struct vt_request *request, struct vt_vm *vm, struct vt_writer *writer,
                      const struct vt_recording_hooks *hooks, struct vt_capture_info *info,
                      GError **error);

/* The same for the windows that are scheduled, until it is told to end. The request must name its
 * vCPUs and its mode. If `info->windows` is 0, there is nothing to commit. */
bool vt_recording_run_round(const struct vt_request *request, struct vt_vm *vm,
                            struct vt_writer *writer, const struct vt_recording_hooks *hooks,
                            struct vt_capture_info *info, GError **error);

/* A ring's capture holds no more than this. */
#define VT_RING_MAX_REACH_NS INT64_C(120000000000)

/* They get the context of the recording's hooks. */
struct vt_ring_hooks {
    void (*event)(void *context, unsigned vcpu, const struct vt_host_event *event);
    /* Called often, after the events so far. `fills` says how many times each of the rings has been
     * filled: a vCPU has one for its trace and one for its host events. */
    void (*poll)(void *context, const double *fills, unsigned n_fills,
                 struct vt_recording_commands *commands);
    /* Called once the rings have stopped. Nothing has been sieved or written yet. */
    void (*frozen)(void *context, const struct vt_capture_info *info);
};

/* Lets rings overwrite themselves until the window ends, in thread mode and under no lock. The
 * window in `info` is then the part that is whole on every vCPU; `held_ns` is the most on any. */
bool vt_recording_run_ring(const struct vt_request *request, struct vt_vm *vm,
                           struct vt_writer *writer, const struct vt_recording_hooks *hooks,
                           const struct vt_ring_hooks *ring, struct vt_capture_info *info,
                           uint64_t *held_ns, GError **error);
