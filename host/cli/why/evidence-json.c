#include "host/cli/why/evidence.h"

#include "host/cli/why/print.h"

static uint64_t to_ns(const struct vt_why *why, double ticks)
{
    return vt_capture_ns(why->info, MIN(ticks, 0x1p62));
}

static void add_held(json_object *list, const struct vt_why *why, const GArray *all,
                     bool for_tenant)
{
    for (unsigned i = 0; i < all->len; i++) {
        const struct vt_held *held = &g_array_index(all, struct vt_held, i);
        json_object *item = vt_json_item(list);

        vt_why_add_culprit(item, held->holder ?: &(struct vt_culprit){0}, for_tenant);
        vt_json_number(item, "ns", to_ns(why, held->ticks));
    }
}

static void add_vcpu(json_object *item, const struct vt_why *why, unsigned index, bool for_tenant)
{
    const struct vt_split *split = &why->splits[index];
    const struct vt_exit_tally *tally = &why->tallies[index];

    vt_json_number(item, "vcpu", split->vcpu);
    for (int use = 0; use < VT_N_USES; use++) {
        g_autofree char *key = g_strconcat(vt_use_names[use], "_ns", NULL);

        vt_json_number(item, key, to_ns(why, split->ticks[use]));
    }
    vt_json_real(item, "throttled_periods", split->throttled_periods);
    vt_json_number(item, "thinned_ns", to_ns(why, why->slices[index].thinned_ticks));
    add_held(vt_json_array(item, "holders"), why, split->holders, for_tenant);
    add_held(vt_json_array(item, "siblings"), why, split->siblings, for_tenant);

    json_object *exits = vt_json_array(item, "exits");

    for (unsigned i = 0; i < tally->reasons->len; i++) {
        const struct vt_tallied_reason *it =
            &g_array_index(tally->reasons, struct vt_tallied_reason, i);
        json_object *reason = vt_json_item(exits);

        vt_json_text(reason, "reason", it->name);
        vt_json_number(reason, "count", it->count);
        vt_json_number(reason, "ns", to_ns(why, it->ticks));
        vt_json_text(reason, "function", it->most.site.function);
    }
}

static void add_functions(json_object *list, const struct vt_why *why)
{
    for (unsigned i = 0; why->functions && i < why->functions->len; i++) {
        const struct vt_hot_function *it =
            &g_array_index(why->functions, struct vt_hot_function, i);
        json_object *item = vt_json_item(list);

        vt_json_text(item, "name", it->name);
        vt_json_text(item, "module", it->module);
        vt_json_text(item, "process", it->process);
        vt_json_number(item, "self_ns", to_ns(why, it->self_ticks));
        vt_json_number_if(item, "error_ns", why->sampled,
                          why->sampled ? to_ns(why, vt_why_error_ticks(why, it->self_ticks)) : 0);
    }
}

void vt_why_add_evidence(json_object *answer, const struct vt_why *why, bool for_tenant)
{
    json_object *list = vt_json_array(answer, "vcpus");

    for (unsigned i = 0; i < why->n_vcpus; i++)
        add_vcpu(vt_json_item(list), why, i, for_tenant);
    list = vt_json_array(answer, "disks");
    for (unsigned i = 0; i < why->disks->len; i++) {
        const struct vt_disk_use *disk = &g_array_index(why->disks, struct vt_disk_use, i);
        json_object *item = vt_json_item(list);

        vt_json_text(item, "name", disk->name);
        vt_json_number(item, "requests", disk->requests);
        vt_json_number_if(item, "latency_ns", disk->requests,
                          disk->busy_ns / MAX(disk->requests, 1));
    }
    for (const char *const *name =
             (const char *const[]){VT_READING_MAJOR_FAULTS, VT_READING_SWAPPED_BYTES, NULL};
         *name; name++)
        vt_json_number_if(answer, *name, why->surroundings.readings->len,
                          vt_why_reading(why, *name));
    add_functions(vt_json_array(answer, "functions"), why);
}
