#include "decoder/export/ctf/ctf.h"

#include "decoder/analysis/exits/exit-reasons.h"
#include "decoder/export/ctf/backlog.h"
#include "decoder/export/ctf/metadata.h"
#include "decoder/export/facts.h"
#include "decoder/export/timeline-calls.h"
#include "decoder/export/timeline-vcpus.h"
#include "decoder/why/disclose.h"

/* A thread's last event. */
struct thread_frames {
    uint64_t ns;
    uint32_t stream_id;
};

struct ctf_export {
    const struct vt_export *export;
    struct vt_ctf_streams all;
    struct vt_timeline_clock clock;
    GString *event;
    const char *part;    /* what is being written, and so how its files are named */
    GHashTable *streams; /* of that part, by vCPU */
    uint64_t sum_fine;

    GHashTable *trails; /* by thread */
    struct vt_ctf_backlog *backlog;

    GHashTable *turns; /* arrays of struct vt_turn, by vCPU */
};

static struct vt_ctf_stream *stream_of(struct ctf_export *job, unsigned vcpu)
{
    struct vt_ctf_stream *stream = g_hash_table_lookup(job->streams, GUINT_TO_POINTER(vcpu));

    if (!stream) {
        stream = vt_ctf_stream_new(&job->all, job->part, vcpu);
        g_hash_table_insert(job->streams, GUINT_TO_POINTER(vcpu), stream);
    }
    return stream;
}

static void begin_part(struct ctf_export *job, const char *part)
{
    g_hash_table_remove_all(job->streams);
    job->part = part;
    job->sum_fine = 0;
}

static uint64_t ns_at(const struct ctf_export *job, uint64_t tsc)
{
    return vt_timeline_clock_ns(&job->clock, tsc);
}

static void put_id(GString *bytes, int64_t id)
{
    vt_ctf_put(bytes, id >= 0 && id <= INT32_MAX ? id : -1, 4);
}

/* Returns the bytes, to which the caller adds the event's own fields. */
static GString *begin_event(struct ctf_export *job, enum vt_ctf_event type, unsigned vcpu,
                            int64_t pid, int64_t tid, const char *process)
{
    GString *bytes = g_string_truncate(job->event, 0);

    vt_ctf_put(bytes, type, 1);
    vt_ctf_put_text(bytes, job->clock.info->vm_name);
    vt_ctf_put(bytes, vcpu, 4);
    put_id(bytes, pid);
    put_id(bytes, tid);
    vt_ctf_put_text(bytes, process);
    return bytes;
}

static GString *begin_call_event(struct ctf_export *job, enum vt_ctf_event type,
                                 const struct vt_call_span *span)
{
    const struct vt_process *process = span->thread->process;
    GString *bytes =
        begin_event(job, type, span->vcpu, process->pid, span->thread->tid, process->name);

    vt_ctf_put_text(bytes, span->function->name);
    return bytes;
}

/* A reader may put events of one time in two streams in either order. So where a thread changes
 * streams, a nanosecond passes. */
static struct thread_frames trail_after(const struct thread_frames *trail, uint64_t ns,
                                        uint32_t stream_id)
{
    return (struct thread_frames){MAX(ns, trail->ns + (trail->stream_id != stream_id)), stream_id};
}

static void end_call_event(struct ctf_export *job, const struct vt_call_span *span, uint64_t tsc)
{
    struct thread_frames *trail = g_hash_table_lookup(job->trails, span->thread);
    struct vt_ctf_stream *stream = stream_of(job, span->vcpu);
    uint64_t ns = ns_at(job, tsc);

    if (!trail)
        g_hash_table_insert(job->trails, (void *)span->thread,
                            trail = g_new0(struct thread_frames, 1));
    if (trail_after(trail, ns, stream->id).ns >= stream->end_ns) {
        *trail = trail_after(trail, ns, stream->id);
        vt_ctf_stream_add(stream, trail->ns, job->event->str, job->event->len);
    } else {
        *trail = trail_after(trail, ns, vt_ctf_backlog_stream_id(job->backlog));
        vt_ctf_backlog_add(job->backlog, trail->ns, job->event);
    }
}

static void write_entry(void *job, const struct vt_call_span *span)
{
    GString *bytes = begin_call_event(job, VT_CTF_CALL_ENTRY, span);

    vt_ctf_put_text(bytes, span->function->module);
    vt_ctf_put_text(bytes, vt_frame_kind_name(span->kind));
    vt_ctf_put(bytes, span->depth, 4);
    vt_ctf_put(bytes, span->is_whole, 1);
    end_call_event(job, span, span->begin_tsc);
}

static void write_return(void *context, const struct vt_call_span *span)
{
    struct ctf_export *job = context;
    GString *bytes = begin_call_event(job, VT_CTF_CALL_EXIT, span);

    vt_ctf_put(bytes, span->depth, 4);
    vt_ctf_put(bytes, span->is_whole, 1);
    vt_ctf_put(bytes, span->calls, 8);
    vt_ctf_put(bytes, span->instructions, 8);
    vt_ctf_put(bytes, vt_timeline_clock_add(&job->clock, &job->sum_fine, span->self_fine), 8);
    end_call_event(job, span, span->end_tsc);
}

static bool write_calls(struct ctf_export *job, struct vt_timeline_calls *calls, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GHashTable) trails = job->trails =
        g_hash_table_new_full(NULL, NULL, NULL, g_free);
    G_GNUC_UNUSED g_autoptr(vt_ctf_backlog) backlog = job->backlog = vt_ctf_backlog_new(&job->all);

    begin_part(job, "calls");
    return vt_timeline_calls_read(
        calls, 0, &(struct vt_span_listener){write_entry, write_return, NULL, job}, error);
}

/* Who the guest had on a vCPU. All is unknown if the capture does not say. */
static struct vt_guest_thread thread_at(const struct ctf_export *job, unsigned vcpu, uint64_t tsc)
{
    const GArray *array = g_hash_table_lookup(job->turns, GUINT_TO_POINTER(vcpu));
    const struct vt_turn *turns = (const void *)array->data;
    unsigned low = 0, high = array->len;

    while (low < high) {
        unsigned middle = low + (high - low) / 2;

        if (turns[middle].tsc <= tsc)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low || turns[low - 1].thread < 0)
        return (struct vt_guest_thread){.pid = -1, .tid = -1};
    return g_array_index(job->export->capture->threads, struct vt_guest_thread,
                         turns[low - 1].thread);
}

static void end_vcpu_event(struct ctf_export *job, unsigned vcpu, uint64_t tsc)
{
    struct vt_ctf_stream *stream = stream_of(job, vcpu);
    uint64_t ns = ns_at(job, tsc);

    vt_ctf_stream_add(stream, MAX(ns, stream->end_ns), job->event->str, job->event->len);
}

static void write_state(void *context, const struct vt_vcpu_span *span)
{
    struct ctf_export *job = context;
    struct vt_guest_thread who = span->use == VT_USE_UNKNOWN
                                     ? (struct vt_guest_thread){.pid = -1, .tid = -1}
                                     : thread_at(job, span->vcpu, span->begin_tsc);
    GString *bytes = begin_event(job, VT_CTF_VCPU_STATE, span->vcpu, who.pid, who.tid, who.process);
    g_autofree char *holder =
        span->holder ? vt_why_describe(span->holder, job->export->for_tenant) : NULL;

    vt_ctf_put_text(bytes, vt_use_names[span->use]);
    vt_ctf_put(bytes, ns_at(job, span->end_tsc) - ns_at(job, span->begin_tsc), 8);
    vt_ctf_put_text(
        bytes, span->reason >= 0 ? vt_exit_reason_name(job->clock.info->isa, span->reason) : NULL);
    vt_ctf_put_text(bytes, holder);
    end_vcpu_event(job, span->vcpu, span->begin_tsc);
}

static void write_exit(void *context, const struct vt_exit *exit)
{
    struct ctf_export *job = context;
    const struct vt_site *site = &exit->site;
    struct vt_guest_thread who = thread_at(job, exit->vcpu, exit->tsc);

    /* The exit's own address space is surer than the time of a switch. */
    if (site->pid >= 0 && site->pid != who.pid)
        who = (struct vt_guest_thread){site->pid, -1, (char *)site->process, NULL};

    GString *bytes = begin_event(job, VT_CTF_VM_EXIT, exit->vcpu, who.pid, who.tid, who.process);

    vt_ctf_put_text(bytes, vt_exit_reason_name(job->clock.info->isa, exit->reason));
    vt_ctf_put(bytes,
               vt_timeline_clock_add(&job->clock, &job->sum_fine, exit->cost_ticks << VT_FINE_BITS),
               8);
    vt_ctf_put(bytes, exit->ip, 8);
    vt_ctf_put_text(bytes, site->function);
    vt_ctf_put_text(bytes, site->module);
    end_vcpu_event(job, exit->vcpu, exit->tsc);
}

static void write_gap(struct ctf_export *job, const struct vt_gap *gap)
{
    GString *bytes = begin_event(job, VT_CTF_GAP, gap->vcpu, -1, -1, NULL);

    vt_ctf_put_text(bytes, gap->cause);
    vt_ctf_put(bytes, ns_at(job, gap->end_tsc) - ns_at(job, gap->begin_tsc), 8);
    end_vcpu_event(job, gap->vcpu, gap->begin_tsc);
}

static int compare_turns(const void *left, const void *right)
{
    const struct vt_turn *a = left, *b = right;

    if (a->tsc != b->tsc)
        return a->tsc < b->tsc ? -1 : 1;
    return (a->thread >= 0) - (b->thread >= 0);
}

/* With a turn of nobody's for each gap in the flow. */
static GArray *read_turns(const struct ctf_export *job, unsigned vcpu, struct vt_gap_range gaps,
                          GError **error)
{
    GArray *turns = vt_capture_read_turns(job->export->capture, vcpu, error);

    if (!turns)
        return NULL;
    for (const struct vt_gap *gap = gaps.begin; gap < gaps.end; gap++)
        if (!g_str_equal(gap->cause, VT_GAP_HOST_EVENTS))
            g_array_append_vals(turns, (&(struct vt_turn){.tsc = gap->begin_tsc, .thread = -1}), 1);
    g_array_sort(turns, compare_turns);
    return turns;
}

static bool write_vcpus(struct ctf_export *job, const GArray *gaps, GError **error)
{
    const struct vt_export *export = job->export;
    g_autoptr(GArray) sorted = vt_gaps_sort_by_vcpu(gaps);
    g_autoptr(GHashTable) all_turns = job->turns =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);

    for (unsigned i = 0; i < export->selection->vcpus->len; i++) {
        unsigned vcpu = g_array_index(export->selection->vcpus, unsigned, i);
        GArray *turns = read_turns(job, vcpu, vt_gaps_of_vcpu(sorted, vcpu), error);

        if (!turns)
            return false;
        g_hash_table_insert(all_turns, GUINT_TO_POINTER(vcpu), turns);
    }
    begin_part(job, "gaps");
    for (unsigned i = 0; i < gaps->len; i++)
        write_gap(job, &g_array_index(gaps, struct vt_gap, i));
    begin_part(job, "states");
    if (!vt_timeline_vcpus_read(export, write_state, job, error))
        return false;
    begin_part(job, "exits");
    return vt_timeline_exits_read(export, write_exit, job, error);
}

static bool write_trace(const struct vt_export *export, struct vt_output *folder, GError **error)
{
    g_autoptr(vt_timeline_calls) calls = vt_timeline_calls_survey(export, NULL, NULL, error);

    if (!calls)
        return false;

    const struct vt_calls *totals = vt_timeline_calls_totals(calls);
    g_autoptr(GString) event = g_string_new(NULL);
    g_autoptr(GHashTable) streams =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)vt_ctf_stream_close);
    struct ctf_export job = {.export = export,
                             .all.folder = folder,
                             .clock = vt_timeline_clock_for(
                                 &export->capture->info, vt_timeline_calls_extent(calls).begin_tsc),
                             .event = event,
                             .streams = streams};

    vt_export_warn_of_losses(export, totals);
    if (!vt_ctf_write_metadata(folder, &job.clock, export, totals))
        g_ptr_array_add(export->capture->warnings,
                        g_strdup("the capture has no wall-clock time, so Babeltrace will not merge "
                                 "its trace with LTTng's."));
    return write_calls(&job, calls, error) && write_vcpus(&job, totals->gaps, error);
}

bool vt_export_ctf(const struct vt_export *export, GError **error)
{
    g_autoptr(vt_output) folder = vt_output_new_folder(export->path, error);

    return folder && write_trace(export, folder, error) && vt_output_commit(folder, error);
}
