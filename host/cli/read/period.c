#include "host/cli/read/period.h"

#include "decoder/profile/filter.h"
#include "decoder/text.h"
#include "host/cli/read/round-file.h"

#define USUAL_SINCE "-10m"

/* In usual distances between rounds. */
#define MAX_REACH 2

#define MAX_WARNINGS 100
#define MAX_NAMED_LOSSES 5

struct period_walk {
    struct vt_period *period;
    struct vt_reading *reading;
    const struct vt_period_reader *reader;
    struct vt_stored_rounds *rounds;
    struct vt_round_query query;
    unsigned n_lost;
    bool has_more_warnings;

    /* Of the rounds with no callers, and of all that were taken. */
    unsigned n_flat;
    double flat_ns, taken_ns;
    int64_t taken_until_ns; /* of the last that was not idle */
    double left_out_ns;     /* of flat rounds. They were busy, so no idle round stands for them */
    bool was_left_out;      /* the last round */
};

static const struct vt_stored_round *round_at(const struct vt_stored_rounds *rounds, unsigned index)
{
    return &g_array_index(rounds->all, struct vt_stored_round, index);
}

static int compare_times(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a > b) - (a < b);
}

/* The lower median of the times from one round's start to the next's. */
static int64_t usual_distance_ns(const struct vt_stored_rounds *rounds)
{
    size_t count = rounds->all->len - 1;
    g_autofree int64_t *distances = g_new0(int64_t, count + 1);

    for (size_t i = 0; i < count; i++)
        distances[i] = round_at(rounds, i + 1)->begin_ns - round_at(rounds, i)->begin_ns;
    qsort(distances, count, sizeof *distances, compare_times);
    return distances[count ? (count - 1) / 2 : 0];
}

/* Half of the time between a round and the next. In an unusually long break, the VM may well not
 * have run. */
static int64_t reach_ns(const struct vt_stored_rounds *rounds, unsigned index, int64_t usual_ns)
{
    const struct vt_stored_round *round = round_at(rounds, index);

    if (index + 1 == rounds->all->len || round->has_vm_stopped)
        return 0;
    return CLAMP((round_at(rounds, index + 1)->begin_ns - round->end_ns) / 2, 0,
                 MAX_REACH * usual_ns);
}

static void take_warnings(struct period_walk *it, const GPtrArray *warnings)
{
    GPtrArray *known = it->period->warnings;

    for (unsigned i = 0; i < warnings->len; i++) {
        if (g_ptr_array_find_with_equal_func(known, warnings->pdata[i], g_str_equal, NULL))
            continue;
        if (known->len < MAX_WARNINGS)
            g_ptr_array_add(known, g_strdup(warnings->pdata[i]));
        else
            it->has_more_warnings = true;
    }
}

static int compare_vcpus(const void *left, const void *right)
{
    unsigned a = *(const unsigned *)left, b = *(const unsigned *)right;

    return (a > b) - (a < b);
}

static void take_facts(struct vt_period *period, const struct vt_stored_round *stored,
                       const struct vt_round_profile *round)
{
    const GPtrArray *threads = round->profile->threads;

    for (unsigned i = 0; i < threads->len; i++)
        period->decode_errors += ((struct vt_profile_thread *)threads->pdata[i])->decode_errors;
    for (unsigned i = 0; i < round->gaps->len; i++) {
        struct vt_round_gap gap = g_array_index(round->gaps, struct vt_round_gap, i);

        gap.begin_ns = MAX(stored->begin_ns - period->begin_ns + (int64_t)gap.begin_ns, 0);
        gap.end_ns = MAX(stored->begin_ns - period->begin_ns + (int64_t)gap.end_ns, 0);
        g_array_append_val(period->gaps, gap);
    }
    for (unsigned i = 0; i < round->vcpus->len; i++) {
        unsigned vcpu = g_array_index(round->vcpus, struct vt_round_vcpu, i).vcpu;

        if (!vt_vcpus_have(period->vcpus, vcpu))
            g_array_sort(g_array_append_val(period->vcpus, vcpu), compare_vcpus);
    }
    period->n_rounds++;
    period->n_sampled_rounds += round->sample_hz > 0;
    period->n_windows += round->n_windows;
}

static bool add_round(struct period_walk *it, unsigned index, GMappedFile *file, double span_ns,
                      GError **error)
{
    const struct vt_stored_round *stored = round_at(it->rounds, index);
    VT_AUTO_ROUND_FILE read = {0};

    if (!vt_round_file_read(&read, file, stored, &it->query, error))
        return false;

    const struct vt_round_profile *round = read.round;
    double traced_ns = round && round->profile->columns ? vt_round_profile_traced_ns(round) : 0;

    if (!round || traced_ns < 1)
        return true;
    it->n_flat += round->lacks_callers;
    if ((it->was_left_out = round->lacks_callers && it->reader->needs_callers)) {
        it->left_out_ns += span_ns;
        return true;
    }
    if (!round->is_idle) {
        span_ns += it->left_out_ns;
        it->left_out_ns = 0;
        it->taken_until_ns = stored->end_ns;
    }
    it->flat_ns += round->lacks_callers ? span_ns : 0;
    it->taken_ns += span_ns;

    unsigned n_wanted = it->query.vcpus ? it->query.vcpus->len : stored->n_vm_vcpus;
    double part = (double)round->vcpus->len / MAX(n_wanted, round->vcpus->len);

    take_facts(it->period, stored, round);
    take_warnings(it, read.warnings);
    it->period->traced_ns += traced_ns * part;
    it->reader->take(it->reader->context,
                     &(struct vt_period_round){index, it->rounds->all->len, round->profile,
                                               read.slices, span_ns / traced_ns / part,
                                               round->n_windows, round->sample_hz});
    return true;
}

static void note_loss(struct period_walk *it, unsigned index, const GError *trouble)
{
    if (it->n_lost++ < MAX_NAMED_LOSSES)
        g_ptr_array_add(
            it->period->warnings,
            g_strdelimit(g_strdup_printf("a round is left out: %s: %s",
                                         round_at(it->rounds, index)->id, trouble->message),
                         "\n", ' '));
}

/* A round that has none of what was asked for, or cannot be read, leaves its time to the next. */
static bool add_rounds(struct period_walk *it, GError **error)
{
    struct vt_period *period = it->period;
    const struct vt_decoding *decoding = &it->reading->decoding;
    unsigned count = it->rounds->all->len;
    int64_t usual_ns = usual_distance_ns(it->rounds), span_ns = 0;

    for (unsigned i = 0; i < count; i++) {
        const struct vt_stored_round *stored = round_at(it->rounds, i);
        g_autoptr(GError) trouble = NULL;
        g_autoptr(GMappedFile) file = vt_stored_rounds_next(it->rounds, &trouble, error);
        unsigned n_before = period->n_rounds;

        if (!file && !trouble)
            return false;
        it->was_left_out = false;
        span_ns += MIN(stored->end_ns, period->end_ns) - MAX(stored->begin_ns, period->begin_ns) +
                   (i ? reach_ns(it->rounds, i - 1, usual_ns) : 0) +
                   reach_ns(it->rounds, i, usual_ns);
        if (!file || !add_round(it, i, file, MAX(span_ns, 1), &trouble))
            note_loss(it, i, trouble);
        if (it->n_lost == count) {
            g_propagate_prefixed_error(error, g_steal_pointer(&trouble),
                                       "no round can be read. The last is %s: ", stored->id);
            return false;
        }
        span_ns = period->n_rounds > n_before || it->was_left_out ? 0 : span_ns;
        if (decoding->progress)
            decoding->progress(decoding->context, i + 1, count);
    }
    return true;
}

/* Nothing stands for the time after the last round that was taken. */
static bool settle_flat_rounds(const struct period_walk *it, GError **error)
{
    struct vt_period *period = it->period;

    if (!it->n_flat)
        return true;
    if (!it->taken_until_ns)
        return vt_fail(error, VT_EXIT_FAILED,
                       "--under needs callers, and the samples of that period lack them.\n"
                       "Leave it out; or on a host that has Intel PT, give the VM 'method = pt'.");
    if (it->reader->needs_callers) {
        period->end_ns = MIN(period->end_ns, it->left_out_ns ? it->taken_until_ns : INT64_MAX);
        g_ptr_array_add(period->warnings,
                        g_strdup_printf("%u of its %u rounds have no callers, so the others stand "
                                        "for their time.",
                                        it->n_flat, it->rounds->all->len));
    } else if (it->n_flat < period->n_rounds) {
        g_ptr_array_add(period->warnings,
                        g_strdup_printf("%.0f%% of its time has no callers, so totals and the tree "
                                        "are too low by up to that. --under uses only the rest.",
                                        100 * it->flat_ns / it->taken_ns));
    }
    return true;
}

static void add_last_warnings(const struct period_walk *it)
{
    GPtrArray *warnings = it->period->warnings;
    const char *no_names =
        it->reading->debug_files ? vt_debug_files_trouble(it->reading->debug_files) : NULL;

    if (it->period->n_sampled_rounds && it->period->n_sampled_rounds < it->period->n_rounds)
        g_ptr_array_add(
            warnings,
            g_strdup_printf("%u of its %u rounds were sampled and the others traced, so all are "
                            "weighed by time, and none has instructions or calls. 'captures list "
                            "--rounds --json' has their methods.",
                            it->period->n_sampled_rounds, it->period->n_rounds));
    if (it->n_lost > MAX_NAMED_LOSSES)
        g_ptr_array_add(warnings, g_strdup_printf("%u of its %u rounds are left out in all.",
                                                  it->n_lost, it->rounds->all->len));
    if (it->has_more_warnings)
        g_ptr_array_add(warnings, g_strdup("its rounds have more warnings. 'captures list --rounds "
                                           "--json' has them all."));
    if (no_names)
        vt_cli_warn(no_names);
}

static bool parse_period(const struct vt_reading *reading, struct vt_round_query *query,
                         GError **error)
{
    const int64_t far_s = INT64_MAX / VT_SECOND_NS;
    int64_t since_s = 0, until_s = far_s;

    if (!vt_parse_moment("--since", reading->since ?: USUAL_SINCE, &since_s, error) ||
        !vt_parse_moment("--until", reading->until, &until_s, error))
        return false;
    query->since_ns = CLAMP(since_s, 0, far_s) * VT_SECOND_NS;
    query->until_ns = CLAMP(until_s, 0, far_s) * VT_SECOND_NS;
    return since_s <= until_s ||
           vt_fail(error, VT_EXIT_USAGE,
                   "--since is later than --until.\nGive both, or swap them.");
}

static void describe(struct period_walk *it)
{
    const struct vt_stored_rounds *rounds = it->rounds;
    struct vt_period *period = it->period;

    period->vm = g_strdup(rounds->vm);
    period->uuid = g_strdup(rounds->uuid);
    period->host = g_strdup(rounds->host);
    period->scope = g_strdup(rounds->scope);
    period->begin_ns = MAX(round_at(rounds, 0)->begin_ns, it->query.since_ns);
    period->end_ns = MIN(round_at(rounds, rounds->all->len - 1)->end_ns, it->query.until_ns);
    if (rounds->has_other_scopes)
        g_ptr_array_add(period->warnings, g_strdup("its scope has changed, so earlier rounds are "
                                                   "left out. See those with --until."));
}

bool vt_period_is_meant(const char *argument)
{
    return vt_reading_names_vm(argument) && vt_daemon_is_running();
}

bool vt_period_read(struct vt_period *period, const char *vm, const struct vt_cli *cli,
                    struct vt_reading *reading, const struct vt_period_reader *reader,
                    GError **error)
{
    g_autoptr(GArray) vcpus = NULL;
    g_autoptr(vt_stored_rounds) rounds = NULL;
    struct period_walk it = {period, reading, reader, .query.reading = reading};

    *period = (struct vt_period){.vcpus = g_array_new(false, false, sizeof(unsigned)),
                                 .gaps = g_array_new(false, false, sizeof(struct vt_round_gap)),
                                 .warnings = g_ptr_array_new_with_free_func(g_free)};
    if (!parse_period(reading, &it.query, error) ||
        (reading->vcpu_list && !(vcpus = vt_parse_list("--vcpu", reading->vcpu_list, error))) ||
        !vt_reading_find_debug_files(reading, error) ||
        !(rounds = vt_stored_rounds_ask(vm, it.query.since_ns, it.query.until_ns, cli->uri, error)))
        return false;

    unsigned count = rounds->all->len;

    vt_reading_prepare_memory(reading);
    if (count) {
        it.rounds = rounds;
        it.query.vcpus = vcpus;
        it.query.n_slices = count < reader->min_parts ? (reader->min_parts + count - 1) / count : 0;
        describe(&it);
        if (!add_rounds(&it, error) || !settle_flat_rounds(&it, error))
            return false;
        add_last_warnings(&it);
    }
    return period->n_rounds ||
           vt_fail(error, VT_EXIT_FAILED,
                   "there is no capture %s, and no profile of such a VM in that time.\n"
                   "See 'virt-trace budget', or record it: virt-trace record %s --for 500ms",
                   vm, vm);
}

struct estimation {
    struct vt_estimate *estimate;
    const char *under;
};

static void add_to_estimate(void *context, const struct vt_period_round *round)
{
    const struct estimation *it = context;

    if (it->under)
        vt_profile_keep_under(round->profile, it->under);
    if (round->sample_hz)
        vt_estimate_add_sampled(it->estimate, round->profile, round->scale, round->sample_hz);
    else
        vt_estimate_add(it->estimate, round->profile, round->scale, round->n_windows);
}

struct vt_profile *vt_period_estimate(struct vt_period *period, struct vt_estimate *estimate,
                                      const char *under, const struct vt_cli *cli,
                                      struct vt_reading *reading, GError **error)
{
    struct vt_period_reader reader = {0, add_to_estimate, &(struct estimation){estimate, under},
                                      under};

    if (!vt_period_read(period, cli->arguments[0], cli, reading, &reader, error))
        return NULL;

    struct vt_profile *profile = vt_estimate_finish(estimate);

    if (!profile->n_nodes && (under || reading->process))
        g_ptr_array_add(period->warnings,
                        g_strdup_printf("no such %s ran in its windows. Its report with --top 0 "
                                        "lists those that did.",
                                        under ? "function" : "process"));
    if (vt_estimate_has_joined_processes(estimate))
        g_ptr_array_add(period->warnings,
                        g_strdup("it has too many processes to keep apart, so later ones of one "
                                 "name count as one, with no pid. Choose a shorter period."));
    if (profile->is_cut)
        g_ptr_array_add(period->warnings,
                        g_strdup("the tree of calls grew too large, so some frames lack their "
                                 "callers. Choose a shorter period, or one process."));
    return profile;
}

bool vt_period_need_pt(const struct vt_period *period, const char *what, GError **error)
{
    g_autofree char *vm = vt_printable(period->vm ?: "");

    return !period->n_sampled_rounds ||
           vt_fail(error, VT_EXIT_FAILED,
                   "%s needs PT, and %u of the %u rounds of %s have only samples.\n"
                   "Leave it out; or on a host that has Intel PT, give the VM 'method = pt'.",
                   what, period->n_sampled_rounds, period->n_rounds, vm);
}

void vt_period_clear(struct vt_period *period)
{
    g_free(period->vm);
    g_free(period->uuid);
    g_free(period->host);
    g_free(period->scope);
    g_clear_pointer(&period->vcpus, g_array_unref);
    g_clear_pointer(&period->gaps, g_array_unref);
    g_clear_pointer(&period->warnings, g_ptr_array_unref);
}
