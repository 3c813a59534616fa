#include "host/cli/why/evidence.h"

#include "host/cli/why/print.h"
#include "host/values.h"

#include <inttypes.h>
#include <stdio.h>

/* Of the window: a smaller row is left to the JSON. */
#define MIN_ROW_SHARE 0.01
#define N_FUNCTIONS 5

static double percent(const struct vt_why *why, double ticks)
{
    return 100 * vt_why_share(why, ticks);
}

static void print_splits(const struct vt_why *why)
{
    puts("\nVCPU    GUEST  HYPERVISOR  WAITING  THROTTLED  BLOCKED   HALTED    EXITS/S");
    for (unsigned i = 0; i < why->n_vcpus; i++) {
        const double *ticks = why->splits[i].ticks;

        printf("%4u  %6.1f%%  %9.1f%%  %6.1f%%  %8.1f%%  %6.1f%%  %6.1f%%  %9s\n",
               why->splits[i].vcpu, percent(why, ticks[VT_USE_GUEST]),
               percent(why, ticks[VT_USE_HYPERVISOR]), percent(why, ticks[VT_USE_WAITING]),
               percent(why, ticks[VT_USE_THROTTLED]), percent(why, ticks[VT_USE_BLOCKED]),
               percent(why, ticks[VT_USE_HALTED]),
               vt_format_count(vt_why_per_s(why, why->tallies[i].count)).text);
    }
}

/* Begins a row of details, unless it is too small. */
static bool begin_row(const struct vt_why *why, unsigned index, double share, bool *has_rows)
{
    if (share < MIN_ROW_SHARE)
        return false;
    if (!*has_rows)
        puts("\nVCPU    SHARE");
    *has_rows = true;
    printf("%4u  %6.1f%%  ", why->splits[index].vcpu, 100 * share);
    return true;
}

static void print_held(const struct vt_why *why, unsigned index, const GArray *all, double of_ticks,
                       const char *what, bool for_tenant, bool *has_rows)
{
    for (unsigned i = 0; i < all->len; i++) {
        const struct vt_held *held = &g_array_index(all, struct vt_held, i);
        g_autofree char *who = held->holder ? vt_why_describe(held->holder, for_tenant) : NULL;

        if (begin_row(why, index, held->ticks / of_ticks, has_rows))
            printf("%s %s\n", what, who ?: "a holder that is not on record");
    }
}

static void print_site(const struct vt_tallied_site *most)
{
    if (most->site.function)
        printf(" in %s", most->site.function);
    else if (most->ip)
        printf(" at 0x%" PRIx64, most->ip);
    putchar('\n');
}

static void print_details(const struct vt_why *why, unsigned index, bool for_tenant, bool *has_rows)
{
    const struct vt_split *split = &why->splits[index];
    const struct vt_exit_tally *tally = &why->tallies[index];
    const struct vt_tallied_reason *samples = &tally->samples;

    print_held(why, index, split->holders, why->window_ticks, "waiting behind", for_tenant,
               has_rows);
    print_held(why, index, split->siblings, why->info->end_tsc - why->info->begin_tsc,
               "sharing a core with", for_tenant, has_rows);
    if (begin_row(why, index, vt_why_share(why, split->ticks[VT_USE_THROTTLED]), has_rows))
        printf("throttled: the quota ran out in %.0f%% of its periods\n",
               100 * split->throttled_periods);
    for (unsigned i = 0; i < tally->reasons->len; i++) {
        const struct vt_tallied_reason *it =
            &g_array_index(tally->reasons, struct vt_tallied_reason, i);

        if (it->class == VT_EXIT_CLASS_HALT ||
            !begin_row(why, index, vt_why_share(why, it->ticks), has_rows))
            continue;
        printf("in %s %s exits%s", vt_format_count(it->count).text, it->name,
               it->most.ip && 2 * it->most.count > it->count ? ", mostly" : "");
        print_site(2 * it->most.count > it->count ? &it->most : &(struct vt_tallied_site){0});
    }
    /* A loop with no branch to decide makes no packets, and so gets little time in the flow. */
    if ((!why->functions || vt_exit_tally_is_passive(tally)) && samples->most.ip &&
        begin_row(why, index,
                  vt_why_share(why, split->ticks[VT_USE_GUEST]) * samples->most.count /
                      samples->count,
                  has_rows)) {
        printf("found by %" PRIu64 " of %" PRIu64 " interrupts", samples->most.count,
               samples->count);
        print_site(&samples->most);
    }
}

static void print_host(const struct vt_why *why)
{
    uint64_t faults = vt_why_reading(why, VT_READING_MAJOR_FAULTS);
    uint64_t swapped_bytes = vt_why_reading(why, VT_READING_SWAPPED_BYTES);
    g_autofree char *swapped = g_format_size(swapped_bytes);

    for (unsigned i = 0; i < why->disks->len; i++) {
        const struct vt_disk_use *disk = &g_array_index(why->disks, struct vt_disk_use, i);

        if (disk->requests)
            printf("\nThe disk %s completed %s requests, in %s each.\n", disk->name,
                   vt_format_count(disk->requests).text,
                   vt_format_duration(disk->busy_ns / disk->requests).text);
    }
    if (vt_why_reading(why, VT_READING_STUCK_LOOKS))
        printf("\nA thread of QEMU was in an uninterruptible sleep at %" PRIu64 " of %" PRIu64
               " looks.\n",
               vt_why_reading(why, VT_READING_STUCK_LOOKS), vt_why_reading(why, VT_READING_LOOKS));
    if (faults || swapped_bytes)
        printf("\nThe host paged its memory in %s times, and has %s of it in swap.\n",
               vt_format_count(faults).text, swapped);
}

static void print_functions(const struct vt_why *why)
{
    for (unsigned i = 0; i < MIN(why->functions->len, N_FUNCTIONS); i++) {
        const struct vt_hot_function *it =
            &g_array_index(why->functions, struct vt_hot_function, i);
        double share = vt_why_share(why, it->self_ticks);

        if (share < MIN_ROW_SHARE)
            break;
        if (!i)
            printf("\n  OF ONE VCPU  %sRUNNING IN%s\n", why->sampled ? " ERROR  " : "",
                   why->thinned || why->sampled ? " (ESTIMATED)" : "");
        printf("%12.1f%%  ", 100 * share);
        if (why->sampled)
            printf("%5.1f%%  ", percent(why, vt_why_error_ticks(why, it->self_ticks)));
        printf("%s (%s, %s)\n", it->name ?: "[unknown]", it->process ?: "[unknown]",
               it->module ?: "[unknown]");
    }
}

void vt_why_print_evidence(const struct vt_why *why, bool for_tenant)
{
    bool has_rows = false;

    print_splits(why);
    for (unsigned i = 0; i < why->n_vcpus; i++)
        print_details(why, i, for_tenant, &has_rows);
    print_host(why);
    if (why->functions)
        print_functions(why);
}
