#include "decoder/why/rules.h"

#include "decoder/why/overlaps.h"
#include "decoder/why/sampled-code.h"

/* What a thread loses while the core's other one runs. It depends on both; this is typical. */
#define SIBLING_LOSS 0.3
#define MIN_SIBLING_OVERLAP 0.5

/* On a host that is itself a guest, a mere timer's exits can cost that much. */
#define MIN_EXITS_SHARE 0.2
#define MIN_EXITS_PER_S 500
#define MIN_SLOW_EXIT_NS 3000000
#define MIN_INTERRUPTS_PER_S 2500

/* The host reads ahead, so one major fault can serve so many exits. */
#define EXITS_PER_FAULT 16

#define MIN_PAUSES_PER_S 1000
#define MIN_DISK_LATENCY_NS 1000000
#define MIN_STUCK_SHARE 0.5
#define MIN_HANG_SAMPLES 10
#define MIN_HANG_SHARE 0.5

static const struct vt_culprit others = {.type = VT_CULPRIT_OTHERS};

static bool offer(struct vt_why *why, struct vt_finding finding)
{
    if (g_str_equal(finding.culprit.type, VT_CULPRIT_FUNCTION))
        finding.culprit.name = finding.site.function;
    return vt_findings_offer(why->findings, &finding);
}

static bool is_blameless(const struct vt_culprit *holder)
{
    return holder && (g_str_equal(holder->type, VT_HOLDER_IDLE) ||
                      g_str_equal(holder->type, VT_HOLDER_TRACER));
}

/* In a period in which its quota ran out, a vCPU would have had no more time alone, so the quota
 * takes the blame for those waits too. */
static void judge_waits(struct vt_why *why, const struct vt_split *split)
{
    double rest = 0;

    offer(why, (struct vt_finding){.kind = VT_FINDING_THROTTLED,
                                   .share = vt_why_share(why, split->ticks[VT_USE_THROTTLED] +
                                                                  split->ticks[VT_USE_WAITING] *
                                                                      split->throttled_periods),
                                   .culprit = {VT_CULPRIT_CGROUP, split->cgroup, NULL},
                                   .vcpu = split->vcpu});
    for (unsigned i = 0; i <= split->holders->len; i++) {
        const struct vt_held *held =
            i < split->holders->len ? &g_array_index(split->holders, struct vt_held, i) : NULL;
        double share =
            held ? vt_why_share(why, held->ticks) * (1 - split->throttled_periods) : rest;

        if (held && is_blameless(held->holder))
            continue;
        if (held && (!held->holder || share < VT_FINDING_MIN_SHARE))
            rest += share;
        else
            offer(why, (struct vt_finding){.kind = VT_FINDING_NEIGHBOUR,
                                           .share = share,
                                           .culprit = held ? *held->holder : others,
                                           .vcpu = split->vcpu});
    }
}

/* A VM that was given both threads of a core has no complaint. */
static void judge_siblings(struct vt_why *why, const struct vt_split *split)
{
    const struct vt_held *most = NULL;
    double ticks = 0;

    for (unsigned i = 0; i < split->siblings->len; i++) {
        const struct vt_held *held = &g_array_index(split->siblings, struct vt_held, i);

        if (is_blameless(held->holder) || g_str_equal(held->holder->type, VT_HOLDER_SELF))
            continue;
        most = most ?: held;
        ticks += held->ticks;
    }

    double overlap = MIN(ticks / (why->info->end_tsc - why->info->begin_tsc),
                         vt_why_share(why, split->ticks[VT_USE_GUEST]));

    if (most && overlap >= MIN_SIBLING_OVERLAP)
        offer(why, (struct vt_finding){.kind = VT_FINDING_SIBLING,
                                       .share = SIBLING_LOSS * overlap,
                                       .culprit = 2 * most->ticks >= ticks ? *most->holder : others,
                                       .vcpu = split->vcpu,
                                       .overlap = overlap});
}

/* Finds, for each function that is a key, the frame in which it spent longest. */
static void find_longest_frames(const GPtrArray *threads, GHashTable *frames)
{
    for (unsigned i = 0; i < threads->len; i++) {
        const struct vt_node *root = &((struct vt_thread *)threads->pdata[i])->tree->root;
        const struct vt_node *node = root;
        void *name, *best;

        for (unsigned depth = 0; (node = vt_tree_next(root, node, false, &depth));)
            if (node->parent != root && node->function->name &&
                g_hash_table_lookup_extended(frames, node->function->name, &name, &best) &&
                (!best || node->own.self_fine > ((const struct vt_node *)best)->own.self_fine))
                g_hash_table_insert(frames, name, (void *)node);
    }
}

static void name_sampled_callers(struct vt_why *why)
{
    const struct vt_samples *samples = why->sampled->samples;

    for (unsigned i = 0; i < why->findings->len; i++) {
        struct vt_finding *finding = &g_array_index(why->findings, struct vt_finding, i);

        for (unsigned j = 0; finding->site.function && j < samples->n_vcpus; j++)
            if ((int)samples->vcpus[j].vcpu == finding->vcpu)
                finding->caller =
                    vt_sampled_caller(samples, &samples->vcpus[j], finding->site.function);
    }
}

/* A return shows the caller, if the call came too early. */
static void name_callers(struct vt_why *why)
{
    g_autoptr(GHashTable) frames = g_hash_table_new(g_str_hash, g_str_equal);
    struct vt_finding *findings = (void *)why->findings->data;

    for (unsigned i = 0; i < why->findings->len; i++)
        if (findings[i].site.function)
            g_hash_table_insert(frames, (void *)findings[i].site.function, NULL);
    if (!why->calls || !g_hash_table_size(frames))
        return;
    find_longest_frames(why->calls->threads.all, frames);
    for (unsigned i = 0; i < why->findings->len; i++) {
        const char *function = findings[i].site.function;
        const struct vt_node *frame = function ? g_hash_table_lookup(frames, function) : NULL;

        findings[i].caller = frame ? frame->parent->function->name : NULL;
    }
}

/* `slices` are NULL unless the times are the flow's, or those of samples. */
static struct vt_finding spinning_at(const struct vt_why *why, unsigned index, struct vt_site site,
                                     uint64_t ip, const GArray *times,
                                     const struct vt_flow_slices *slices)
{
    struct vt_finding finding = {.kind = VT_FINDING_SPINNING,
                                 .culprit = {.type = VT_CULPRIT_FUNCTION, .name = site.function},
                                 .vcpu = why->splits[index].vcpu,
                                 .site = site,
                                 .ip = ip,
                                 .is_estimated = slices && (slices->thinned_ticks || why->sampled)};

    if (times)
        finding.share = vt_why_share(why, vt_flow_slices_scale(slices, times, NULL));
    return finding;
}

/* A live guest at least sets its timer anew, which is an exit that it asks for. */
static bool judge_hang(struct vt_why *why, unsigned index)
{
    const struct vt_exit_tally *tally = &why->tallies[index];
    const double *ticks = why->splits[index].ticks;
    double own = ticks[VT_USE_GUEST] + ticks[VT_USE_HYPERVISOR];
    double share = vt_why_share(why, own + ticks[VT_USE_WAITING] + ticks[VT_USE_THROTTLED]);

    if (tally->samples.count < MIN_HANG_SAMPLES || !vt_exit_tally_is_passive(tally) ||
        share < MIN_HANG_SHARE || vt_site_is_idle(&tally->samples.most.site))
        return false;

    struct vt_finding finding =
        spinning_at(why, index, tally->samples.most.site, tally->samples.most.ip, NULL, NULL);

    finding.share = share;
    finding.is_hang = true;
    offer(why, finding);
    return true;
}

static void offer_spin(struct vt_why *why, struct vt_finding finding, struct vt_offered_spin spin,
                       GArray *spins)
{
    spin.place = why->findings->len;
    if (offer(why, finding))
        g_array_append_val(spins, spin);
}

static void judge_spin(struct vt_why *why, unsigned index, GArray *spins)
{
    const struct vt_spin *spin = &why->spins[index];
    const struct vt_exit_tally *tally = &why->tallies[index];
    const struct vt_flow_slices *slices = &why->slices[index];
    struct vt_finding finding = spinning_at(why, index, spin->site, spin->ip, spin->times, slices);

    offer_spin(
        why, finding,
        (struct vt_offered_spin){.times = spin->times, .slices = slices, .needs_overlap = true},
        spins);
    for (unsigned i = 0; i < tally->reasons->len; i++) {
        const struct vt_tallied_reason *it =
            &g_array_index(tally->reasons, struct vt_tallied_reason, i);

        if (it->class != VT_EXIT_CLASS_PAUSE || vt_why_per_s(why, it->count) < MIN_PAUSES_PER_S)
            continue;
        finding = spinning_at(why, index, it->most.site, it->most.ip, tally->pauses, NULL);
        finding.per_s = vt_why_per_s(why, it->count);
        offer_spin(why, finding, (struct vt_offered_spin){.times = tally->pauses}, spins);
    }
}

static bool is_storm(const struct vt_why *why, const struct vt_tallied_reason *reason)
{
    double per_s = vt_why_per_s(why, reason->count);

    if (vt_why_share(why, reason->ticks) < MIN_EXITS_SHARE)
        return false;
    if (vt_exit_class_is_asynchronous(reason->class))
        return per_s >= MIN_INTERRUPTS_PER_S;
    return per_s >= MIN_EXITS_PER_S ||
           vt_capture_ns(why->info, reason->ticks) / reason->count >= MIN_SLOW_EXIT_NS;
}

static const char *culprit_of(enum vt_exit_class class)
{
    if (class == VT_EXIT_CLASS_TIMER)
        return VT_CULPRIT_GUEST;
    return class == VT_EXIT_CLASS_INTERRUPT ? VT_CULPRIT_HOST : VT_CULPRIT_FUNCTION;
}

static void judge_exits(struct vt_why *why, unsigned index, bool is_paging)
{
    const GArray *reasons = why->tallies[index].reasons;

    for (unsigned i = 0; i < reasons->len; i++) {
        const struct vt_tallied_reason *it = &g_array_index(reasons, struct vt_tallied_reason, i);
        bool is_caused = !vt_exit_class_is_asynchronous(it->class) && it->most.ip;

        if (it->class == VT_EXIT_CLASS_HALT || it->class == VT_EXIT_CLASS_PAUSE ||
            (it->class == VT_EXIT_CLASS_PAGE && is_paging) || !is_storm(why, it))
            continue;
        offer(why,
              (struct vt_finding){.kind = VT_FINDING_EXITS,
                                  .share = vt_why_share(why, it->ticks),
                                  .culprit.type = culprit_of(it->class),
                                  .vcpu = why->splits[index].vcpu,
                                  .site = is_caused ? it->most.site : (struct vt_site){.pid = -1},
                                  .ip = is_caused ? it->most.ip : 0,
                                  .reason = it->name,
                                  .per_s = vt_why_per_s(why, it->count)});
    }
}

/* A guest that KVM has told of a missing page halts or runs on, so its own states may show nothing.
 * Returns whether there is a finding. */
static bool judge_memory(struct vt_why *why)
{
    double span_ns = MAX(vt_why_reading(why, VT_READING_SPAN_NS), 1);
    struct vt_finding finding = {.kind = VT_FINDING_MEMORY,
                                 .culprit.type = VT_CULPRIT_HOST,
                                 .vcpu = -1,
                                 .per_s =
                                     1e9 * vt_why_reading(why, VT_READING_MAJOR_FAULTS) / span_ns};

    if (!finding.per_s)
        return false;
    if (vt_why_reading(why, VT_READING_SWAPPED_BYTES))
        finding.share = vt_why_reading(why, VT_READING_MEMORY_STALL_NS) / span_ns;
    for (unsigned i = 0; i < why->n_vcpus; i++) {
        const GArray *reasons = why->tallies[i].reasons;
        double ticks = why->splits[i].page_ticks;

        for (unsigned j = 0; j < reasons->len; j++) {
            const struct vt_tallied_reason *it =
                &g_array_index(reasons, struct vt_tallied_reason, j);

            if (it->class == VT_EXIT_CLASS_PAGE &&
                vt_why_per_s(why, it->count) <= EXITS_PER_FAULT * finding.per_s)
                ticks += it->ticks;
        }
        if (vt_why_share(why, ticks) > finding.share) {
            finding.share = vt_why_share(why, ticks);
            finding.vcpu = why->splits[i].vcpu;
        }
    }
    offer(why, finding);
    return finding.share >= VT_FINDING_MIN_SHARE;
}

/* A slow disk holds back only a guest that has nothing else to do. */
static void judge_disks(struct vt_why *why, bool is_paging)
{
    double stuck = (double)vt_why_reading(why, VT_READING_STUCK_LOOKS) /
                   MAX(vt_why_reading(why, VT_READING_LOOKS), 1);
    struct vt_finding finding = {
        .kind = VT_FINDING_IO, .culprit.type = VT_CULPRIT_DISK, .vcpu = -1};
    double idle = 0, most = 0;

    for (unsigned i = 0; i < why->n_vcpus; i++)
        idle = MAX(idle, vt_why_share(why, why->splits[i].ticks[VT_USE_HALTED] +
                                               why->splits[i].ticks[VT_USE_BLOCKED]));
    for (unsigned i = 0; i < why->disks->len; i++) {
        const struct vt_disk_use *disk = &g_array_index(why->disks, struct vt_disk_use, i);

        if (!disk->requests || disk->busy_ns / disk->requests < MIN_DISK_LATENCY_NS)
            continue;
        finding.share = MIN(idle, (double)disk->busy_ns / disk->span_ns);
        finding.culprit.name = disk->name;
        finding.latency_ns = disk->busy_ns / disk->requests;
        finding.per_s = 1e9 * disk->requests / disk->span_ns;
        most = MAX(most, finding.share);
        offer(why, finding);
    }
    if (stuck >= MIN_STUCK_SHARE && most < MIN_STUCK_SHARE && !is_paging)
        offer(why, (struct vt_finding){.kind = VT_FINDING_IO,
                                       .share = MIN(idle, stuck),
                                       .culprit.type = VT_CULPRIT_DISK,
                                       .vcpu = -1});
}

unsigned vt_rules_apply(struct vt_why *why)
{
    g_autoptr(GArray) spins = g_array_new(false, false, sizeof(struct vt_offered_spin));
    bool is_paging = judge_memory(why);

    judge_disks(why, is_paging);
    for (unsigned i = 0; i < why->n_vcpus; i++) {
        const struct vt_split *split = &why->splits[i];

        if (!judge_hang(why, i))
            judge_spin(why, i, spins);
        judge_exits(why, i, is_paging);
        judge_waits(why, split);
        judge_siblings(why, split);
        offer(why,
              (struct vt_finding){.kind = VT_FINDING_BLOCKED,
                                  .share = vt_why_share(why, split->ticks[VT_USE_BLOCKED] -
                                                                 is_paging * split->page_ticks),
                                  .culprit.type = VT_CULPRIT_HOST,
                                  .vcpu = split->vcpu});
    }

    unsigned n_partial = vt_overlaps_find(why, spins);

    vt_findings_settle(why->findings);
    (why->sampled ? name_sampled_callers : name_callers)(why);
    return n_partial;
}
