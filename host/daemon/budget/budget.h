#pragma once

/* The daemon's side of the budget: it measures, has each slot planned, carries the plan out, and
 * puts requests first. It sleeps while nothing is profiled and nothing has been spent. */

#include "host/daemon/sessions.h"

/* Reads the books that the daemon before has left. */
struct vt_budget *vt_budget_new(struct vt_daemon *daemon);
void vt_budget_reload(struct vt_budget *budget);

/* Ends the rounds that are no longer allowed. */
void vt_budget_review(struct vt_budget *budget);

/* Ends the round of a VM, or with NULL all. `why` must be static. */
void vt_budget_seal(struct vt_budget *budget, const struct vt_subject *subject, const char *why);

/* Drops those that are left, as the daemon exits. */
void vt_budget_close(struct vt_budget *budget);

bool vt_budget_has_rounds(const struct vt_budget *budget);
uint64_t vt_budget_rounds_bytes(const struct vt_budget *budget);

/* The mode that a session asks for; or for AUTO the one in use, if that will serve. */
enum vt_mode vt_budget_choose_mode(struct vt_budget *budget,
                                   const struct vt_daemon_session *session);

/* Refuses a session that would pass the overhead of its VM, or in core mode of one on its CPUs. */
bool vt_budget_admit(struct vt_budget *budget, const struct vt_daemon_session *session,
                     enum vt_mode mode, GError **error);

/* Ends the rounds that stand in a request's way: its VM's unless that is NULL, those in another
 * mode unless that is AUTO, and as many as take more than `left_bytes`. Returns whether they have
 * all gone. */
bool vt_budget_make_way(struct vt_budget *budget, const struct vt_subject *subject,
                        enum vt_mode mode, uint64_t left_bytes);

/* Holds what a session's window is to cost, until that is redeemed for what it did. */
struct vt_promise *vt_budget_promise(struct vt_budget *budget,
                                     const struct vt_daemon_session *session, enum vt_mode mode);
void vt_promise_lengthen(struct vt_promise *promise, uint64_t window_ns);
void vt_promise_redeem(struct vt_promise *promise, uint64_t window_ns);

/* Of a session, for each of the VM's vCPUs. */
void vt_budget_charge_cpu(struct vt_budget *budget, const struct vt_subject *subject,
                          int64_t cpu_ns);

/* As in books.h. A watch is always in thread mode. */
bool vt_budget_has_room_for_trigger(struct vt_budget *budget, const struct vt_subject *subject,
                                    double rate, uint64_t window_ns);
bool vt_budget_is_overdrawn(struct vt_budget *budget, const struct vt_subject *subject);
void vt_budget_charge_watch(struct vt_budget *budget, const struct vt_subject *subject, double rate,
                            int64_t traced_ns, int64_t cpu_ns);

/* The share of a VM's `overhead` that a request could have now. */
double vt_budget_spare(const struct vt_budget *budget, const struct vt_subject *subject);

/* Counts a watch's window, once that has closed. */
void vt_budget_count_window(struct vt_budget *budget, const struct vt_subject *subject);

bool vt_budget_show(struct vt_connection *client, json_object *request, GError **error);
bool vt_budget_list_rounds(struct vt_connection *client, json_object *request, GError **error);
