#include "host/daemon/sessions.h"
#include "host/daemon/watch/recorder.h"

#define REVIEW_MS 1000

static struct vt_recorder *recorder_at(const struct vt_watches *watches, unsigned index)
{
    return watches->recorders->pdata[index];
}

struct vt_watches *vt_watches_new(struct vt_daemon *daemon)
{
    struct vt_watches *watches = g_new0(struct vt_watches, 1);

    watches->daemon = daemon;
    watches->all = g_ptr_array_new();
    watches->recorders = g_ptr_array_new();
    vt_watches_load(watches);
    return watches;
}

void vt_watches_enrol(struct vt_watches *watches, struct vt_daemon_watch *watch)
{
    g_ptr_array_add(watches->all, watch);
    if (vt_daemon_watch_end(watch))
        return;
    for (unsigned i = 0; i < watches->recorders->len; i++)
        if (vt_subject_is(&recorder_at(watches, i)->subject, &watch->subject) &&
            recorder_at(watches, i)->scope == watch->request.scope)
            watch->recorder = recorder_at(watches, i);
    if (!watch->recorder)
        g_ptr_array_add(watches->recorders, watch->recorder = vt_recorder_new(watches, watch));
    g_ptr_array_add(watch->recorder->members, watch);
    watch->recorder->retry_us = 0;
}

static void answer_adder(struct vt_daemon_watch *watch)
{
    json_object *reply = json_object_new_object();

    json_object_object_add(reply, "watch", vt_daemon_watch_to_json(watch));
    vt_connection_answer(g_steal_pointer(&watch->adder), reply, -1);
}

static void dismiss(struct vt_daemon_watch *watch)
{
    if (watch->adder)
        answer_adder(watch);
    if (watch->recorder)
        g_ptr_array_remove(g_steal_pointer(&watch->recorder)->members, watch);
}

void vt_watches_discard(struct vt_watches *watches, struct vt_daemon_watch *watch)
{
    dismiss(watch);
    g_ptr_array_remove(watches->all, watch);
    vt_daemon_watch_free(watch);
}

/* Its coverage counts from when it has first run, and leaves out its cooldowns. */
static void pass_time(struct vt_daemon_watch *watch, int64_t elapsed_ns)
{
    if (!watch->recorder || watch->adder || vt_daemon_watch_is_cooling(watch))
        return;
    watch->due_ns += elapsed_ns;
    watch->seen_ns += watch->is_seeing ? elapsed_ns : 0;
}

static void look_after(struct vt_daemon_watch *watch)
{
    const struct vt_recorder *recorder = watch->recorder;
    enum vt_lap_phase phase = recorder->lap.phase;

    watch->is_seeing =
        phase == VT_LAP_RECORDING && !watch->hindrance && !vt_daemon_watch_decodes(watch);
    if (watch->adder && (watch->hindrance || recorder->hindrance ||
                         (phase == VT_LAP_RECORDING && recorder->lap.is_gauged)))
        answer_adder(watch);
}

static gboolean on_review(void *pointer)
{
    struct vt_watches *watches = pointer;

    watches->timer = 0;
    vt_sessions_review(watches->daemon);
    return G_SOURCE_REMOVE;
}

void vt_watches_review(struct vt_watches *watches)
{
    int64_t now_us = g_get_monotonic_time();

    for (unsigned i = 0; i < watches->all->len; i++) {
        struct vt_daemon_watch *watch = watches->all->pdata[i];

        pass_time(watch, 1000 * (now_us - (watches->reviewed_us ?: now_us)));
        if (vt_daemon_watch_end(watch))
            dismiss(watch);
    }
    watches->reviewed_us = now_us;
    for (unsigned i = 0; i < watches->recorders->len;) {
        struct vt_recorder *recorder = recorder_at(watches, i);

        vt_recorder_review(recorder);
        for (unsigned j = 0; j < recorder->members->len; j++)
            look_after(vt_recorder_member(recorder, j));
        if (recorder->members->len || recorder->lap.phase)
            i++;
        else
            vt_recorder_free(g_ptr_array_steal_index(watches->recorders, i));
    }
    if (watches->recorders->len && !watches->timer)
        watches->timer = g_timeout_add(REVIEW_MS, on_review, watches);
}

void vt_watches_reload(struct vt_watches *watches)
{
    for (unsigned i = 0; i < watches->recorders->len; i++)
        recorder_at(watches, i)->retry_us = recorder_at(watches, i)->n_failures = 0;
}

void vt_watches_hear_alarm(struct vt_watches *watches, const struct vt_subject *subject,
                           const char *alarm)
{
    for (unsigned i = 0; i < watches->recorders->len; i++)
        if (vt_subject_is(&recorder_at(watches, i)->subject, subject))
            vt_recorder_hear_alarm(recorder_at(watches, i), alarm);
}

static bool uses_hardware(const struct vt_recorder *recorder)
{
    return vt_recorder_uses_pt(recorder) && recorder->lap.memory_bytes;
}

/* The youngest go first. A capture that is being stored is waited for. */
bool vt_watches_make_way(struct vt_watches *watches, const struct vt_subject *subject,
                         enum vt_mode mode, uint64_t left_bytes)
{
    uint64_t staying_bytes = 0;
    bool is_clear = true;

    for (unsigned i = 0; i < watches->recorders->len; i++) {
        struct vt_recorder *recorder = recorder_at(watches, i);
        const struct vt_lap *lap = &recorder->lap;
        bool is_own = subject && vt_recorder_uses_pt(recorder) && lap->phase &&
                      vt_subject_is(&recorder->subject, subject);

        if (!is_own && !(mode == VT_MODE_CORE && uses_hardware(recorder)) &&
            staying_bytes + lap->memory_bytes <= left_bytes) {
            staying_bytes += lap->memory_bytes;
            continue;
        }
        is_clear = false;
        if (!vt_recorder_wants_capture(recorder))
            vt_lap_kill(recorder);
    }
    return is_clear;
}

void vt_watches_describe(const struct vt_watches *watches, struct vt_host_facts *facts)
{
    facts->request_bytes += vt_watches_memory_bytes(watches);
    if (vt_watches_use_hardware(watches) && !facts->request_mode)
        facts->request_mode = VT_MODE_THREAD;
    for (unsigned i = 0; i < watches->recorders->len; i++)
        facts->request_waits |= recorder_at(watches, i)->lap.phase == VT_LAP_PREEMPTING;
}

bool vt_watches_claim(const struct vt_watches *watches, const struct vt_subject *subject)
{
    for (unsigned i = 0; i < watches->recorders->len; i++) {
        const struct vt_recorder *recorder = recorder_at(watches, i);
        bool claims = recorder->lap.phase;

        for (unsigned j = 0; j < recorder->members->len; j++)
            claims |= !vt_recorder_member(recorder, j)->hindrance;
        if (claims && vt_recorder_uses_pt(recorder) && vt_subject_is(&recorder->subject, subject))
            return true;
    }
    return false;
}

uint64_t vt_watches_memory_bytes(const struct vt_watches *watches)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < watches->recorders->len; i++)
        bytes += recorder_at(watches, i)->lap.memory_bytes;
    return bytes;
}

bool vt_watches_use_hardware(const struct vt_watches *watches)
{
    for (unsigned i = 0; i < watches->recorders->len; i++)
        if (uses_hardware(recorder_at(watches, i)))
            return true;
    return false;
}

bool vt_watches_have_laps(const struct vt_watches *watches)
{
    for (unsigned i = 0; i < watches->recorders->len; i++)
        if (recorder_at(watches, i)->lap.phase)
            return true;
    return false;
}
