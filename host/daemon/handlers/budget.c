#include "host/daemon/handlers/handlers.h"
#include "host/daemon/visibility.h"

static const char *state_of(const struct vt_account *account)
{
    static const char *const phases[] = {"waiting", "preparing", "sampling", "closing", "storing"};
    const struct vt_vm_facts *facts = &account->tenant.facts;

    return facts->phase || facts->is_profiled || account->blocked_by ? phases[facts->phase] : "off";
}

static void add_vcpus(json_object *list, const struct vt_account *account)
{
    for (unsigned i = 0; account->measured_ns && i < account->tenant.facts.n_vcpus; i++) {
        const struct vt_vcpu_facts *facts = &account->tenant.facts.vcpus[i];
        json_object *item = vt_json_item(list);

        vt_json_number(item, "vcpu", account->vcpus[i].index);
        vt_json_real(item, "running", facts->running);
        vt_json_real(item, "waiting", facts->waiting);
        vt_json_real(item, "throttled", facts->throttled);
        vt_json_real(item, "switches_per_s", facts->switches_per_s);
        vt_json_real(item, "exits_per_s", facts->exits_per_s);
        vt_json_real(item, "trace_bytes_per_s", facts->trace_bytes_per_s);
        vt_json_number_if(item, "node", facts->node != VT_ANY_NODE, facts->node);
    }
}

static void add_method(json_object *item, const struct vt_account *account)
{
    const struct vt_spending *spending = &account->tenant.spending;
    bool is_sampled = spending->sampling.is_chosen,
         is_on = account->round || account->tenant.facts.is_profiled;

    vt_json_text(item, "method",
                 is_on ? vt_method_names[is_sampled ? VT_METHOD_SAMPLE : VT_METHOD_PT] : NULL);
    vt_json_number_if(item, "rate_hz", is_sampled && account->round, spending->sampling.rate_hz);
    vt_json_number_if(item, "tick_ns", spending->tick_ns, spending->tick_ns);
}

static void add_vm(const struct vt_connection *client, const struct vt_vm *vm, json_object *item)
{
    static const struct vt_account unused;
    const struct vt_config *config = client->daemon->config;
    struct vt_subject subject = vt_subject_of_vm(vm);
    const struct vt_account *account =
        vt_accounts_find(&client->daemon->accounts, &subject) ?: &unused;
    const struct vt_tenant *tenant = &account->tenant;
    bool may_see = vt_access_grant(&client->daemon->access, &subject, client->caller).allow;

    vt_json_text(item, "name", vm->name);
    vt_json_text(item, "uuid", vm->uuid);
    vt_json_number(item, "windows", account->n_windows);
    vt_json_number(item, "traced_ns", account->traced_ns);
    vt_json_text(item, "state", state_of(account));
    vt_json_text(item, "why", account->blocked_by ?: vt_bound_names[tenant->slot_plan.bound]);
    add_method(item, account);
    vt_json_text(item, "trouble", account->trouble);
    vt_json_number(item, "weight", vt_policy_weight(config, &subject));
    vt_json_real(item, "interest", tenant->spending.interest ?: 1);
    vt_json_number(item, "backoff", tenant->spending.backoff.level);
    vt_json_real(item, "share", tenant->slot_plan.share);
    vt_json_number(item, "memory_bytes", vt_tenant_memory_bytes(tenant));
    vt_json_real(item, "overhead_limit", vt_policy_overhead(config, &subject));
    vt_json_real(item, "overhead_used",
                 (double)vt_spending_balance(&tenant->spending).spent_ns / VT_MINUTE_NS);
    vt_json_number(item, "debt_ns", tenant->spending.debt_ns + tenant->spending.request_debt_ns);
    add_vcpus(vt_json_array(item, "vcpus"), may_see ? account : &unused);
}

bool vt_handle_budget(struct vt_connection *client, G_GNUC_UNUSED json_object *request,
                      G_GNUC_UNUSED GError **error)
{
    const struct vt_daemon *daemon = client->daemon;
    struct vt_limits limits = vt_policy_limits(daemon->config);
    struct vt_jobs_usage usage = vt_scheduler_usage(&daemon->scheduler, VT_PRIORITY_PROFILING);
    g_autoptr(GPtrArray) vms = vt_inventory_all(daemon->inventory);
    json_object *reply = json_object_new_object();
    struct vt_host_load load;

    vt_load_read_host("", &load);
    vt_json_number(reply, "memory_limit_bytes", limits.memory_bytes);
    vt_json_number(reply, "memory_used_bytes", usage.bytes);
    vt_json_number(reply, "store_limit_bytes_per_s", limits.store_bytes_per_s);
    vt_json_number(reply, "store_used_bytes_per_s",
                   daemon->accounts.spending.stored.sum / VT_MINUTE_S);
    vt_json_number(reply, "slot_ns", limits.slot_ns);
    vt_json_text(reply, "mode", usage.mode ? vt_mode_names[usage.mode] : NULL);
    vt_json_real(reply, "cpu_pressure", load.cpu.recent);
    vt_json_real(reply, "memory_pressure", load.memory.recent);
    vt_json_number(reply, "free_bytes", load.free_bytes);

    json_object *list = vt_json_array(reply, "vms");

    for (unsigned i = 0; i < vms->len; i++) {
        const struct vt_vm *vm = vms->pdata[i];
        struct vt_subject subject = vt_subject_of_vm(vm);

        if (vm->state != VT_VM_STOPPED && !vt_visibility_hides(daemon, &subject, client->caller))
            add_vm(client, vm, vt_json_item(list));
    }
    vt_connection_answer(client, reply, -1);
    return true;
}
