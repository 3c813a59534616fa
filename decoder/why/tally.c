#include "decoder/why/tally.h"

#include "decoder/why/sampled-code.h"

/* Before a pause-loop exit, a vCPU is taken to have spun for this part of a second at most. */
#define SPINS_PER_S 10000

/* There are some 200; the rest are forged. */
#define MAX_REASONS 512

struct walk {
    struct vt_exit_tally *tally;
    const struct vt_capture_info *info;
    const struct vt_tally_names *names;
    uint64_t left_tsc; /* of the exit before, with its cost */
};

/* Only the flow tells whose a program's address is. */
struct address {
    struct vt_site site; /* as the slices or the samples have it */
    bool is_ambiguous;
    uint64_t n_untraced;
};

static void count_site(struct vt_tallied_reason *reason, struct vt_site place, uint64_t ip,
                       uint64_t count)
{
    void *key = place.function ? (void *)place.function : (void *)ip;

    if (!reason->sites)
        reason->sites = g_hash_table_new_full(NULL, NULL, NULL, g_free);

    struct vt_tallied_site *site = g_hash_table_lookup(reason->sites, key);

    if (!site) {
        site = g_memdup2(&(struct vt_tallied_site){place, ip, 0}, sizeof *site);
        g_hash_table_insert(reason->sites, key, site);
    }
    site->count += count;
    if (site->count > reason->most.count)
        reason->most = *site;
}

static struct address *address_of(struct vt_tallied_reason *reason, uint64_t ip)
{
    if (!reason->addresses)
        reason->addresses = g_hash_table_new_full(NULL, NULL, NULL, g_free);

    struct address *address = g_hash_table_lookup(reason->addresses, (void *)ip);

    if (!address) {
        address = g_memdup2(&(struct address){.site.pid = -1}, sizeof *address);
        g_hash_table_insert(reason->addresses, (void *)ip, address);
    }
    return address;
}

static void count_exit(const struct walk *walk, struct vt_tallied_reason *reason,
                       const struct vt_exit *exit)
{
    const struct vt_tally_names *names = walk->names;
    bool is_of_program = exit->ip && !(exit->ip >> 63);
    bool needs_flow = (names->slices->thinned_ticks || names->samples) && is_of_program;
    struct vt_site site =
        names->samples && is_of_program
            ? vt_sampled_site_at(names->samples, &names->samples->vcpus[names->index], exit->tsc,
                                 exit->ip)
            : exit->site;
    struct address *address = needs_flow ? address_of(reason, exit->ip) : NULL;

    reason->count++;
    reason->ticks += exit->cost_ticks;
    if (address && !site.function &&
        (names->samples || vt_flow_slices_miss(names->slices, exit->tsc))) {
        address->n_untraced++;
        return;
    }
    if (address && site.function) {
        address->is_ambiguous |= address->site.function && address->site.function != site.function;
        address->site = site;
    }
    count_site(reason, site, exit->ip, 1);
}

static void count_untraced(void *ip, void *pointer, void *reason)
{
    const struct address *address = pointer;

    if (address->n_untraced)
        count_site(reason, address->is_ambiguous ? (struct vt_site){.pid = -1} : address->site,
                   (uintptr_t)ip, address->n_untraced);
}

static void name_untraced(struct vt_tallied_reason *reason)
{
    if (reason->addresses)
        g_hash_table_foreach(reason->addresses, count_untraced, reason);
}

static void take_exit(void *context, const struct vt_exit *exit)
{
    struct walk *walk = context;
    struct vt_exit_tally *tally = walk->tally;
    struct vt_tallied_reason model = {.name = vt_exit_reason_name(walk->info->isa, exit->reason),
                                      .class = vt_exit_reason_class(walk->info->isa, exit->reason)};
    bool is_passive = model.class != VT_EXIT_CLASS_OTHER && model.class != VT_EXIT_CLASS_HALT;
    unsigned i = 0;

    while (i < tally->reasons->len &&
           g_array_index(tally->reasons, struct vt_tallied_reason, i).name != model.name)
        i++;
    if (i == MAX_REASONS)
        return;
    if (i == tally->reasons->len)
        g_array_append_val(tally->reasons, model);
    count_exit(walk, &g_array_index(tally->reasons, struct vt_tallied_reason, i), exit);
    tally->count++;
    tally->n_passive += is_passive && exit->ip >> 63;
    if (vt_exit_class_is_asynchronous(model.class))
        count_exit(walk, &tally->samples, exit);

    struct vt_interval spin = {
        MAX(walk->left_tsc, exit->tsc - MIN(exit->tsc, walk->info->tsc_hz / SPINS_PER_S)),
        exit->tsc + exit->cost_ticks};

    if (model.class == VT_EXIT_CLASS_PAUSE && spin.begin_tsc < spin.end_tsc)
        g_array_append_val(tally->pauses, spin);
    walk->left_tsc = MAX(walk->left_tsc, spin.end_tsc);
}

static void reason_clear(void *reason)
{
    g_clear_pointer(&((struct vt_tallied_reason *)reason)->sites, g_hash_table_unref);
    g_clear_pointer(&((struct vt_tallied_reason *)reason)->addresses, g_hash_table_unref);
}

static int compare_costs(const void *left, const void *right)
{
    const struct vt_tallied_reason *a = left, *b = right;

    return a->ticks > b->ticks ? -1 : a->ticks < b->ticks;
}

bool vt_exit_tally_read(struct vt_exit_tally *tally, struct vt_capture *capture,
                        const struct vt_selection *selection, const struct vt_decoding *decoding,
                        const struct vt_tally_names *names, GError **error)
{
    struct walk walk = {tally, &capture->info, names,
                        vt_selection_window(selection, &capture->info).begin_tsc};

    *tally = (struct vt_exit_tally){
        .reasons = g_array_new(false, false, sizeof(struct vt_tallied_reason)),
        .pauses = g_array_new(false, false, sizeof(struct vt_interval))};
    g_array_set_clear_func(tally->reasons, reason_clear);
    if (!vt_exits_each(capture, selection, decoding, take_exit, &walk, error))
        return false;
    for (unsigned i = 0; i < tally->reasons->len; i++)
        name_untraced(&g_array_index(tally->reasons, struct vt_tallied_reason, i));
    name_untraced(&tally->samples);
    g_array_sort(tally->reasons, compare_costs);
    return true;
}

void vt_exit_tally_clear(struct vt_exit_tally *tally)
{
    g_clear_pointer(&tally->reasons, g_array_unref);
    g_clear_pointer(&tally->pauses, g_array_unref);
    reason_clear(&tally->samples);
}
