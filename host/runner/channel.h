#pragma once

/* Private to the runner: its end of the socket, and what it has been told. */

#include "host/recording/recording.h"
#include "host/runner/messages.h"
#include "host/service/line.h"

struct vt_runner {
    struct vt_line_socket input;

    /* Another thread says that the runner is alive. */
    struct vt_line_socket output;
    GThread *heartbeat;
    GMutex mutex;
    GCond is_over_changed;
    bool is_over;
    struct vt_tick_usage ticks;

    /* Orders that have come during the recording, until they are taken. */
    struct vt_runner_order *save, *arm;

    /* From the order to record, which must last while these are in use. */
    const struct vt_request *request;
    const char *path;
    struct vt_writer *writer;
    struct vt_recording_hooks hooks;

    json_object *neighbours; /* the other VMs that its capture names; NULL for none */
    void *recording;         /* for the hooks of its kind */
};

/* Takes over the socket. */
void vt_runner_init(struct vt_runner *runner, int fd);
void vt_runner_finish(struct vt_runner *runner);

/* It fills in `cpu_ns` and `ticks`. */
void vt_runner_say(struct vt_runner *runner, struct vt_runner_report *report);

/* These wait, and return NULL if the job has gone. The second passes over other orders. */
struct vt_runner_order *vt_runner_hear(struct vt_runner *runner);
struct vt_runner_order *vt_runner_await(struct vt_runner *runner, enum vt_order_kind kind);

bool vt_runner_prepare(struct vt_runner *runner, const struct vt_runner_order *order,
                       GError **error);

/* An array of struct vt_saved_capture, which owns their members. */
GArray *vt_saved_captures_new(void);

/* Adds a capture that has been committed, or else the error. Returns its description, or NULL. */
json_object *vt_runner_describe(const struct vt_runner *runner, const char *path,
                                const struct vt_capture_info *info, GArray *captures);

/* Gives the description who asked for this part, and why. */
void vt_capture_part_apply(const struct vt_capture_part *part, struct vt_capture_info *info);
