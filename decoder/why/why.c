#include "decoder/why/why.h"

#include "decoder/why/overlaps.h"
#include "decoder/why/rules.h"
#include "decoder/why/sampled-code.h"

/* A smaller loss is not worth a line. */
#define MIN_UNSEEN_SHARE 0.01

static bool has_scope(const struct vt_why *why, const char *scope)
{
    return !g_strcmp0(why->info->scope, scope);
}

static bool has_flow(const struct vt_why *why)
{
    return vt_capture_has_flow(why->info);
}

static void read_disks(struct vt_why *why)
{
    const struct vt_surroundings *surroundings = &why->surroundings;

    for (unsigned i = 0; i < surroundings->readings->len; i++) {
        const struct vt_host_reading *it =
            &g_array_index(surroundings->readings, struct vt_host_reading, i);

        if (!it->subject || !g_str_equal(it->name, VT_READING_REQUESTS))
            continue;

        struct vt_disk_use disk = {
            it->subject, it->value,
            vt_surroundings_value(surroundings, -1, it->subject, VT_READING_BUSY_NS),
            MAX(vt_why_reading(why, VT_READING_DISK_SPAN_NS), 1)};

        g_array_append_val(why->disks, disk);
    }
}

/* For long enough that another could spin on it. */
static bool waits_long(const struct vt_why *why, unsigned index)
{
    return vt_overlap_most(why, &why->splits[index]) >= VT_OVERLAP_MIN_SHARE;
}

static bool follow_flow(struct vt_why *why, struct vt_capture *capture,
                        const struct vt_selection *selection, const struct vt_decoding *decoding,
                        GError **error)
{
    if (!why->calls)
        why->calls = why->own_calls =
            vt_calls_follow_processes(capture, selection, decoding, error);
    if (!why->calls)
        return false;
    why->functions =
        why->thinned ? vt_hot_functions_estimate(capture, selection, decoding, why->slices, error)
                     : vt_hot_functions_of_calls(why->calls);
    return why->functions;
}

static bool read_samples(struct vt_why *why, struct vt_capture *capture,
                         const struct vt_selection *selection, const struct vt_decoding *decoding,
                         GError **error)
{
    if (!why->sampled)
        why->sampled = why->own_calls =
            vt_calls_follow_processes(capture, selection, decoding, error);
    if (!why->sampled)
        return false;
    for (unsigned i = 0; i < why->n_vcpus; i++)
        why->n_samples += why->sampled->samples->vcpus[i].stacks->len;
    why->functions = vt_hot_functions_of_calls(why->sampled);
    return vt_sampled_spins_find(why->spins, capture, why->sampled->samples, error);
}

double vt_why_error_ticks(const struct vt_why *why, double self_ticks)
{
    double each_ticks = vt_capture_sample_ticks(why->info);

    return vt_samples_share_error(self_ticks / each_ticks, why->n_samples) * why->n_samples *
           each_ticks;
}

static bool gather(struct vt_why *why, struct vt_capture *capture,
                   const struct vt_selection *selection, const struct vt_decoding *decoding,
                   struct vt_interval window, GError **error)
{
    const unsigned *vcpus = (const void *)selection->vcpus->data;
    struct vt_selection one = *selection;
    g_autoptr(GArray) vcpu = one.vcpus = g_array_new(false, false, sizeof(unsigned));

    if (!vt_surroundings_read(&why->surroundings, capture, error) ||
        (why->info->sample_hz && !read_samples(why, capture, selection, decoding, error)))
        return false;
    read_disks(why);
    for (unsigned i = 0; i < why->n_vcpus; i++)
        if (!vt_split_read(&why->splits[i], capture, &why->surroundings, vcpus[i], window, error))
            return false;
    vt_splits_settle(why->splits, why->n_vcpus, &why->surroundings, why->window_ticks);

    unsigned n_waiting = 0;

    for (unsigned i = 0; i < why->n_vcpus; i++)
        n_waiting += waits_long(why, i);
    for (unsigned i = 0; i < why->n_vcpus; i++) {
        /* Looking for spins takes a pass over every step, so it is done only where one could count.
         */
        bool may_spin = has_flow(why) && n_waiting > (unsigned)waits_long(why, i);
        struct vt_flow_slices *slices = &why->slices[i];
        struct vt_tally_names names = {slices, why->sampled ? why->sampled->samples : NULL, i};

        g_array_append_val(g_array_set_size(vcpu, 0), vcpus[i]);
        if (!vt_flow_slices_read(slices, capture, &why->surroundings, vcpus[i], window, error) ||
            !vt_exit_tally_read(&why->tallies[i], capture, &one, decoding, &names, error) ||
            (may_spin && !vt_spin_find(&why->spins[i], capture, &one, decoding, slices, error)))
            return false;
        why->thinned += vt_why_share(why, slices->thinned_ticks) / why->n_vcpus;
    }
    return !has_flow(why) || follow_flow(why, capture, selection, decoding, error);
}

G_GNUC_PRINTF(2, 3) static void miss(struct vt_why *why, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_ptr_array_add(why->not_seen, g_strdup_vprintf(format, args));
    va_end(args);
}

/* The survey looks at all of a VM's vCPUs, whichever were recorded. */
static unsigned count_surveyed(const struct vt_why *why)
{
    const GArray *readings = why->surroundings.readings;
    unsigned count = 0;

    for (unsigned i = 0; i < readings->len; i++)
        count += g_str_equal(g_array_index(readings, struct vt_host_reading, i).name,
                             VT_READING_BLOCKED_AT_START);
    return count;
}

static void list_unseen_of_thinning(struct vt_why *why)
{
    unsigned n_thinned = 0, n_samples = 0, n_unknown = 0, first_unknown = 0;
    double thinned = 0;

    for (unsigned i = 0; i < why->n_vcpus; i++) {
        const struct vt_flow_slices *slices = &why->slices[i];

        if (!slices->thinned_ticks)
            continue;
        n_thinned++;
        n_samples += slices->n_samples;
        thinned += vt_why_share(why, slices->thinned_ticks);
        if (!slices->n_samples && why->splits[i].ticks[VT_USE_GUEST] && !n_unknown++)
            first_unknown = why->splits[i].vcpu;
    }
    miss(why,
         "The flow between slices: PT was on for %.1f%% of the time on %u of %u vCPUs. Spins and "
         "functions are estimated from %u slices; waits and exits are exact.",
         100 * (1 - thinned / n_thinned), n_thinned, why->n_vcpus, n_samples);
    if (n_unknown == 1)
        miss(why, "Spins and functions of vCPU %u: it ran in no slice.", first_unknown);
    else if (n_unknown)
        miss(why, "Spins and functions of vCPU %u and %u more: they ran in no slice.",
             first_unknown, n_unknown - 1);
}

static void list_unseen_of_samples(struct vt_why *why)
{
    miss(why,
         "What ran between samples: functions and spins are estimated from %" G_GUINT64_FORMAT
         " of them. "
         "A spin that calls a function is missed, and so is the name of a program's function that "
         "no sample has.",
         why->n_samples);
    if (!vt_samples_have_callers(why->sampled->samples))
        miss(why, "Callers, where a sample has only the instruction pointer: 'virt-trace doctor' "
                  "says why.");
    if (why->sampled->coverage < 1 - MIN_UNSEEN_SHARE)
        miss(why, "%.0f%% of the samples' time: 'virt-trace report' lists the gaps.",
             100 * (1 - why->sampled->coverage));
}

static void list_unseen_of_guest(struct vt_why *why)
{
    if (has_scope(why, "host"))
        miss(why, "The guest's code, and so a hang or most spins: the scope is host.");
    else if (has_scope(why, "kernel") || has_scope(why, "user"))
        miss(why, "The guest's %s: the scope is %s.",
             has_scope(why, "user") ? "kernel" : "programs", why->info->scope);
    if (why->sampled)
        list_unseen_of_samples(why);
    else if (why->info->without_pt && !has_scope(why, "host"))
        miss(why, "Programs' names, callers and most spins: PT was not used.");
    if (!why->calls)
        return;
    if (why->thinned)
        list_unseen_of_thinning(why);

    double coverage = why->thinned < 1 ? why->calls->coverage / (1 - why->thinned) : 1;

    if (coverage < 1 - MIN_UNSEEN_SHARE)
        miss(why, "%.0f%% of the guest's flow%s: 'virt-trace report' lists the gaps.",
             100 * (1 - coverage), why->thinned ? " while PT was on" : "");
}

static void list_unseen_waits(struct vt_why *why, struct vt_interval window)
{
    static const struct {
        const char *subject, *phrase;
    } causes[] = {
        {VT_WAITS_LOST, "some of the host's switches were lost"},
        {VT_WAITS_NOT_RECORDED, "the host's wake-ups could not be recorded"},
        {VT_GAP_STORE_FULL, "the capture had no room for them"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(causes); i++) {
        const char *subject = g_intern_static_string(causes[i].subject);
        uint64_t since_tsc = vt_surroundings_value(&why->surroundings, -1, subject,
                                                   VT_READING_WAITS_MISSING_SINCE_TSC);
        uint64_t until_tsc = vt_surroundings_value(&why->surroundings, -1, subject,
                                                   VT_READING_WAITS_MISSING_UNTIL_TSC);

        since_tsc = MAX(since_tsc, window.begin_tsc);
        until_tsc = MIN(until_tsc, window.end_tsc);
        if (since_tsc < until_tsc)
            miss(why,
                 "Some waits for a CPU between %.3f s and %.3f s: %s. Those count as halted or "
                 "blocked, or have no holder.",
                 vt_capture_time_ns(why->info, since_tsc) / 1e9,
                 vt_capture_time_ns(why->info, until_tsc) / 1e9, causes[i].phrase);
    }
}

static void list_unseen_of_host(struct vt_why *why)
{
    double unknown = 0, ours = 0;

    for (unsigned i = 0; i < why->n_vcpus; i++) {
        const GArray *holders = why->splits[i].holders;

        unknown = MAX(unknown, vt_why_share(why, why->splits[i].ticks[VT_USE_UNKNOWN]));
        for (unsigned j = 0; j < holders->len; j++) {
            const struct vt_held *held = &g_array_index(holders, struct vt_held, j);

            if (held->holder && g_str_equal(held->holder->type, VT_HOLDER_TRACER))
                ours = MAX(ours, vt_why_share(why, held->ticks));
        }
    }
    if (ours >= VT_FINDING_MIN_SHARE)
        miss(why,
             "The VM undisturbed: virt-trace itself had a vCPU's CPU for %.0f%% of the window. Run "
             "it on other CPUs.",
             100 * ours);
    if (unknown >= MIN_UNSEEN_SHARE)
        miss(why, "%.0f%% of a vCPU's time: its host events are missing.", 100 * unknown);
    if (!why->surroundings.readings->len)
        miss(why, "Who held the CPUs, waits after a wake-up, quotas, disks and paging: only "
                  "'virt-trace why VM' records those.");
    else if (!vt_why_reading(why, VT_READING_DISK_SPAN_NS))
        miss(why, "The disks: QEMU did not give their counters.");
    for (unsigned i = 0; i < why->disks->len; i++)
        if (!g_array_index(why->disks, struct vt_disk_use, i).requests)
            miss(why,
                 "Whether %s is idle, or has a request that is held up inside QEMU or on the "
                 "network: none completed.",
                 g_array_index(why->disks, struct vt_disk_use, i).name);
    miss(why, "The network, and what the VM loses to others in caches and memory bandwidth.");
}

bool vt_why_can_answer(const struct vt_capture_info *info, const struct vt_selection *selection)
{
    struct vt_interval window = vt_selection_window(selection, info);

    return !g_strcmp0(info->source, "record") && !vt_capture_skips_exits(info) && info->tsc_hz &&
           window.begin_tsc < window.end_tsc;
}

struct vt_why *vt_why_ask(struct vt_capture *capture, const struct vt_selection *selection,
                          const struct vt_decoding *decoding, const struct vt_calls *calls,
                          GError **error)
{
    struct vt_interval window = vt_selection_window(selection, &capture->info);
    unsigned count = selection->vcpus->len;

    if (!vt_why_can_answer(&capture->info, selection)) {
        (void)vt_decoder_fail(error,
                              "%s has no events of the host for that time.\nAsk about the VM "
                              "itself: virt-trace why VM",
                              capture->path);
        return NULL;
    }

    g_autoptr(vt_why) why = g_new(struct vt_why, 1);

    *why = (struct vt_why){.findings = g_array_new(false, false, sizeof(struct vt_finding)),
                           .not_seen = g_ptr_array_new_with_free_func(g_free),
                           .info = &capture->info,
                           .window_ticks = window.end_tsc - window.begin_tsc,
                           .n_vcpus = count,
                           .calls = vt_capture_has_flow(&capture->info) ? calls : NULL,
                           .sampled = capture->info.sample_hz ? calls : NULL,
                           .splits = g_new0(struct vt_split, count),
                           .tallies = g_new0(struct vt_exit_tally, count),
                           .spins = g_new0(struct vt_spin, count),
                           .slices = g_new0(struct vt_flow_slices, count),
                           .disks = g_array_new(false, false, sizeof(struct vt_disk_use))};
    if (!gather(why, capture, selection, decoding, window, error))
        return NULL;

    unsigned n_partial = vt_rules_apply(why);

    if (n_partial)
        miss(why,
             "Whom the shortest %u spins waited for, unless it is among the %u vCPUs that waited "
             "most. Choose fewer vCPUs with --vcpu.",
             n_partial, VT_OVERLAP_MAX_COMPARED);
    if (count < MAX(capture->vcpus->len, count_surveyed(why)))
        miss(why, "The other vCPUs, and so a spin that waits for one of them.");
    list_unseen_of_guest(why);
    list_unseen_waits(why, window);
    list_unseen_of_host(why);
    return g_steal_pointer(&why);
}

void vt_why_free(struct vt_why *why)
{
    for (unsigned i = 0; i < why->n_vcpus; i++) {
        vt_split_clear(&why->splits[i]);
        vt_exit_tally_clear(&why->tallies[i]);
        g_clear_pointer(&why->spins[i].times, g_array_unref);
        vt_flow_slices_clear(&why->slices[i]);
    }
    g_clear_pointer(&why->functions, g_array_unref);
    g_clear_pointer(&why->own_calls, vt_calls_free);
    vt_surroundings_clear(&why->surroundings);
    g_array_unref(why->findings);
    g_array_unref(why->disks);
    g_ptr_array_unref(why->not_seen);
    g_free(why->splits);
    g_free(why->tallies);
    g_free(why->spins);
    g_free(why->slices);
    g_free(why);
}
