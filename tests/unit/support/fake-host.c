#include "tests/unit/support/fake-host.h"

#include <sys/mman.h>
#include <unistd.h>

#define UNIX_OFFSET_NS (INT64_C(1800000000) * VT_SECOND_NS)

const struct vt_subject vt_fake_vms[] = {
    {.name = "a", .uuid = "a"},
    {.name = "b", .uuid = "b"},
    {.name = "c", .uuid = "c"},
};

enum state {
    FINDING,
    IDLE,
    PREPARING,
    RECORDING,
    FROZEN,
    FLUSHING,
    JUDGING,
    CLOSED,
    SAVING,
    OVER,
};

struct runner {
    struct vt_job *job;
    unsigned vm;
    enum state state;
    enum vt_fate fate;
    unsigned reports_left;
    bool has_met_fate, is_killed;

    enum vt_order_kind kind;
    const struct vt_method *method; /* NULL until it is told to record */
    enum vt_mode mode;
    uint64_t mapped_bytes, booked_bytes;
    unsigned rate_hz; /* 0 unless it takes samples */
    unsigned n_vcpus, n_booked, n_parts, n_sampled;
    int64_t opened_ns, length_ns, judged_ns, watch;
    const char *end;
};

struct commit {
    struct vt_job *job;
    json_object *record;
};

static bool goes_wrong(struct vt_fake_host *host)
{
    return g_rand_double(host->dice) < host->mishaps;
}

static bool goes_wrong_rarely(struct vt_fake_host *host)
{
    return g_rand_double(host->dice) < host->mishaps * host->mishaps;
}

static struct runner *runner_at(const struct vt_fake_host *host, unsigned index)
{
    return host->runners->pdata[index];
}

static void check_memory(const struct vt_fake_host *host)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < host->runners->len; i++)
        bytes += runner_at(host, i)->mapped_bytes + runner_at(host, i)->booked_bytes;
    g_assert_cmpuint(bytes, <=, host->memory_limit_bytes);
}

static bool has_hardware(const struct runner *runner)
{
    return runner->mapped_bytes && runner->method->is_exclusive;
}

/* Two requests can ask for different modes. The kernel then refuses the second. */
static void check_company(const struct vt_fake_host *host, struct runner *runner)
{
    for (unsigned i = 0; i < host->runners->len; i++) {
        const struct runner *other = runner_at(host, i);
        bool are_requests = runner->kind == VT_DO_RECORD_WINDOW && other->kind == runner->kind;

        if (other == runner || !other->method)
            continue;
        if (other->vm == runner->vm)
            g_assert_false(are_requests ||
                           (other->method->holds_agent && runner->method->holds_agent));
        if (!has_hardware(runner) || !has_hardware(other) || other->mode == runner->mode)
            continue;
        g_assert_true(are_requests);
        if (runner->mode && other->mode) {
            runner->fate = VT_FATE_FAILS;
            runner->reports_left = 0;
            runner->mapped_bytes = 0;
        }
        runner->mode = runner->mode ?: other->mode;
    }
}

static void take_order_to_record(struct vt_fake_host *host, struct runner *runner,
                                 const struct vt_runner_order *order)
{
    struct vt_request request = order->request;

    runner->state = PREPARING;
    runner->kind = order->kind;
    runner->method = vt_method_of(&request);
    runner->mode = request.mode;
    runner->length_ns = request.window_ns;
    runner->n_vcpus = request.vcpus ? request.vcpus->len : runner->vm + 1;
    runner->rate_hz = runner->method->takes_samples ? vt_request_rate_hz(&request) : 0;
    if (order->kind == VT_DO_RECORD_ROUND && runner->rate_hz)
        runner->mapped_bytes = runner->n_vcpus * request.events_bytes +
                               runner->method->memory_bytes(&request, runner->n_vcpus, 0);
    else if (order->kind == VT_DO_RECORD_ROUND)
        runner->mapped_bytes = runner->n_vcpus * (request.events_bytes + VT_PLAN_VCPU_EXTRA_BYTES);
    else
        vt_plan_fit(&request, runner->n_vcpus, runner->vm + 1, UINT64_MAX, &runner->mapped_bytes,
                    NULL);
    g_assert_nonnull(runner->job->reservation);
    g_assert_false(host->scheduler.is_paused && runner->method->costs_overhead);
    g_assert_true(vt_access_allows(&host->access, &vt_fake_vms[runner->vm], runner->job->caller,
                                   request.scope, NULL));
    check_company(host, runner);
    check_memory(host);
}

static void book(const struct vt_fake_host *host, struct runner *runner, const GArray *vcpus)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < vcpus->len; i++)
        bytes += g_array_index(vcpus, struct vt_vcpu_use, i).buffer_bytes;
    runner->booked_bytes = MAX(runner->booked_bytes, bytes);
    runner->n_booked++;
    check_memory(host);
}

static void send_order(void *host, struct vt_job *job, const struct vt_runner_order *order)
{
    struct runner *runner = job->runner;

    switch (order->kind) {
    case VT_DO_RECORD_WINDOW:
    case VT_DO_RECORD_ROUND:
    case VT_DO_RECORD_RINGS:
        g_assert_cmpint(runner->state, ==, IDLE);
        take_order_to_record(host, runner, order);
        break;
    case VT_DO_SET_LENGTH:
        runner->length_ns = order->window_ns;
        break;
    case VT_DO_BOOK:
        book(host, runner, order->vcpus);
        break;
    case VT_DO_ARM:
        runner->judged_ns = order->window_ns;
        runner->watch = order->triggers->len
                            ? g_array_index(order->triggers, struct vt_armed_trigger, 0).watch
                            : 0;
        break;
    case VT_DO_END:
        runner->end = order->why;
        break;
    case VT_DO_KEEP:
        g_assert_cmpint(runner->state, ==, FROZEN);
        runner->state = FLUSHING;
        break;
    case VT_DO_SAVE:
        g_assert_cmpint(runner->state, ==, CLOSED);
        runner->state = SAVING;
        runner->n_parts = order->parts->len;
        break;
    default:
        break;
    }
}

static struct vt_tick_usage ticks_of(const struct vt_fake_host *host, const struct runner *runner)
{
    int64_t each =
        runner->opened_ns ? (host->now_ns - runner->opened_ns) / 1e9 * runner->rate_hz : 0;

    return (struct vt_tick_usage){each * runner->n_vcpus, each * runner->n_vcpus * host->tick_ns,
                                  each * host->tick_ns};
}

static void say_found(const struct vt_fake_host *host, struct runner *runner)
{
    g_autoptr(GArray) vcpus = g_array_new(false, false, sizeof(unsigned));
    g_autoptr(GArray) unusable = g_array_new(false, false, sizeof(struct vt_unusable_method));
    g_autoptr(GError) error = NULL;

    vt_fail(&error, VT_EXIT_UNSUPPORTED, "this host has no Intel PT.\nUse another.");
    g_array_append_vals(unusable, (&(struct vt_unusable_method){vt_method_pt.name, error}),
                        host->lacks_pt);

    for (unsigned i = 0; i <= runner->vm; i++)
        g_array_append_val(vcpus, i);
    runner->state = IDLE;
    vt_job_hear(runner->job, &(struct vt_runner_report){.kind = VT_SAY_FOUND,
                                                        .vm = {vt_fake_vms[runner->vm],
                                                               vt_fake_vms[runner->vm].uuid, vcpus,
                                                               vcpus->len, 10, unusable}});
}

static void say_opened(struct vt_fake_host *host, struct runner *runner)
{
    if (runner->method->is_exclusive && !runner->mode) {
        check_company(host, runner);
        runner->mode =
            runner->mode
                ?: (enum vt_mode)g_rand_int_range(host->dice, VT_MODE_THREAD, VT_MODE_CORE + 1);
    }
    runner->state = RECORDING;
    runner->opened_ns = host->now_ns;
    vt_job_hear(runner->job, &(struct vt_runner_report){.kind = VT_SAY_OPENED,
                                                        .at_ns = host->now_ns,
                                                        .mode = runner->mode});
}

static void say_sampled(const struct vt_fake_host *host, struct runner *runner)
{
    g_autoptr(GArray) vcpus = g_array_new(false, false, sizeof(struct vt_vcpu_use));
    struct vt_vcpu_use use = {.buffer_bytes = VT_MIN_BUFFER_BYTES, .raw_bytes = 20000, .exits = 10};

    while (vcpus->len < runner->n_vcpus)
        g_array_append_val(vcpus, use);
    runner->n_sampled++;
    runner->n_booked--;
    runner->booked_bytes = 0;
    vt_job_hear(runner->job,
                &(struct vt_runner_report){
                    .kind = VT_SAY_SAMPLED,
                    .ticks = ticks_of(host, runner),
                    .window_ns = runner->rate_hz ? host->now_ns - runner->opened_ns : 10000000,
                    .raw_bytes = 20000,
                    .vcpus = vcpus});
}

static void say_verdicts(struct vt_fake_host *host, struct runner *runner, enum vt_report_kind kind)
{
    g_autoptr(GArray) verdicts = g_array_new(false, false, sizeof(struct vt_trigger_verdict));
    struct vt_trigger_verdict verdict = {.watch = runner->watch, .fired = "it has"};

    if (kind == VT_SAY_JUDGED && runner->judged_ns && g_rand_boolean(host->dice))
        g_array_append_val(verdicts, verdict);
    vt_job_hear(runner->job, &(struct vt_runner_report){
                                 .kind = kind,
                                 .window_ns = host->now_ns - runner->opened_ns,
                                 .ended = goes_wrong(host) ? VT_ENDED_BY_STOP : runner->end,
                                 .decodes = runner->judged_ns,
                                 .verdicts = verdicts});
}

static void say_closed(const struct vt_fake_host *host, struct runner *runner, enum state next)
{
    runner->state = next;
    runner->mapped_bytes = runner->booked_bytes = 0;
    vt_job_hear(runner->job,
                &(struct vt_runner_report){
                    .kind = VT_SAY_CLOSED,
                    .ticks = ticks_of(host, runner),
                    .window_ns = MIN(host->now_ns - runner->opened_ns, runner->length_ns),
                    .ended = runner->end});
}

static void say_done(struct runner *runner)
{
    g_autoptr(GArray) captures = g_array_new(false, false, sizeof(struct vt_saved_capture));
    g_autoptr(GArray) bins =
        g_array_set_size(g_array_new(false, true, sizeof(uint64_t)), VT_FINGERPRINT_BINS);
    g_autoptr(json_object) description = json_object_new_object();
    struct vt_saved_capture capture = {description, 1000, NULL};

    while (captures->len <
           (runner->kind == VT_DO_RECORD_ROUND ? runner->n_sampled > 0 : runner->n_parts))
        g_array_append_val(captures, capture);
    runner->state = OVER;
    vt_job_hear(runner->job, &(struct vt_runner_report){
                                 .kind = VT_SAY_DONE, .captures = captures, .fingerprint = bins});
}

/* Returns whether it has said anything. */
static bool go_on_recording(struct vt_fake_host *host, struct runner *runner)
{
    int64_t age_ns = host->now_ns - runner->opened_ns;

    if (runner->kind == VT_DO_RECORD_ROUND && runner->rate_hz && runner->n_booked) {
        if (!runner->end)
            return false;
        say_sampled(host, runner);
    } else if (runner->kind == VT_DO_RECORD_ROUND && runner->end) {
        say_closed(host, runner, SAVING);
    } else if (runner->kind == VT_DO_RECORD_ROUND) {
        if (!runner->n_booked)
            return false;
        say_sampled(host, runner);
    } else if (runner->kind == VT_DO_RECORD_WINDOW) {
        if (!runner->end && age_ns < runner->length_ns)
            return false;
        say_closed(host, runner, CLOSED);
    } else if (runner->end || age_ns >= (runner->judged_ns ?: runner->length_ns)) {
        runner->state = FROZEN;
        say_verdicts(host, runner, VT_SAY_FROZEN);
    } else {
        vt_job_hear(runner->job, &(struct vt_runner_report){.kind = VT_SAY_GAUGED,
                                                            .window_ns = age_ns,
                                                            .reach_ns = VT_SECOND_NS});
    }
    return true;
}

static bool report(struct vt_fake_host *host, struct runner *runner)
{
    switch (runner->state) {
    case FINDING:
        say_found(host, runner);
        return true;
    case PREPARING:
        say_opened(host, runner);
        return true;
    case RECORDING:
        return go_on_recording(host, runner);
    case FLUSHING:
        say_closed(host, runner, JUDGING);
        return true;
    case JUDGING:
        runner->state = CLOSED;
        say_verdicts(host, runner, VT_SAY_JUDGED);
        return true;
    case SAVING:
        say_done(runner);
        return true;
    default:
        return false;
    }
}

/* Returns false once it has exited. One that is killed may take a while. */
static bool step_runner(struct vt_fake_host *host, struct runner *runner)
{
    g_autoptr(GError) error = NULL;

    if (runner->is_killed || runner->state == OVER)
        return goes_wrong(host);
    if (!runner->fate || runner->reports_left) {
        if (report(host, runner))
            runner->reports_left -= runner->reports_left > 0;
        else
            vt_job_hear(runner->job, &(struct vt_runner_report){.kind = VT_SAY_ALIVE,
                                                                .ticks = ticks_of(host, runner)});
        return true;
    }
    host->fates_met[runner->fate][runner->job->phase] += !runner->has_met_fate;
    runner->has_met_fate = true;
    vt_fail(&error, VT_EXIT_FAILED, "it has failed.\nTry again.");
    if (runner->fate == VT_FATE_FAILS)
        vt_job_hear(runner->job, &(struct vt_runner_report){.kind = VT_SAY_FAILED, .error = error});
    if (runner->fate == VT_FATE_HANGS)
        vt_job_hear(runner->job, &(struct vt_runner_report){.kind = VT_SAY_ALIVE});
    return runner->fate == VT_FATE_STOPS || runner->fate == VT_FATE_HANGS;
}

static bool start_runner(void *pointer, struct vt_job *job, GError **error)
{
    struct vt_fake_host *host = pointer;

    if (goes_wrong_rarely(host))
        return vt_fail(error, VT_EXIT_FAILED, "there is no process.\nTry again.");

    struct runner *runner = g_new(struct runner, 1);

    *runner = (struct runner){.job = job,
                              .vm = job->address[0] - 'a',
                              .fate = host->next_fate,
                              .reports_left = host->next_fate_after};
    if (!runner->fate && goes_wrong(host)) {
        runner->fate = g_rand_int_range(host->dice, VT_FATE_DIES, VT_N_FATES);
        runner->reports_left = g_rand_int_range(host->dice, 0, 6);
    }
    host->next_fate = VT_FATE_HEALTHY;
    job->runner = runner;
    g_ptr_array_add(host->runners, runner);
    return true;
}

static void kill_runner(G_GNUC_UNUSED void *host, struct vt_job *job)
{
    ((struct runner *)job->runner)->is_killed = true;
}

static bool reserve(void *pointer, struct vt_job *job, G_GNUC_UNUSED struct vt_caller *owner,
                    uint64_t wanted_bytes, GError **error)
{
    struct vt_fake_host *host = pointer;

    if (goes_wrong_rarely(host))
        return vt_fail(error, VT_EXIT_REFUSED, "the store is full.\nRemove some captures.");
    if (!job->reservation) {
        job->reservation = g_new0(struct vt_reservation, 1);
        job->reservation->id = "id";
        host->n_reservations++;
    }
    job->reservation->size_bytes = wanted_bytes;
    return true;
}

static void release(void *host, struct vt_job *job)
{
    g_assert_false(job->reservation->is_committing);
    ((struct vt_fake_host *)host)->n_reservations--;
    g_free(job->reservation);
}

static bool write_record(void *host, const char *event, json_object *record,
                         G_GNUC_UNUSED GError **error)
{
    vt_json_text(record, "event", event);
    g_ptr_array_add(((struct vt_fake_host *)host)->records, json_object_get(record));
    return true;
}

static void commit(void *host, struct vt_job *job, G_GNUC_UNUSED struct vt_caller *owner,
                   G_GNUC_UNUSED json_object *description, json_object *record)
{
    struct commit pending = {job, json_object_get(record)};

    job->reservation->is_committing = true;
    g_ptr_array_add(((struct vt_fake_host *)host)->commits, g_memdup2(&pending, sizeof pending));
}

static void step_store(struct vt_fake_host *host)
{
    while (host->commits->len && !goes_wrong(host)) {
        g_autofree struct commit *pending = g_ptr_array_steal_index(host->commits, 0);
        g_autoptr(json_object) record = pending->record;
        g_autoptr(GError) error = NULL;

        if (goes_wrong(host))
            vt_fail(&error, VT_EXIT_FAILED, "the disk has failed.\nReplace it.");
        else
            write_record(host, VT_AUDIT_CAPTURE, record, NULL);
        pending->job->reservation->is_committing = false;
        vt_job_stored(pending->job, error);
    }
}

void vt_fake_host_step(struct vt_fake_host *host, int64_t elapsed_ns)
{
    host->now_ns += elapsed_ns;
    for (unsigned i = host->runners->len; i-- > 0;) {
        struct vt_job *job = runner_at(host, i)->job;

        if (step_runner(host, runner_at(host, i)))
            continue;
        g_ptr_array_remove_index(host->runners, i);
        vt_job_lose_runner(job);
    }
    step_store(host);
    if (!host->scheduler.jobs->len)
        host->memory_limit_bytes = host->config->host[VT_KEY_MEMORY].number;
}

static int64_t now_ns(void *host)
{
    return ((struct vt_fake_host *)host)->now_ns;
}

static int64_t now_unix_ns(void *host)
{
    return now_ns(host) + UNIX_OFFSET_NS;
}

G_GNUC_PRINTF(1, 2) static void log_nothing(G_GNUC_UNUSED const char *format, ...)
{
}

static void note_change(void *host)
{
    ((struct vt_fake_host *)host)->is_changed = true;
}

static GArray *list_traceable(G_GNUC_UNUSED void *host,
                              G_GNUC_UNUSED const struct vt_caller *caller)
{
    return NULL;
}

static bool is_absent(G_GNUC_UNUSED void *host, G_GNUC_UNUSED const struct vt_subject *subject,
                      G_GNUC_UNUSED const char *address)
{
    return false;
}

static bool may_reach(G_GNUC_UNUSED void *host, G_GNUC_UNUSED const char *address,
                      G_GNUC_UNUSED const struct vt_caller *caller, G_GNUC_UNUSED GError **error)
{
    return true;
}

static double switches_per_s(G_GNUC_UNUSED void *host,
                             G_GNUC_UNUSED const struct vt_subject *subject)
{
    return 10;
}

struct vt_config *vt_fake_config(const char *text)
{
    int fd = memfd_create("conf", 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *whole = g_strconcat("[host]\nstore-dir = /nonexistent\n", text, NULL);

    g_assert_true(write(fd, whole, strlen(whole)) > 0);

    struct vt_config *config = vt_config_read(path, NULL);

    g_assert_nonnull(config);
    close(fd);
    return config;
}

void vt_fake_host_reload(struct vt_fake_host *host, struct vt_config *config)
{
    host->config = config;
    host->memory_limit_bytes =
        MAX(host->memory_limit_bytes, (uint64_t)config->host[VT_KEY_MEMORY].number);
}

void vt_fake_host_init(struct vt_fake_host *host, struct vt_config *config, uint32_t seed)
{
    g_autoptr(GArray) gids = g_array_new(false, false, sizeof(gid_t));

    *host = (struct vt_fake_host){
        .access = {.config = &host->config, .write = write_record, .context = host},
        .env = {.context = host,
                .access = &host->access,
                .accounts = &host->accounts,
                .self = vt_caller_recall(0, "virt-traced", NULL, gids),
                .now_ns = now_ns,
                .now_unix_ns = now_unix_ns,
                .log = log_nothing,
                .changed = note_change,
                .start_runner = start_runner,
                .send = send_order,
                .kill_runner = kill_runner,
                .reserve = reserve,
                .release = release,
                .commit = commit,
                .list_traceable = list_traceable,
                .is_absent = is_absent,
                .may_reach = may_reach,
                .switches_per_s = switches_per_s},
        .dice = g_rand_new_with_seed(seed),
        .now_ns = VT_SECOND_NS,
        .tick_ns = VT_GUESSED_TICK_NS,
        .runners = g_ptr_array_new_with_free_func(g_free),
        .commits = g_ptr_array_new(),
        .records = g_ptr_array_new_with_free_func((GDestroyNotify)(void (*)(void))json_object_put)};
    vt_fake_host_reload(host, config);
    vt_accounts_init(&host->accounts, &host->config);
    vt_scheduler_init(&host->scheduler, &host->env);
}

void vt_fake_host_finish(struct vt_fake_host *host)
{
    vt_scheduler_finish(&host->scheduler);
    vt_accounts_finish(&host->accounts);
    vt_caller_unref(host->env.self);
    g_rand_free(host->dice);
    g_ptr_array_unref(host->runners);
    g_ptr_array_unref(host->commits);
    g_ptr_array_unref(host->records);
}

unsigned vt_fake_host_count(const struct vt_fake_host *host, const char *event, const char *key,
                            const char *value)
{
    unsigned count = 0;

    for (unsigned i = 0; i < host->records->len; i++)
        count +=
            (!event || g_str_equal(vt_json_get_text(host->records->pdata[i], "event"), event)) &&
            !g_strcmp0(vt_json_get_text(host->records->pdata[i], key), value);
    return count;
}
