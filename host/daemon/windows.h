#pragma once

/* A VM has one window at a time. The runner of its first session records it; others whose filters
 * match may join, and each gets a capture of its own part. */

#include "host/daemon/sessions.h"

struct vt_window_share;

/* Opens a window for a session that was admitted, or has it join one. Returns true too if it has to
 * wait. */
bool vt_windows_place(struct vt_daemon_session *session, GError **error);

/* Takes a message of the runner's. The last one frees the window and its sessions. */
void vt_window_hear(struct vt_window_share *window, json_object *message);

/* Ends a session's part, for a static reason. If the window has not opened, it fails with `error`.
 */
void vt_window_leave(struct vt_daemon_session *session, const char *why, const GError *error);

/* Has its closed window stored as it is, once no other session wants the code. */
void vt_window_give_up(struct vt_daemon_session *session);

/* The session's own runner has failed. */
void vt_window_lose_runner(struct vt_daemon_session *session, const GError *error);

bool vt_window_is_closed(const struct vt_window_share *window);
bool vt_windows_use_hardware(const struct vt_daemon *daemon);
uint64_t vt_windows_memory_bytes(const struct vt_daemon *daemon);

/* Fills in what the facts say of requests. */
void vt_windows_describe(const struct vt_daemon *daemon, struct vt_host_facts *facts);
