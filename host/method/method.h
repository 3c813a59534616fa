#pragma once

/* A way to record a VM: what it costs, what it keeps others from, and what it adds to a recording.
 * Every recording has the host's events for each vCPU. Nothing outside this folder asks which
 * method it has.
 *
 * A recording calls the operations in this order. Only a round has more than one window.
 *
 *     open, prepare, { open_window, start, drain..., stop, flush, close_window }..., finish, close
 */

#include "host/recording/request.h"

struct vt_model;
struct vt_recording;

/* What has to be drained while a window is open. */
enum vt_draining {
    VT_DRAINING_ALL,    /* the host events as they come, and the method at short intervals */
    VT_DRAINING_METHOD, /* the method at short intervals; the host events can wait for the end */
    VT_DRAINING_NONE,
};

struct vt_method {
    const char *name;
    /* It holds the PT hardware: it has a mode, and excludes the other mode. */
    bool is_exclusive;
    bool holds_agent;         /* a VM's agent serves one recording at a time */
    bool costs_overhead;      /* so `pause` ends it */
    bool takes_samples;       /* at the request's rate, and each tick costs overhead */
    bool skips_exits;         /* its host events are only the switches */
    bool can_filter_function; /* it takes a request's `only_function` */
    double store_bytes_per_s; /* of a vCPU, for the room that is reserved at first */
    double held_sample_bytes; /* the room that the worker is given for each tick of a window */

    /* What each nanosecond of a window costs the VM; 0 where it costs no overhead. */
    double (*overhead)(const struct vt_model *model, enum vt_mode mode, double switches_per_s);

    /* Whether this host and this user can use the method, for any VM. */
    bool (*check_host)(GError **error);

    /* The size of each vCPU's buffer, by the request or by default; 0 if the method has none. */
    uint64_t (*buffer_bytes)(const struct vt_request *request, unsigned n_vcpus);

    /* What all its buffers map, if the vCPUs may use `n_cpus`. */
    uint64_t (*memory_bytes)(const struct vt_request *request, unsigned n_vcpus, unsigned n_cpus);

    /* The vCPUs' host events are open. The worker has not started, so its `job` can be changed. */
    bool (*open)(struct vt_recording *recording, GError **error);

    /* If the method holds the agent, the worker has now seen the guest. */
    bool (*prepare)(struct vt_recording *recording, GError **error);

    /* Opens the events and buffers of one window. */
    bool (*open_window)(struct vt_recording *recording, GError **error);

    /* Turns them on. The window begins when this returns. */
    enum vt_draining (*start)(struct vt_recording *recording);

    /* Called whenever the recording wakes in a window, after the host events were drained. */
    void (*drain)(struct vt_recording *recording);

    /* For a ring: appends a double for each buffer, which is how many times it has been filled. */
    void (*add_fills)(struct vt_recording *recording, GArray *fills);

    /* For a request: appends a struct vt_buffer_use for each buffer that can lose trace, as of
     * `tsc`. Only with `interrupts` may it disturb the guest. May be NULL. */
    void (*add_buffer_uses)(struct vt_recording *recording, uint64_t tsc, bool interrupts,
                            GArray *uses);

    /* Turns the events off, and does nothing slow. */
    void (*stop)(struct vt_recording *recording);

    /* Stores what is left in the buffers. All of the window's host events have been drained. */
    void (*flush)(struct vt_recording *recording);

    /* Frees what open_window() made, also if that failed. */
    void (*close_window)(struct vt_recording *recording);

    /* After the last window, and before the worker reads the capture. */
    void (*finish)(struct vt_recording *recording);

    /* Frees all. It is called after any failure too, even if open() was not reached. */
    void (*close)(struct vt_recording *recording);
};

extern const struct vt_method vt_method_pt, vt_method_sample;

/* Samples with all of the host's events, for `why`. */
extern const struct vt_method vt_method_sample_with_exits;

/* Host events only. The second also has the worker name the addresses of exits. */
extern const struct vt_method vt_method_host, vt_method_host_with_names;

/* All of them, and then NULL. */
extern const struct vt_method *const vt_methods[];

/* It depends on the request's scope, so ask again once policy has chosen that. */
const struct vt_method *vt_method_of(const struct vt_request *request);

/* Whether samples can serve the request, where PT is missing or busy. */
bool vt_method_may_fall_back(const struct vt_request *request);

/* Makes it a request for samples. Its `without_pt` is then new, and the caller's to free. */
void vt_method_fall_back(struct vt_request *request, const GError *of_pt);
