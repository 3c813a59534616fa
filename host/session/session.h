#pragma once

/* Records one window of one VM. */

#include "decoder/capture/writer.h"
#include "host/session/plan.h"

#define VT_ENDED_BY_USER "interrupted"
#define VT_ENDED_BY_PAUSE "paused"

struct vt_orders {
    uint64_t window_ns;
    const char *end; /* why the window is to end now, or NULL; it must last */
    bool abandon;    /* give up on the guest's code too */
};

struct vt_session_hooks {
    /* Whenever `fd` is readable, `heed` is called, and may change the orders. */
    int fd;
    void (*heed)(void *context, struct vt_orders *orders);
    /* Called if another recording of the VM has to end first. May be NULL. */
    void (*queued)(void *context);
    /* Called when the window has opened, and when it has closed. */
    void (*opened)(void *context, const struct vt_capture_info *info);
    void (*closed)(void *context, const struct vt_capture_info *info);
    void *context;
};

/* Whether this host and this user can do it, for any VM. */
bool vt_session_check_host(const struct vt_request *request, GError **error);

/* Adds to the writer and fills in `info`; the caller says who asked, and commits. */
bool vt_session_record(const struct vt_request *request, struct vt_vm *vm, struct vt_writer *writer,
                       const struct vt_session_hooks *hooks, struct vt_capture_info *info,
                       GError **error);
