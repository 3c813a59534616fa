#include "host/job/sharing.h"

#include "host/job/limits.h"

/* Room for a capture's code and names. */
#define CODE_BYTES 64e6

/* A window is made longer for a newcomer by no more than this, or than its leader asked. */
#define EXTENSION_NS VT_SECOND_NS

static struct vt_session *member_at(const struct vt_session *leader, unsigned index)
{
    return leader->members->pdata[index];
}

bool vt_window_is_open(const struct vt_session *leader)
{
    return leader->job.opened_ns;
}

bool vt_window_is_closed(const struct vt_session *leader)
{
    return leader->job.phase >= VT_JOB_READING;
}

static int64_t since_opened_ns(const struct vt_session *leader, int64_t time_ns)
{
    return vt_window_is_open(leader) ? MAX(time_ns - leader->job.opened_ns, 0) : 0;
}

static int64_t age_ns(const struct vt_session *leader)
{
    return since_opened_ns(leader, vt_env_now_ns(leader->job.env));
}

static int64_t begin_ns(const struct vt_session *session)
{
    return since_opened_ns(session->leader, session->joined_ns);
}

static int64_t end_ns(const struct vt_session *session)
{
    return session->left_because ? since_opened_ns(session->leader, session->left_ns)
                                 : begin_ns(session) + (int64_t)session->job.request.window_ns;
}

static int64_t length_ns(const struct vt_session *leader)
{
    int64_t length = 0;

    for (unsigned i = 0; i < leader->members->len; i++)
        length = MAX(length, end_ns(member_at(leader, i)));
    return length;
}

/* The subjects of the VMs that it slows, its own first. */
static GPtrArray *list_slowed(const struct vt_job *job, enum vt_mode mode)
{
    GPtrArray *subjects = g_ptr_array_new_with_free_func(g_free);

    g_ptr_array_add(subjects, vt_subject_copy(job->subject));
    if (mode == VT_MODE_CORE && job->env->add_neighbours)
        job->env->add_neighbours(job->env->context, job->subject, subjects);
    return subjects;
}

static double rate_of(const struct vt_job *job, enum vt_mode mode)
{
    const struct vt_account *account = vt_accounts_find(job->env->accounts, job->subject);

    double switches_per_s = job->found->vm.switches_per_s;

    for (unsigned i = 0; account && i < account->tenant.facts.n_vcpus; i++)
        switches_per_s = MAX(switches_per_s, account->tenant.facts.vcpus[i].switches_per_s);
    return vt_accounts_rate(job->env->accounts, job->subject, &job->request, mode, switches_per_s);
}

bool vt_window_check_overhead(const struct vt_session *session, enum vt_mode mode, GError **error)
{
    const struct vt_job *job = &session->job;

    if (job->request.over_budget || !vt_job_method(job)->costs_overhead)
        return true;

    g_autoptr(GPtrArray) slowed = list_slowed(job, mode);

    return vt_accounts_admit(job->env->accounts, slowed, rate_of(job, mode), job->request.window_ns,
                             error);
}

static void add_member(struct vt_session *leader, struct vt_session *session)
{
    session->leader = leader;
    session->job.is_sharing = session != leader;
    session->joined_ns = vt_env_now_ns(session->job.env);
    g_ptr_array_add(leader->members, session);
}

static void remove_member(struct vt_session *session)
{
    g_ptr_array_remove(g_steal_pointer(&session->leader)->members, session);
    session->job.is_sharing = false;
}

static void put_back_in_queue(struct vt_session *session)
{
    remove_member(session);
    vt_job_release(&session->job);
    if (!session->job.has_runner)
        vt_job_lose_runner(&session->job);
}

bool vt_window_open(struct vt_session *leader, GError **error)
{
    struct vt_job *job = &leader->job;
    const struct vt_method *method = vt_job_method(job);
    double wanted_bytes = CODE_BYTES + method->store_bytes_per_s * vt_job_count_vcpus(job) *
                                           job->request.window_ns / VT_SECOND_NS;

    if (!vt_job_reserve(job, job->caller, MIN(wanted_bytes, 0x1p50), error))
        return false;
    leader->slowed = list_slowed(job, job->plan.mode);
    if (method->costs_overhead)
        leader->hold = vt_accounts_hold(job->env->accounts, leader->slowed,
                                        rate_of(job, job->plan.mode), job->request.window_ns);

    g_autoptr(GArray) traceable = job->env->list_traceable(job->env->context, job->caller);

    leader->members = g_ptr_array_new();
    add_member(leader, leader);
    vt_job_record(job, VT_DO_RECORD_WINDOW, traceable);
    return true;
}

/* Either may be NULL. */
static bool is_same_list(const GArray *a, const GArray *b)
{
    if (!a || !b)
        return a == b;
    return a->len == b->len &&
           (!a->len ||
            !memcmp(a->data, b->data, (size_t)a->len * g_array_get_element_size((GArray *)a)));
}

static bool has_same_filters(const struct vt_request *a, const struct vt_request *b)
{
    return a->fill == VT_PT_FILL_DRAIN && b->fill == a->fill && a->scope == b->scope &&
           a->mode == b->mode && a->timing == b->timing && a->buffer_bytes == b->buffer_bytes &&
           vt_method_of(a) == vt_method_of(b) &&
           (!vt_method_of(a)->takes_samples || vt_request_rate_hz(a) == vt_request_rate_hz(b)) &&
           a->surroundings == b->surroundings && is_same_list(a->vcpus, b->vcpus) &&
           !g_strcmp0(a->only_function, b->only_function) &&
           !g_strcmp0(a->without_pt, b->without_pt) && !g_strcmp0(a->kallsyms, b->kallsyms);
}

/* A capture of the surroundings names other VMs, and some may be hidden from one of the two. */
static bool may_name_same_vms(const struct vt_job *a, const struct vt_job *b)
{
    g_autoptr(GArray) left = a->env->list_traceable(a->env->context, a->caller);
    g_autoptr(GArray) right = a->env->list_traceable(a->env->context, b->caller);

    return is_same_list(left, right);
}

static bool can_share(const struct vt_session *leader, const struct vt_session *session)
{
    const struct vt_job *own = &session->job, *first = &leader->job;
    int64_t last_ns = age_ns(leader) + own->request.window_ns, asked_ns = first->request.window_ns;

    return first->phase <= VT_JOB_RECORDING && has_same_filters(&first->request, &own->request) &&
           (!own->request.surroundings || may_name_same_vms(first, own)) &&
           last_ns <= asked_ns + MAX(asked_ns, EXTENSION_NS) &&
           (last_ns <= length_ns(leader) ||
            vt_window_check_overhead(session, first->plan.mode, NULL));
}

/* Its capture is a copy of the leader's, and so needs as much room. */
bool vt_window_try_to_join(struct vt_session *leader, struct vt_session *session)
{
    struct vt_job *job = &session->job;

    if (!can_share(leader, session) ||
        !vt_job_reserve(job, job->caller, leader->job.reservation->size_bytes, NULL))
        return false;
    if (job->reservation->size_bytes < leader->job.reservation->size_bytes) {
        vt_job_release(job);
        return false;
    }
    add_member(leader, session);
    vt_job_set_length(&leader->job, length_ns(leader));
    if (leader->hold)
        vt_cost_hold_resize(leader->hold, length_ns(leader));
    if (vt_window_is_open(leader))
        VT_SESSION_TELL(session, opened);
    return true;
}

void vt_window_leave(struct vt_session *session, const struct vt_job_interruption *interruption)
{
    struct vt_session *leader = session->leader;

    if (vt_window_is_closed(leader))
        return;

    bool leaves = !session->left_because && end_ns(session) > age_ns(leader);

    if (leaves) {
        session->left_ns = vt_env_now_ns(session->job.env);
        session->left_because = interruption->why;
    }

    bool is_over = length_ns(leader) <= age_ns(leader);

    if (leaves && is_over)
        vt_job_close(&leader->job, interruption->why, interruption->grace_ns);
    else if (leaves)
        vt_job_set_length(&leader->job, length_ns(leader));
    else if (is_over)
        vt_job_hurry(&leader->job, interruption->grace_ns);
}

/* Core mode traces them too, although the sieve drops that. The runner refuses to begin on their
 * CPUs. */
bool vt_window_has_unwilling_neighbour(const struct vt_session *leader)
{
    const struct vt_job_env *env = leader->job.env;

    for (unsigned i = 1; leader->job.phase == VT_JOB_RECORDING && i < leader->slowed->len; i++)
        if (vt_access_grant(env->access, leader->slowed->pdata[i], env->self).allow ==
            VT_ALLOW_NONE)
            return true;
    return false;
}

void vt_window_give_up(struct vt_session *session)
{
    struct vt_session *leader = session->leader;

    if (session->has_given_up)
        return;
    session->has_given_up = true;
    for (unsigned i = 0; i < leader->members->len; i++)
        if (!member_at(leader, i)->has_given_up)
            return;
    vt_job_send(&leader->job, &(struct vt_runner_order){.kind = VT_DO_ABANDON});
    vt_job_hurry(&leader->job, VT_JOB_GRACE_NS);
}

static void settle_cost(struct vt_session *leader, int64_t window_ns)
{
    if (leader->hold)
        vt_cost_hold_settle(g_steal_pointer(&leader->hold), window_ns);
}

void vt_window_forget(struct vt_session *session)
{
    struct vt_session *leader = session->leader;

    if (!leader)
        return;
    remove_member(session);
    if (session != leader) {
        if (leader->job.phase == VT_JOB_PREPARING)
            vt_job_set_length(&leader->job, length_ns(leader));
        return;
    }
    settle_cost(leader, age_ns(leader));
    while (leader->members->len) {
        struct vt_session *other = member_at(leader, 0);

        if (vt_window_is_open(leader))
            vt_job_fail(&other->job, leader->job.error);
        else
            put_back_in_queue(other);
    }
}

/* A session may have joined just as the window closed. */
static bool came_too_late(const struct vt_session *session, const struct vt_runner_report *closed)
{
    int64_t seen_ns = closed->window_ns - begin_ns(session);

    return !session->left_because &&
           (closed->ended ? seen_ns <= 0 : seen_ns < 0.99 * session->job.request.window_ns);
}

static struct vt_capture_part part_of(const struct vt_session *session,
                                      const struct vt_runner_report *closed)
{
    bool is_short = session->leader->members->len == 1 || end_ns(session) > closed->window_ns;

    return (struct vt_capture_part){.path = session->job.reservation->path,
                                    .user = vt_caller_name(session->job.caller),
                                    .reason = session->job.request.reason,
                                    .ended =
                                        session->left_because ?: (is_short ? closed->ended : NULL),
                                    .begin_ns = begin_ns(session),
                                    .end_ns = end_ns(session)};
}

static void take_closed(struct vt_session *leader, const struct vt_runner_report *closed)
{
    const struct vt_job_env *env = leader->job.env;
    g_autoptr(GArray) parts = g_array_new(false, false, sizeof(struct vt_capture_part));

    if (leader->hold && vt_job_method(&leader->job)->takes_samples)
        vt_cost_hold_set_rate(leader->hold,
                              (double)closed->ticks.worst_ns / MAX(closed->window_ns, 1));
    settle_cost(leader, closed->window_ns);
    for (unsigned i = leader->members->len; --i > 0;)
        if (came_too_late(member_at(leader, i), closed))
            put_back_in_queue(member_at(leader, i));
    for (unsigned i = 0; i < leader->members->len; i++) {
        struct vt_capture_part part = part_of(member_at(leader, i), closed);

        g_array_append_val(parts, part);
        VT_SESSION_TELL(member_at(leader, i), closed, closed);
    }
    if (env->count_window)
        env->count_window(env->context, &leader->job, closed);
    vt_job_send(&leader->job, &(struct vt_runner_order){.kind = VT_DO_SAVE, .parts = parts});
}

static void store(struct vt_session *session, const struct vt_saved_capture *capture)
{
    struct vt_operation operation = vt_job_operation(&session->job);

    if (capture->description) {
        vt_json_text(capture->description, "session", session->name);
        vt_json_number(capture->description, "queued_ns",
                       session->joined_ns - session->job.found_ns);
    }
    vt_job_store(&session->job, session->job.caller, &operation, capture);
}

/* From here on, each job is by itself. */
static void take_done(struct vt_session *leader, const GArray *captures)
{
    g_autoptr(GPtrArray) members = g_ptr_array_copy(leader->members, NULL, NULL);

    for (unsigned i = 0; i < members->len; i++)
        remove_member(members->pdata[i]);
    for (unsigned i = 0; i < members->len; i++)
        store(members->pdata[i], &g_array_index(captures, struct vt_saved_capture, i));
}

/* Each member's capture is a copy of the whole. */
static void grant_room(struct vt_session *leader, uint64_t wanted_bytes)
{
    const struct vt_job_env *env = leader->job.env;

    for (unsigned i = 0; i < leader->members->len; i++) {
        struct vt_job *job = &member_at(leader, i)->job;

        if (env->grow)
            env->grow(env->context, job, wanted_bytes);
        wanted_bytes = MIN(wanted_bytes, job->reservation->size_bytes);
    }
    vt_job_send(&leader->job,
                &(struct vt_runner_order){.kind = VT_DO_SET_LIMIT, .limit_bytes = wanted_bytes});
}

void vt_window_hear(struct vt_session *leader, const struct vt_runner_report *report)
{
    switch (report->kind) {
    case VT_SAY_QUEUED:
        VT_SESSION_TELL(leader, queued);
        break;
    case VT_SAY_OPENED:
        /* The runner may have chosen the mode. */
        g_ptr_array_unref(leader->slowed);
        leader->slowed = list_slowed(&leader->job, leader->job.plan.mode);
        for (unsigned i = 0; i < leader->members->len; i++)
            VT_SESSION_TELL(member_at(leader, i), opened);
        break;
    case VT_SAY_WANT_ROOM:
        grant_room(leader, report->limit_bytes);
        break;
    case VT_SAY_WARNING:
        for (unsigned i = 0; i < leader->members->len; i++)
            VT_SESSION_TELL(member_at(leader, i), warned, report->warning);
        break;
    case VT_SAY_CLOSED:
        take_closed(leader, report);
        break;
    case VT_SAY_DONE:
        take_done(leader, report->captures);
        break;
    default:
        break;
    }
}
