#include "host/daemon/slots.h"

#include "host/budget/meter.h"
#include "host/job/profiling.h"
#include "host/recording/lock.h"

/* Beside those that have a round with PT, about so many vCPUs are measured in a slot. */
#define VCPUS_PER_SLOT 32

struct vt_slots {
    struct vt_daemon *daemon;
    struct vt_host_facts facts;
    struct vt_host_load load;
    int64_t measured_ns, next_probe_ns;
    unsigned timer;
};

static int64_t monotonic_ns(void)
{
    return g_get_monotonic_time() * 1000;
}

static bool has_same_threads(const struct vt_account *account, const struct vt_vm *vm)
{
    for (unsigned i = 0; i < vm->n_vcpus; i++)
        if (account->vcpus[i].tid != vm->vcpus[i].tid)
            return false;
    return true;
}

static void adopt_vcpus(struct vt_account *account, const struct vt_vm *vm)
{
    struct vt_vm_facts *facts = &account->tenant.facts;

    if (account->round ||
        (account->pid == vm->pid && facts->n_vcpus == vm->n_vcpus && has_same_threads(account, vm)))
        return;
    g_free(facts->vcpus);
    g_free(account->vcpus);
    g_free(account->loads);
    facts->n_vcpus = vm->n_vcpus;
    facts->vcpus = g_new0(struct vt_vcpu_facts, vm->n_vcpus);
    account->vcpus = g_memdup2(vm->vcpus, vm->n_vcpus * sizeof *vm->vcpus);
    account->loads = g_new0(struct vt_thread_load, vm->n_vcpus);
    account->pid = vm->pid;
    account->measured_ns = account->retry_ns = 0;
}

static const char *what_blocks(const struct vt_daemon *daemon, const struct vt_account *account,
                               const struct vt_vm *vm, enum vt_allow allow, bool is_paused)
{
    if (allow < VT_ALLOW_KERNEL)
        return "consent";
    if (is_paused)
        return "paused";
    if (vm->state != VT_VM_RUNNING || !vm->n_vcpus)
        return "not-running";
    if (vt_scheduler_wants_agent(&daemon->scheduler, account->subject))
        return "request";
    if (vt_watches_claim(&daemon->watches, account->subject))
        return "watch";
    return monotonic_ns() < account->retry_ns ? account->retry_reason : NULL;
}

static void apply_policy(const struct vt_daemon *daemon, struct vt_account *account,
                         const struct vt_vm *vm, bool is_wanted, bool is_paused)
{
    struct vt_subject subject = vt_subject_of_vm(vm);
    struct vt_vm_facts *facts = &account->tenant.facts;
    enum vt_allow allow = vt_access_grant(&daemon->access, &subject, daemon->self).allow;

    g_free(account->subject);
    g_free(account->address);
    account->subject = vt_subject_copy(&subject);
    account->address = g_strdup(vm->address);
    account->is_present = true;
    account->scope = allow == VT_ALLOW_ALL ? VT_SCOPE_ALL : VT_SCOPE_KERNEL;
    account->blocked_by = is_wanted ? what_blocks(daemon, account, vm, allow, is_paused) : NULL;
    facts->is_profiled = is_wanted && !account->blocked_by && !daemon->scheduler.is_stopping;
    facts->method = vt_policy_method(daemon->config, &subject);
    if (facts->method == VT_METHOD_AUTO && monotonic_ns() < account->avoids_pt_until_ns)
        facts->method = VT_METHOD_SAMPLE;
    facts->weight = vt_policy_weight(daemon->config, &subject);
    facts->overhead = vt_policy_overhead(daemon->config, &subject);
}

static cpu_set_t find_shared_cpus(const GPtrArray *vms)
{
    cpu_set_t used, shared, own, both;

    CPU_ZERO(&used);
    CPU_ZERO(&shared);
    for (unsigned i = 0; i < vms->len; i++) {
        own = vt_plan_allowed_cpus(vms->pdata[i]);
        CPU_AND(&both, &used, &own);
        CPU_OR(&shared, &shared, &both);
        CPU_OR(&used, &used, &own);
    }
    return shared;
}

static bool has_own_cpus(const struct vt_vm *vm, const cpu_set_t *shared)
{
    cpu_set_t cpus = vt_plan_allowed_cpus(vm);
    bool is_pinned = (unsigned)CPU_COUNT(&cpus) == vm->n_vcpus;

    for (unsigned i = 0; is_pinned && i < vm->n_vcpus; i++)
        is_pinned = CPU_COUNT(&vm->vcpus[i].allowed_cpus) == 1;
    CPU_AND(&cpus, &cpus, shared);
    return is_pinned && !CPU_COUNT(&cpus);
}

static void measure(struct vt_account *account)
{
    int64_t now_ns = monotonic_ns();
    struct vt_thread_load load;

    for (unsigned i = 0; i < account->tenant.facts.n_vcpus; i++)
        if (vt_load_read_thread("", account->pid, account->vcpus[i].tid, &load))
            vt_meter_vcpu(&load, now_ns - account->measured_ns, &account->loads[i],
                          &account->tenant.facts.vcpus[i]);
    account->measured_ns = now_ns;
}

struct profiled {
    struct vt_account *account;
    struct vt_vm *vm;
};

static int compare_staleness(const void *left, const void *right)
{
    const struct vt_account *a = ((const struct profiled *)left)->account;
    const struct vt_account *b = ((const struct profiled *)right)->account;

    return a->measured_ns < b->measured_ns ? -1 : a->measured_ns > b->measured_ns;
}

/* libvirt does not tell us of new pinning, and in core mode that of any VM matters. */
static void measure_vms(GArray *profiled, const GPtrArray *vms, bool is_core)
{
    int left = VCPUS_PER_SLOT;

    if (!profiled->len)
        return;
    g_array_sort(profiled, compare_staleness);
    for (unsigned i = 0; i < profiled->len; i++) {
        const struct profiled *it = &g_array_index(profiled, struct profiled, i);
        bool is_traced = it->account->round && !it->account->tenant.spending.sampling.is_chosen;

        if (!is_traced && left <= 0)
            continue;
        left -= is_traced ? 0 : it->vm->n_vcpus;
        measure(it->account);
        if (!is_core)
            vt_vm_read_pinning(it->vm);
    }
    for (unsigned i = 0; is_core && i < vms->len; i++)
        vt_vm_read_pinning(vms->pdata[i]);

    cpu_set_t shared = find_shared_cpus(vms);

    for (unsigned i = 0; i < profiled->len; i++) {
        const struct profiled *it = &g_array_index(profiled, struct profiled, i);

        it->account->tenant.facts.has_own_cpus =
            !it->account->avoids_core_mode && has_own_cpus(it->vm, &shared);
    }
}

static bool may_trace_any(const GArray *profiled)
{
    for (unsigned i = 0; i < profiled->len; i++)
        if (g_array_index(profiled, struct profiled, i).account->tenant.facts.method !=
            VT_METHOD_SAMPLE)
            return true;
    return false;
}

static void measure_host(struct vt_slots *slots)
{
    int64_t now_ns = monotonic_ns();
    struct vt_host_load load;

    vt_load_read_host("", &load);
    vt_meter_host(&load, slots->measured_ns ? now_ns - slots->measured_ns : 0, &slots->load,
                  &slots->facts);
    slots->measured_ns = now_ns;
    /* KVM's module may be loaded after we have started. */
    if (now_ns >= slots->next_probe_ns) {
        slots->facts.lacks_pt = !vt_method_pt.check_host(NULL);
        slots->next_probe_ns = now_ns + VT_MINUTE_NS;
    }
}

static void mark_absent(G_GNUC_UNUSED void *key, void *pointer, G_GNUC_UNUSED void *context)
{
    struct vt_account *account = pointer;

    account->is_present = account->tenant.facts.is_profiled = false;
}

static gboolean drop_or_list(G_GNUC_UNUSED void *key, void *pointer, void *list)
{
    struct vt_account *account = pointer;

    if (!account->is_present && vt_account_is_settled(account))
        return true;
    g_ptr_array_add(list, account);
    return false;
}

/* Brings the accounts' facts up to date with the inventory, the policy and the kernel's counters.
 */
static GPtrArray *refresh_accounts(struct vt_daemon *daemon, bool lacks_pt)
{
    struct vt_accounts *accounts = &daemon->accounts;
    g_autoptr(GPtrArray) vms = vt_inventory_all(daemon->inventory);
    g_autoptr(GArray) profiled = g_array_new(false, false, sizeof(struct profiled));
    GPtrArray *list = g_ptr_array_new();
    bool is_paused = !vt_check_not_paused(NULL);

    g_hash_table_foreach(accounts->by_key, mark_absent, NULL);
    for (unsigned i = 0; i < vms->len; i++) {
        struct vt_vm *vm = vms->pdata[i];
        struct vt_subject subject = vt_subject_of_vm(vm);
        bool is_wanted = vt_policy_number(daemon->config, &subject, VT_KEY_PROFILE);
        struct vt_account *account =
            is_wanted ? vt_accounts_get(accounts, &subject) : vt_accounts_find(accounts, &subject);

        if (!account)
            continue;
        adopt_vcpus(account, vm);
        apply_policy(daemon, account, vm, is_wanted, is_paused);
        if (account->tenant.facts.is_profiled)
            g_array_append_vals(profiled, (&(struct profiled){account, vm}), 1);
    }
    g_hash_table_foreach_remove(accounts->by_key, drop_or_list, list);
    measure_vms(profiled, vms,
                !lacks_pt && accounts->spending.mode != VT_MODE_THREAD && may_trace_any(profiled));
    accounts->n_profiled = profiled->len;
    return list;
}

static bool profiles_any(const struct vt_config *config)
{
    for (unsigned i = 0; i < config->sections->len; i++)
        if (((struct vt_section *)config->sections->pdata[i])->values[VT_KEY_PROFILE].number)
            return true;
    return false;
}

static gboolean on_slot(void *pointer)
{
    struct vt_slots *slots = pointer;
    struct vt_daemon *daemon = slots->daemon;
    g_autoptr(GPtrArray) accounts = refresh_accounts(daemon, slots->facts.lacks_pt);

    measure_host(slots);
    vt_profiling_run_slot(&daemon->scheduler, &slots->facts, accounts);

    bool goes_on = profiles_any(daemon->config) || daemon->accounts.has_saved_any;

    for (unsigned i = 0; i < accounts->len; i++)
        goes_on |= !vt_account_is_settled(accounts->pdata[i]);
    if (!goes_on) {
        slots->timer = 0;
        slots->measured_ns = 0;
        daemon->accounts.is_active = false;
    }
    return goes_on;
}

void vt_slots_wake(struct vt_slots *slots)
{
    int64_t slot_ns = slots->daemon->config->host[VT_KEY_SLOT].number;

    if (!slots->timer)
        slots->timer = g_timeout_add(slot_ns / 1000000, on_slot, slots);
}

struct vt_slots *vt_slots_new(struct vt_daemon *daemon)
{
    struct vt_slots *slots = g_new0(struct vt_slots, 1);

    slots->daemon = daemon;
    daemon->accounts.spending.random = (uint64_t)g_random_int() << 32 | g_random_int();
    vt_slots_wake(slots);
    return slots;
}

static void forget_failures(G_GNUC_UNUSED void *key, void *pointer, G_GNUC_UNUSED void *context)
{
    struct vt_account *account = pointer;

    account->retry_ns = account->avoids_pt_until_ns = 0;
    account->n_failures = 0;
    account->avoids_core_mode = false;
}

void vt_slots_reload(struct vt_slots *slots)
{
    g_hash_table_foreach(slots->daemon->accounts.by_key, forget_failures, NULL);
    slots->next_probe_ns = 0;
    g_clear_handle_id(&slots->timer, g_source_remove);
    vt_slots_wake(slots);
}
