#pragma once

/* Records one window of one VM. */

#include "decoder/capture/writer.h"
#include "host/session/plan.h"

struct vt_session_hooks {
    /* A signalfd. A signal ends the window early; another gives up on the guest's code. */
    int signal_fd;
    /* Called when the window has opened, and when it has closed. */
    void (*opened)(void *context, const struct vt_capture_info *info);
    void (*closed)(void *context, const struct vt_capture_info *info);
    void *context;
};

/* Whether this host and this user can do it, for any VM. */
bool vt_session_check_host(const struct vt_request *request, GError **error);

/* Adds to the writer and fills in `info`; the caller commits. */
bool vt_session_record(const struct vt_request *request, struct vt_vm *vm, struct vt_writer *writer,
                       const struct vt_session_hooks *hooks, struct vt_capture_info *info,
                       GError **error);
