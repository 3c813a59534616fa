#include "host/watch/group.h"

#include "host/values.h"

#define FIRST_RETRY_NS (2 * VT_SECOND_NS)
#define MAX_RETRY_DOUBLINGS 5u

static void snapshot_free(void *pointer)
{
    struct vt_watch_snapshot *snapshot = pointer;

    vt_caller_unref(snapshot->caller);
    g_free(snapshot->reason);
    g_free(snapshot);
}

struct vt_watch_group *vt_watch_group_new(const struct vt_job_env *env,
                                          const struct vt_watch *first)
{
    struct vt_watch_group *group = g_new(struct vt_watch_group, 1);

    *group = (struct vt_watch_group){.env = env,
                                     .subject = vt_subject_copy(first->subject),
                                     .address = g_strdup(first->address),
                                     .scope = first->request.scope,
                                     .method = first->request.method,
                                     .members = g_ptr_array_new(),
                                     .snapshots = g_ptr_array_new_with_free_func(snapshot_free)};
    return group;
}

void vt_watch_group_free(struct vt_watch_group *group)
{
    g_ptr_array_unref(group->members);
    g_ptr_array_unref(group->snapshots);
    g_free(group->subject);
    g_free(group->address);
    g_free(group->trouble);
    g_free(group);
}

struct vt_request vt_watch_group_request(const struct vt_watch_group *group)
{
    struct vt_request request = {.has_scope = true,
                                 .scope = group->scope,
                                 .method = group->method,
                                 .mode = VT_MODE_THREAD,
                                 .fill = VT_PT_FILL_RING};

    if (group->method == VT_METHOD_SAMPLE) {
        request.rate_hz = vt_request_rate_for(group->needs.window_ns ?: UINT64_MAX);
        request.without_pt = "this host could not use Intel PT when the watch was added.";
    }
    return request;
}

const struct vt_method *vt_watch_group_method(const struct vt_watch_group *group)
{
    struct vt_request request = vt_watch_group_request(group);

    return vt_method_of(&request);
}

double vt_watch_group_rate(const struct vt_watch_group *group)
{
    struct vt_request request = vt_watch_group_request(group);

    return vt_accounts_rate(group->env->accounts, group->subject, &request, VT_MODE_THREAD,
                            group->switches_per_s);
}

bool vt_watch_group_wants_capture(const struct vt_watch_group *group)
{
    bool wants = false;

    for (unsigned i = 0; i < group->members->len; i++)
        wants |= vt_watch_group_member(group, i)->fired != NULL;
    for (unsigned i = 0; i < group->snapshots->len; i++)
        wants |= ((const struct vt_watch_snapshot *)group->snapshots->pdata[i])->is_taken;
    return wants;
}

void vt_watch_group_deliver(struct vt_watch_group *group, const char *capture_id)
{
    for (unsigned i = group->snapshots->len; i-- > 0;) {
        const struct vt_watch_snapshot *snapshot = group->snapshots->pdata[i];

        if (!snapshot->is_taken)
            continue;
        snapshot->done(snapshot->context, capture_id, NULL);
        g_ptr_array_remove_index(group->snapshots, i);
    }
}

void vt_watch_group_fail_snapshots(struct vt_watch_group *group, const GError *error)
{
    for (unsigned i = 0; i < group->snapshots->len; i++) {
        const struct vt_watch_snapshot *snapshot = group->snapshots->pdata[i];
        struct vt_operation operation = {.name = "snapshot",
                                         .caller = snapshot->caller,
                                         .subject = group->subject,
                                         .reason = snapshot->reason};

        vt_access_log_error(group->env->access, &operation, error);
        snapshot->done(snapshot->context, NULL, error);
    }
    g_ptr_array_set_size(group->snapshots, 0);
}

/* A watch that has never run is not left behind to fail in silence. */
static void reject(struct vt_watch *watch, const GError *error)
{
    struct vt_watch_group *group = g_steal_pointer(&watch->group);
    struct vt_request request;
    struct vt_operation operation = vt_watch_operation(watch, &request);

    vt_access_log_error(group->env->access, &operation, error);
    g_ptr_array_remove(group->members, watch);
    watch->is_rejected = group->is_changed = true;
    vt_watch_answer(watch, error);
}

void vt_watch_group_fail(struct vt_watch_group *group, const char *reason, const GError *error)
{
    if (g_strcmp0(group->trouble, error->message) != 0)
        group->env->log("cannot watch %s: %s", group->subject->name, error->message);
    g_free(group->trouble);
    group->trouble = g_strdup(error->message);
    group->retry_reason = reason;
    group->retry_ns =
        vt_env_now_ns(group->env) + (FIRST_RETRY_NS << MIN(group->n_failures, MAX_RETRY_DOUBLINGS));
    group->n_failures++;
    vt_watch_group_fail_snapshots(group, error);
    for (unsigned i = group->members->len; i-- > 0;) {
        struct vt_watch *watch = vt_watch_group_member(group, i);

        vt_watch_miss(watch, group->env, error);
        if (watch->added)
            reject(watch, error);
    }
}
