#include "host/watch/watches.h"

#include "host/watch/file.h"
#include "host/watch/review.h"

#define MAX_SNAPSHOTS 16

static struct vt_watch_group *group_at(const struct vt_watches *watches, unsigned index)
{
    return watches->groups->pdata[index];
}

void vt_watches_init(struct vt_watches *watches, struct vt_scheduler *scheduler, const char *path)
{
    *watches = (struct vt_watches){
        .scheduler = scheduler,
        .path = g_strdup(path),
        .all = g_ptr_array_new_with_free_func((GDestroyNotify)vt_watch_free),
        .groups = g_ptr_array_new_with_free_func((GDestroyNotify)vt_watch_group_free),
        .applicants = g_ptr_array_new()};

    g_autoptr(GPtrArray) stored =
        path ? vt_watch_file_read(path, &watches->last_id, &watches->damage) : NULL;

    if (watches->damage)
        scheduler->env->log("%s", watches->damage->message);
    while (stored && stored->len)
        vt_watches_insert(watches, g_ptr_array_steal_index(stored, 0));
}

void vt_watches_finish(struct vt_watches *watches)
{
    g_ptr_array_unref(watches->all);
    g_ptr_array_unref(watches->groups);
    g_ptr_array_unref(watches->applicants);
    g_clear_error(&watches->damage);
    g_free(watches->path);
}

bool vt_watches_save(const struct vt_watches *watches, GError **error)
{
    return !watches->path ||
           vt_watch_file_write(watches->path, watches->all, watches->last_id, error);
}

void vt_watches_insert(struct vt_watches *watches, struct vt_watch *watch)
{
    const struct vt_job_env *env = watches->scheduler->env;

    g_ptr_array_add(watches->all, watch);
    if (vt_watch_end(watch, env))
        return;
    for (unsigned i = 0; i < watches->groups->len; i++)
        if (vt_subject_is(group_at(watches, i)->subject, watch->subject) &&
            group_at(watches, i)->scope == watch->request.scope &&
            group_at(watches, i)->method == watch->request.method)
            watch->group = group_at(watches, i);
    if (!watch->group) {
        watch->group = vt_watch_group_new(env, watch);
        g_ptr_array_add(watches->groups, watch->group);
    }
    g_ptr_array_add(watch->group->members, watch);
    watch->group->retry_ns = 0;
    env->changed(env->context);
}

static void leave_group(struct vt_watch *watch)
{
    vt_watch_answer(watch, NULL);
    if (watch->group)
        g_ptr_array_remove(g_steal_pointer(&watch->group)->members, watch);
}

void vt_watches_remove(struct vt_watches *watches, struct vt_watch *watch)
{
    leave_group(watch);
    g_ptr_array_remove(watches->all, watch);
}

/* Its coverage counts from when it has first run, and leaves out its cooldowns. */
static void pass_time(struct vt_watch *watch, const struct vt_job_env *env, int64_t elapsed_ns)
{
    if (!watch->group || watch->added || vt_watch_is_cooling(watch, env))
        return;
    watch->due_ns += elapsed_ns;
    watch->seen_ns += watch->is_seeing ? elapsed_ns : 0;
}

static void look_after(struct vt_watch *watch)
{
    const struct vt_job *run = watch->group->run;

    watch->is_seeing =
        run && run->phase == VT_JOB_RECORDING && !watch->blocked_by && !vt_watch_decodes(watch);
    if (watch->blocked_by || watch->group->blocked_by || (run && vt_ring_run_is_gauged(run)))
        vt_watch_answer(watch, NULL);
}

static void save_changes(struct vt_watches *watches)
{
    g_autoptr(GError) error = NULL;
    bool is_changed = false;

    for (unsigned i = 0; i < watches->groups->len; i++) {
        is_changed |= group_at(watches, i)->is_changed;
        group_at(watches, i)->is_changed = false;
    }
    if (is_changed && !vt_watches_save(watches, &error))
        watches->scheduler->env->log("%s", error->message);
}

void vt_watches_review(struct vt_watches *watches)
{
    const struct vt_job_env *env = watches->scheduler->env;
    int64_t now_ns = vt_env_now_ns(env);

    for (unsigned i = watches->all->len; i-- > 0;) {
        struct vt_watch *watch = watches->all->pdata[i];

        pass_time(watch, env, now_ns - (watches->reviewed_ns ?: now_ns));
        if (watch->is_rejected)
            vt_watches_remove(watches, watch);
        else if (vt_watch_end(watch, env))
            leave_group(watch);
    }
    watches->reviewed_ns = now_ns;
    save_changes(watches);
    for (unsigned i = 0; i < watches->groups->len;) {
        struct vt_watch_group *group = group_at(watches, i);

        vt_watch_group_review(group, watches->scheduler);
        for (unsigned j = 0; j < group->members->len; j++)
            look_after(vt_watch_group_member(group, j));
        if (group->members->len || group->run)
            i++;
        else
            g_ptr_array_remove_index(watches->groups, i);
    }
}

void vt_watches_reload(struct vt_watches *watches)
{
    for (unsigned i = 0; i < watches->groups->len; i++) {
        group_at(watches, i)->retry_ns = 0;
        group_at(watches, i)->n_failures = 0;
    }
}

void vt_watches_hear_alarm(struct vt_watches *watches, const struct vt_subject *subject,
                           const char *alarm)
{
    for (unsigned i = 0; i < watches->groups->len; i++)
        if (vt_subject_is(group_at(watches, i)->subject, subject))
            vt_watch_group_hear_alarm(group_at(watches, i), alarm);
}

bool vt_watches_claim(const struct vt_watches *watches, const struct vt_subject *subject)
{
    for (unsigned i = 0; i < watches->groups->len; i++) {
        const struct vt_watch_group *group = group_at(watches, i);

        if ((group->run || group->needs.has_any) && vt_watch_group_method(group)->holds_agent &&
            vt_subject_is(group->subject, subject))
            return true;
    }
    return false;
}

static bool check_snapshots(void *pointer, GError **error)
{
    const struct vt_watch_group *group = pointer;

    return group->snapshots->len < MAX_SNAPSHOTS ||
           vt_fail(error, VT_EXIT_REFUSED,
                   "%d snapshots of it are waiting already.\nTry again in a moment.",
                   MAX_SNAPSHOTS);
}

bool vt_watches_snapshot(struct vt_watches *watches, const struct vt_watch *watch,
                         struct vt_caller *caller, const char *reason, vt_snapshot_fn *done,
                         void *context, GError **error)
{
    const struct vt_job_env *env = watches->scheduler->env;
    struct vt_request request = {.window_ns = MAX(watch->group->reach_ns, 1),
                                 .has_scope = true,
                                 .scope = watch->request.scope,
                                 .reason = reason};
    struct vt_operation operation = {.name = "snapshot",
                                     .caller = caller,
                                     .subject = watch->subject,
                                     .request = &request,
                                     .check = check_snapshots,
                                     .context = watch->group};

    if (!vt_access_admit(env->access, &operation, VT_AUDIT_REQUEST, error))
        return false;

    struct vt_watch_snapshot snapshot = {vt_caller_ref(caller), g_strdup(reason), done, context,
                                         false};

    g_ptr_array_add(watch->group->snapshots, g_memdup2(&snapshot, sizeof snapshot));
    env->changed(env->context);
    return true;
}
