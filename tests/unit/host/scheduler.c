/* The scheduler with its real jobs, watches and planner, on a host whose clock we drive. */

#include "host/job/limits.h"
#include "host/job/profiling.h"
#include "host/job/request.h"
#include "host/watch/add.h"
#include "tests/unit/support/fake-host.h"
#include "tests/unit/unit.h"

#define N_HISTORIES 10000
#define N_BATCHES 10
#define N_STEPS 16
#define MAX_ASKERS 64
#define SETTLING_STEP_NS (9 * VT_SECOND_NS)
#define PICK(dice, items) (items)[g_rand_int_range(dice, 0, G_N_ELEMENTS(items))]

/* Somebody who waits for an answer. */
struct asker {
    char name[16]; /* of a session */
    bool is_snapshot;
    unsigned n_answers;
    char *error;
};

struct world {
    struct vt_fake_host host;
    struct vt_watches watches;
    struct vt_caller *users[2];
    struct asker askers[MAX_ASKERS];
    unsigned n_askers;
    struct vt_host_facts facts;
    bool has_own_cpus;
};

static void answer(struct asker *asker, const GError *error)
{
    asker->n_answers++;
    g_free(asker->error);
    asker->error = error ? g_strdup(error->message) : NULL;
}

static void on_session_ended(void *asker, const struct vt_session *session)
{
    answer(asker, session->job.error);
}

static void on_added(void *asker, G_GNUC_UNUSED const struct vt_watch *watch, const GError *error)
{
    answer(asker, error);
}

static void on_snapshot(void *asker, G_GNUC_UNUSED const char *capture_id, const GError *error)
{
    answer(asker, error);
}

static void world_init(struct world *world, struct vt_config *config, uint32_t seed)
{
    g_autoptr(GArray) gids = g_array_new(false, false, sizeof(gid_t));

    *world = (struct world){.users = {vt_caller_recall(0, "root", NULL, gids),
                                      vt_caller_recall(1, "member", NULL, gids)}};
    vt_fake_host_init(&world->host, config, seed);
    vt_watches_init(&world->watches, &world->host.scheduler, NULL);
}

static void world_finish(struct world *world)
{
    for (unsigned i = 0; i < world->n_askers; i++)
        g_free(world->askers[i].error);
    vt_watches_finish(&world->watches);
    vt_fake_host_finish(&world->host);
    vt_caller_unref(world->users[0]);
    vt_caller_unref(world->users[1]);
}

static void review(struct world *world)
{
    unsigned count = 0;

    do {
        world->host.is_changed = false;
        vt_watches_review(&world->watches);
        vt_scheduler_review(&world->host.scheduler);
        g_assert_cmpuint(++count, <, 20);
    } while (world->host.is_changed);
}

static void step(struct world *world, int64_t elapsed_ns)
{
    vt_fake_host_step(&world->host, elapsed_ns);
    review(world);
}

static struct asker *ask(struct world *world, struct vt_caller *caller, unsigned vm,
                         const struct vt_request *request)
{
    static const struct vt_session_listener listener = {.ended = on_session_ended};
    struct asker *asker = &world->askers[world->n_askers];
    struct vt_session_setup setup = {.operation = "record",
                                     .caller = caller,
                                     .address = vt_fake_vms[vm].uuid,
                                     .guess = &vt_fake_vms[vm],
                                     .request = request,
                                     .listener = &listener,
                                     .context = asker};
    const struct vt_session *session = vt_session_submit(&world->host.scheduler, &setup, NULL);

    if (!session)
        return NULL;
    g_strlcpy(asker->name, session->name, sizeof asker->name);
    world->n_askers++;
    return asker;
}

static void ask_at_random(struct world *world)
{
    static const int64_t seconds[] = {1, 2, 5};
    static const enum vt_scope scopes[] = {VT_SCOPE_ALL, VT_SCOPE_ALL, VT_SCOPE_KERNEL,
                                           VT_SCOPE_HOST};
    static const enum vt_mode modes[] = {VT_MODE_AUTO, VT_MODE_AUTO, VT_MODE_THREAD, VT_MODE_CORE};
    GRand *dice = world->host.dice;
    struct vt_caller *callers[] = {world->users[0], world->users[1], world->host.env.self};
    struct vt_request request = {.window_ns = PICK(dice, seconds) * VT_SECOND_NS,
                                 .has_scope = true};

    request.scope = PICK(dice, scopes);
    request.mode = PICK(dice, modes);
    for (int count = g_rand_int_range(dice, 1, 3); count; count--)
        ask(world, PICK(dice, callers), g_rand_int_range(dice, 0, VT_FAKE_N_VMS), &request);
}

static void add_watch(struct world *world, struct vt_caller *owner, unsigned vm,
                      enum vt_scope scope, const char *when)
{
    struct vt_watch *watch = vt_watch_new();

    watch->address = g_strdup(vt_fake_vms[vm].uuid);
    watch->owner = vt_caller_ref(owner);
    watch->request =
        (struct vt_request){.window_ns = VT_SECOND_NS, .has_scope = true, .scope = scope};
    watch->trigger = when ? vt_trigger_parse(when, NULL) : NULL;
    watch->max = 2;
    watch->added = on_added;
    watch->added_context = &world->askers[world->n_askers];
    vt_watch_set_subject(watch, &vt_fake_vms[vm]);
    world->n_askers += vt_watches_add(&world->watches, watch, NULL);
}

static void add_watch_at_random(struct world *world)
{
    static const char *const triggers[] = {NULL, "panic", "chain(a, b)"};
    static const enum vt_scope scopes[] = {VT_SCOPE_ALL, VT_SCOPE_ALL, VT_SCOPE_HOST};
    GRand *dice = world->host.dice;
    struct vt_caller *owner = PICK(dice, world->users);
    unsigned vm = g_rand_int_range(dice, 0, VT_FAKE_N_VMS);
    enum vt_scope scope = PICK(dice, scopes);

    add_watch(world, owner, vm, scope, PICK(dice, triggers));
}

static void use_a_watch(struct world *world)
{
    GRand *dice = world->host.dice;
    const GPtrArray *all = world->watches.all;
    struct vt_watch *watch = all->len ? all->pdata[g_rand_int_range(dice, 0, all->len)] : NULL;
    struct asker *asker = &world->askers[world->n_askers];
    int what = g_rand_int_range(dice, 0, 5);

    if (!watch)
        return;
    if (what == 0) {
        vt_watches_remove(&world->watches, watch);
    } else if (what < 3) {
        vt_watches_hear_alarm(&world->watches, watch->subject, "panic");
    } else if (watch->group && vt_watches_snapshot(&world->watches, watch, world->users[0],
                                                   "wanted", on_snapshot, asker, NULL)) {
        asker->is_snapshot = true;
        world->n_askers++;
    }
}

static void stop_a_session(struct world *world)
{
    const struct vt_scheduler *scheduler = &world->host.scheduler;
    unsigned index = g_rand_int_range(world->host.dice, 0, scheduler->jobs->len + 1);
    struct vt_session *session =
        index < scheduler->jobs->len ? vt_session_of(vt_scheduler_job(scheduler, index)) : NULL;

    if (session)
        vt_session_stop(session);
}

/* As host/daemon/slots.c does, but for measuring. */
static void run_slot(struct world *world)
{
    struct vt_fake_host *host = &world->host;
    g_autoptr(GPtrArray) accounts = g_ptr_array_new();

    for (unsigned i = 0; i < VT_FAKE_N_VMS; i++) {
        const struct vt_subject *vm = &vt_fake_vms[i];
        struct vt_account *account = vt_accounts_get(&host->accounts, vm);
        struct vt_vm_facts *facts = &account->tenant.facts;

        if (!account->subject) {
            *facts = (struct vt_vm_facts){
                .overhead = 1, .weight = 1, .has_own_cpus = world->has_own_cpus, .n_vcpus = i + 1};
            facts->vcpus = g_new0(struct vt_vcpu_facts, i + 1);
            account->vcpus = g_new0(struct vt_vcpu, i + 1);
            for (unsigned j = 0; j <= i; j++) {
                account->vcpus[j].index = j;
                facts->vcpus[j].running = 1;
            }
            account->subject = vt_subject_copy(vm);
            account->address = g_strdup(vm->uuid);
        }
        facts->is_profiled = vt_policy_number(host->config, vm, VT_KEY_PROFILE) &&
                             !host->scheduler.is_paused && !host->scheduler.is_stopping &&
                             host->now_ns >= account->retry_ns &&
                             !vt_scheduler_wants_agent(&host->scheduler, vm) &&
                             !vt_watches_claim(&world->watches, vm);
        facts->method = vt_policy_method(host->config, vm);
        g_ptr_array_add(accounts, account);
    }
    world->facts.lacks_pt = host->lacks_pt;
    vt_profiling_run_slot(&host->scheduler, &world->facts, accounts);
    review(world);
}

static void act(struct world *world, struct vt_config **configs, unsigned n_configs)
{
    struct vt_fake_host *host = &world->host;
    int what = g_rand_int_range(host->dice, 0, 20);

    if (what < 5)
        ask_at_random(world);
    else if (what < 7)
        add_watch_at_random(world);
    else if (what < 11)
        use_a_watch(world);
    else if (what == 11)
        stop_a_session(world);
    else if (what == 12 || (what == 13 && host->scheduler.is_paused))
        host->scheduler.is_paused = !host->scheduler.is_paused;
    else if (what == 14)
        vt_fake_host_reload(host, configs[g_rand_int_range(host->dice, 0, n_configs)]);
    else if (what == 15)
        vt_scheduler_interrupt(&host->scheduler, &PICK(host->dice, vt_fake_vms),
                               VT_ENDED_BY_MIGRATION);
    review(world);
}

/* Half of the histories end as the daemon does, and the others by themselves. */
static void settle(struct world *world, struct vt_config *quiet)
{
    struct vt_fake_host *host = &world->host;
    int64_t until_ns = host->now_ns + 4 * vt_job_limit_ns(VT_JOB_READING, VT_RING_MAX_REACH_NS);

    host->mishaps = 0;
    host->scheduler.is_stopping = g_rand_boolean(host->dice);
    while (!host->scheduler.is_stopping &&
           (world->watches.all->len || world->watches.applicants->len)) {
        if (world->watches.all->len)
            vt_watches_remove(&world->watches, world->watches.all->pdata[0]);
        else
            step(world, SETTLING_STEP_NS);
    }
    vt_fake_host_reload(host, quiet);
    run_slot(world);
    while (host->scheduler.jobs->len) {
        g_assert_cmpint(host->now_ns, <, until_ns);
        step(world, SETTLING_STEP_NS);
    }
}

static unsigned count_ends(const struct vt_fake_host *host, const char *key, const char *value)
{
    return vt_fake_host_count(host, VT_AUDIT_CAPTURE, key, value) +
           vt_fake_host_count(host, VT_AUDIT_REFUSAL, key, value) +
           vt_fake_host_count(host, VT_AUDIT_FAILURE, key, value);
}

static void check_audit(const struct world *world)
{
    const struct vt_fake_host *host = &world->host;
    unsigned n_rounds_ended = 0, n_snapshots_failed = 0, n_snapshots_logged = 0;

    for (const struct asker *it = world->askers; it < world->askers + world->n_askers; it++) {
        g_assert_cmpuint(it->n_answers, ==, 1);
        n_snapshots_failed += it->is_snapshot && it->error;
        if (!*it->name)
            continue;
        g_assert_cmpuint(count_ends(host, "session", it->name), ==, 1);
        g_assert_cmpuint(vt_fake_host_count(host, VT_AUDIT_CAPTURE, "session", it->name), ==,
                         !it->error);
        g_assert_cmpuint(vt_fake_host_count(host, VT_AUDIT_REQUEST, "session", it->name), <=, 1);
    }
    for (unsigned i = 0; i < host->records->len; i++) {
        json_object *record = host->records->pdata[i];

        n_rounds_ended += vt_json_get(record, "windows", json_type_array) != NULL;
        /* One that is refused at once has a scope, and no asker. */
        n_snapshots_logged += !g_strcmp0(vt_json_get_text(record, "operation"), "snapshot") &&
                              vt_json_get_text(record, "cause") &&
                              !vt_json_get_text(record, "scope");
    }
    g_assert_cmpuint(n_rounds_ended, ==,
                     vt_fake_host_count(host, VT_AUDIT_REQUEST, "operation", "profile"));
    g_assert_cmpuint(n_snapshots_logged, ==, n_snapshots_failed);
}

static void check_nothing_is_left(const struct world *world)
{
    const struct vt_fake_host *host = &world->host;

    g_assert_cmpuint(host->runners->len + host->commits->len + host->n_reservations, ==, 0);
    for (unsigned i = 0; i < VT_FAKE_N_VMS; i++) {
        const struct vt_account *account = vt_accounts_find(&host->accounts, &vt_fake_vms[i]);

        g_assert_true(!account->round && !account->n_holds &&
                      !account->tenant.spending.reserved_ns);
        g_assert_cmpuint(vt_tenant_memory_bytes(&account->tenant), ==, 0);
    }
}

#define ROOMY "overhead = 100%\nround = 4s\nstore-rate = 1G\n"

START_TEST(test_random_histories)
{
    struct vt_config *configs[] = {
        vt_fake_config(ROOMY "default-allow = all\n[vm *]\nprofile = yes"),
        vt_fake_config(
            ROOMY "default-allow = all\nmemory = 2M\n[vm *]\nprofile = yes\n[vm a]\nmethod = pt"),
        vt_fake_config(
            ROOMY
            "default-allow = all\nmemory = 24M\n[vm a, b]\nprofile = yes\n[vm b]\nallow = none"),
        vt_fake_config("memory = 8M\n[vm c]\nprofile = yes"),
        vt_fake_config(ROOMY
                       "default-allow = all\n[vm *]\nprofile = yes\n[vm a, c]\nmethod = sample"),
    };
    g_autoptr(vt_config) quiet = vt_fake_config(ROOMY "default-allow = all");
    static const char *const operations[] = {"record", "profile", "watch", "snapshot"};
    unsigned n_captures[G_N_ELEMENTS(operations)] = {0},
             fates_met[VT_N_FATES][VT_JOB_REAPING + 1] = {0};

    for (uint32_t seed = _i; seed < N_HISTORIES; seed += N_BATCHES) {
        struct world world;

        world_init(&world, configs[seed / N_BATCHES % G_N_ELEMENTS(configs)], seed);
        world.host.mishaps = g_rand_boolean(world.host.dice) ? 0.15 : 0.01;
        world.has_own_cpus = g_rand_boolean(world.host.dice);
        for (int i = 0; i < N_STEPS; i++) {
            act(&world, configs, G_N_ELEMENTS(configs));
            step(&world, VT_SECOND_NS);
            run_slot(&world);
        }
        settle(&world, quiet);
        check_audit(&world);
        check_nothing_is_left(&world);
        for (size_t i = 0; i < G_N_ELEMENTS(operations); i++)
            n_captures[i] +=
                vt_fake_host_count(&world.host, VT_AUDIT_CAPTURE, "operation", operations[i]);
        for (int fate = 0; fate < VT_N_FATES; fate++)
            for (int phase = 0; phase <= VT_JOB_REAPING; phase++)
                fates_met[fate][phase] += world.host.fates_met[fate][phase];
        world_finish(&world);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++)
        ck_assert_msg(n_captures[i], "no %s was stored", operations[i]);
    for (int fate = VT_FATE_DIES; fate < VT_N_FATES; fate++)
        for (int phase = 0; phase <= VT_JOB_READING; phase++)
            ck_assert_msg(fates_met[fate][phase], "no runner met fate %d in phase %d", fate, phase);
    for (size_t i = 0; i < G_N_ELEMENTS(configs); i++)
        vt_config_free(configs[i]);
}
END_TEST

/* It is stopped before it has found the VM, before the window, and in a window of an hour. */
START_TEST(test_a_stopped_runner_frees_its_vm_within_the_limit_on_silence)
{
    g_autoptr(vt_config) config = vt_fake_config(ROOMY);
    struct vt_request long_one = {.window_ns = 3600 * VT_SECOND_NS};
    struct vt_request next = {.window_ns = VT_SECOND_NS, .timing = VT_PT_TIMING_FINE};
    struct world world;

    world_init(&world, config, 0);
    world.host.next_fate = VT_FATE_STOPS;
    world.host.next_fate_after = _i;

    const struct asker *stuck = ask(&world, world.users[0], 0, &long_one);

    for (int i = 0; i < 3; i++)
        step(&world, VT_SECOND_NS);

    const struct asker *waiting = ask(&world, world.users[0], 0, &next);

    for (int i = 0; i < 50; i++)
        step(&world, VT_SECOND_NS);
    ck_assert_uint_eq(stuck->n_answers, 0);
    for (int i = 0; i < 20; i++)
        step(&world, VT_SECOND_NS);
    ck_assert(stuck->n_answers == 1 && stuck->error && waiting->n_answers == 1 && !waiting->error);
    world_finish(&world);
}
END_TEST

START_TEST(test_a_program_that_has_stood_still_kills_no_runner)
{
    g_autoptr(vt_config) config = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);

    const struct asker *asker =
        ask(&world, world.users[0], 0, &(struct vt_request){.window_ns = 5 * VT_SECOND_NS});

    for (int i = 0; i < 3; i++)
        step(&world, VT_SECOND_NS);
    world.host.now_ns += 3600 * VT_SECOND_NS;
    review(&world);
    for (int i = 0; i < 4; i++)
        step(&world, VT_SECOND_NS);
    ck_assert(asker->n_answers == 1 && !asker->error);
    world_finish(&world);
}
END_TEST

/* Its heartbeat goes on, so only the lack of gauges shows it. */
START_TEST(test_a_ring_that_hangs_is_replaced_within_minutes)
{
    g_autoptr(vt_config) config = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);
    add_watch(&world, world.users[0], 0, VT_SCOPE_HOST, NULL);
    for (int i = 0; i < 10; i++)
        step(&world, VT_SECOND_NS);

    const struct vt_watch_group *group = ((struct vt_watch *)world.watches.all->pdata[0])->group;
    struct vt_job *hung = group->run;

    ck_assert_int_eq(hung->phase, VT_JOB_RECORDING);
    for (int i = 0; i < 125 && !vt_job_has_ended(hung); i++) {
        world.host.now_ns += VT_SECOND_NS;
        vt_job_hear(hung, &(struct vt_runner_report){.kind = VT_SAY_ALIVE});
        review(&world);
    }
    ck_assert_ptr_nonnull(strstr(group->trouble ?: "", "the recording took too long"));
    settle(&world, config);
    world_finish(&world);
}
END_TEST

static void add_neighbour(G_GNUC_UNUSED void *host, G_GNUC_UNUSED const struct vt_subject *subject,
                          GPtrArray *subjects)
{
    g_ptr_array_add(subjects, vt_subject_copy(&vt_fake_vms[1]));
}

START_TEST(test_a_neighbour_that_withdraws_ends_a_window_in_core_mode_only)
{
    g_autoptr(vt_config) config = vt_fake_config(ROOMY);
    g_autoptr(vt_config) withdrawn = vt_fake_config(ROOMY "[vm b]\nallow = none");

    for (int is_core = 0; is_core < 2; is_core++) {
        struct vt_request request = {.window_ns = 30 * VT_SECOND_NS,
                                     .mode = is_core ? VT_MODE_CORE : VT_MODE_THREAD};
        struct world world;

        world_init(&world, config, 0);
        world.host.env.add_neighbours = add_neighbour;

        const struct asker *asker = ask(&world, world.users[0], 0, &request);

        for (int i = 0; i < 10; i++) {
            if (i == 4)
                vt_fake_host_reload(&world.host, withdrawn);
            step(&world, VT_SECOND_NS);
        }
        ck_assert_uint_eq(asker->n_answers, is_core);
        ck_assert_ptr_null(asker->error);
        settle(&world, config);
        world_finish(&world);
    }
}
END_TEST

static unsigned count_recording(const struct world *world, enum vt_priority priority)
{
    const struct vt_scheduler *scheduler = &world->host.scheduler;
    unsigned count = 0;

    for (unsigned i = 0; i < scheduler->jobs->len; i++)
        count += vt_scheduler_job(scheduler, i)->priority == priority &&
                 vt_scheduler_job(scheduler, i)->phase == VT_JOB_RECORDING;
    return count;
}

static void run_until_recording(struct world *world, enum vt_priority priority)
{
    for (int i = 0; !count_recording(world, priority); i++) {
        ck_assert_int_lt(i, 10);
        step(world, VT_SECOND_NS);
        run_slot(world);
    }
    for (int other = VT_PRIORITY_PROFILING; other <= VT_PRIORITY_OPERATOR; other++)
        ck_assert_uint_eq(count_recording(world, other), other == (int)priority);
}

START_TEST(test_a_request_goes_before_a_watch_and_that_before_profiling)
{
    g_autoptr(vt_config) config = vt_fake_config("overhead = 100%\n[vm a]\nprofile = yes");
    g_autoptr(vt_config) quiet = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);
    run_until_recording(&world, VT_PRIORITY_PROFILING);
    add_watch(&world, world.users[0], 0, VT_SCOPE_ALL, NULL);
    run_until_recording(&world, VT_PRIORITY_WATCH);
    ask(&world, world.users[0], 0, &(struct vt_request){.window_ns = 2 * VT_SECOND_NS});
    run_until_recording(&world, VT_PRIORITY_OPERATOR);
    run_until_recording(&world, VT_PRIORITY_WATCH);
    vt_watches_remove(&world.watches, world.watches.all->pdata[0]);
    review(&world);
    run_until_recording(&world, VT_PRIORITY_PROFILING);
    settle(&world, quiet);
    check_audit(&world);
    world_finish(&world);
}
END_TEST

/* Ticks cost thirty times the guess. */
START_TEST(test_samples_are_charged_as_they_were_measured)
{
    g_autoptr(vt_config) config = vt_fake_config("overhead = 100%\n[vm a]\nprofile = yes");
    g_autoptr(vt_config) quiet = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);
    world.host.lacks_pt = true;
    world.host.tick_ns = 300000;
    run_until_recording(&world, VT_PRIORITY_PROFILING);
    ask(&world, world.users[0], 1,
        &(struct vt_request){.window_ns = 10 * VT_SECOND_NS, .method = VT_METHOD_AUTO});
    for (int i = 0; i < 20; i++) {
        step(&world, VT_SECOND_NS);
        run_slot(&world);
    }

    const struct vt_spending *of_round =
        vt_accounts_spending(&world.host.accounts, &vt_fake_vms[0]);
    const struct vt_spending *of_request =
        vt_accounts_spending(&world.host.accounts, &vt_fake_vms[1]);

    ck_assert_double_eq_tol(of_round->tracing.sum, 20 * 19 * 300000.0, 19 * 300000.0);
    ck_assert_double_eq_tol(of_request->tracing.sum, 10 * 99 * 300000.0, 1000);
    ck_assert_double_eq(of_request->tick_ns, 300000);
    settle(&world, quiet);
    check_audit(&world);
    world_finish(&world);
}
END_TEST

/* The runner is quick, and then it hangs as it unwinds. */
START_TEST(test_a_request_waits_a_moment_for_a_round_of_samples)
{
    g_autoptr(vt_config) config = vt_fake_config("[vm a]\nprofile = yes\nmethod = sample");
    g_autoptr(vt_config) quiet = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);
    world.host.next_fate = _i ? VT_FATE_HANGS : VT_FATE_HEALTHY;
    world.host.next_fate_after = 4;
    run_until_recording(&world, VT_PRIORITY_PROFILING);
    ask(&world, world.users[0], 0, &(struct vt_request){.window_ns = VT_SECOND_NS});
    for (int i = 0; !count_recording(&world, VT_PRIORITY_OPERATOR); i++) {
        ck_assert_int_lt(i, 25);
        step(&world, VT_SECOND_NS / 10);
    }
    ck_assert_uint_eq(vt_fake_host_count(&world.host, VT_AUDIT_CAPTURE, "operation", "profile"),
                      !_i);
    settle(&world, quiet);
    check_audit(&world);
    world_finish(&world);
}
END_TEST

START_TEST(test_pause_and_consent_end_a_round_of_samples)
{
    g_autoptr(vt_config) config = vt_fake_config("[vm a]\nprofile = yes\nmethod = sample");
    g_autoptr(vt_config) withdrawn =
        vt_fake_config("[vm a]\nprofile = yes\nmethod = sample\nallow = kernel");
    g_autoptr(vt_config) quiet = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);
    run_until_recording(&world, VT_PRIORITY_PROFILING);
    ck_assert(vt_scheduler_usage(&world.host.scheduler, VT_PRIORITY_PROFILING).has_overhead);
    world.host.scheduler.is_paused = true;
    for (int i = 0; i < 6; i++) {
        review(&world);
        ck_assert_uint_eq(count_recording(&world, VT_PRIORITY_PROFILING), 0);
        step(&world, VT_SECOND_NS);
    }
    ck_assert_uint_eq(vt_fake_host_count(&world.host, VT_AUDIT_CAPTURE, "operation", "profile"), 1);
    world.host.scheduler.is_paused = false;
    run_until_recording(&world, VT_PRIORITY_PROFILING);
    vt_fake_host_reload(&world.host, withdrawn);
    review(&world);
    ck_assert_uint_eq(count_recording(&world, VT_PRIORITY_PROFILING), 0);
    settle(&world, quiet);
    ck_assert_uint_eq(vt_fake_host_count(&world.host, VT_AUDIT_CAPTURE, "operation", "profile"), 1);
    check_audit(&world);
    world_finish(&world);
}
END_TEST

/* By `pause`, and by the daemon's stop. */
START_TEST(test_rounds_that_are_interrupted_are_not_all_unwound_at_once)
{
    g_autoptr(vt_config) config = vt_fake_config("[vm a, b, c]\nprofile = yes\nmethod = sample");
    g_autoptr(vt_config) quiet = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);
    world.host.env.most_unwinding = 1;
    for (int i = 0; i < 10; i++) {
        step(&world, VT_SECOND_NS);
        run_slot(&world);
    }
    *(_i ? &world.host.scheduler.is_stopping : &world.host.scheduler.is_paused) = true;
    review(&world);
    ck_assert_uint_eq(count_recording(&world, VT_PRIORITY_PROFILING), _i ? 2 : 0);
    for (int i = 0; i < 200; i++)
        step(&world, VT_SECOND_NS / 10);
    ck_assert_uint_eq(vt_fake_host_count(&world.host, VT_AUDIT_CAPTURE, "operation", "profile"),
                      _i ? 3 : 1);
    settle(&world, quiet);
    check_audit(&world);
    world_finish(&world);
}
END_TEST

START_TEST(test_a_watch_holds_the_samples_of_one_window)
{
    g_autoptr(vt_config) config = vt_fake_config(ROOMY);
    struct world world;

    world_init(&world, config, 0);
    world.host.lacks_pt = true;
    add_watch(&world, world.users[0], 0, VT_SCOPE_ALL, "drift > 20%");
    run_until_recording(&world, VT_PRIORITY_WATCH);
    ck_assert_uint_eq(vt_scheduler_job(&world.host.scheduler, 0)->plan.backlog_bytes,
                      VT_PLAN_MIN_BACKLOG_BYTES);
    settle(&world, config);
    world_finish(&world);
}
END_TEST

Suite *vt_test_suite(void)
{
    Suite *suite = VT_SUITE("scheduler", test_a_program_that_has_stood_still_kills_no_runner,
                            test_a_ring_that_hangs_is_replaced_within_minutes,
                            test_samples_are_charged_as_they_were_measured,
                            test_pause_and_consent_end_a_round_of_samples,
                            test_a_watch_holds_the_samples_of_one_window,
                            test_a_neighbour_that_withdraws_ends_a_window_in_core_mode_only,
                            test_a_request_goes_before_a_watch_and_that_before_profiling);
    TCase *loops = tcase_create("loops");

    tcase_set_timeout(loops, 0);
    tcase_add_loop_test(loops, test_random_histories, 0, N_BATCHES);
    tcase_add_loop_test(loops, test_rounds_that_are_interrupted_are_not_all_unwound_at_once, 0, 2);
    tcase_add_loop_test(loops, test_a_request_waits_a_moment_for_a_round_of_samples, 0, 2);
    tcase_add_loop_test(loops, test_a_stopped_runner_frees_its_vm_within_the_limit_on_silence, 0,
                        3);
    suite_add_tcase(suite, loops);
    return suite;
}
