#include "host/policy/policy.h"

#include "host/policy/rules.h"
#include "host/policy/state.h"

static const struct vt_rule *rule_at(const GArray *rules, unsigned index)
{
    return &g_array_index(rules, struct vt_rule, index);
}

static bool is_stricter(enum vt_key key, const struct vt_value *value, const struct vt_value *other)
{
    return vt_value_restricts(key, value) && value->number < other->number;
}

const struct vt_value *vt_policy_value(const struct vt_config *config,
                                       const struct vt_subject *subject, enum vt_key key)
{
    g_autoptr(GArray) rules = vt_rules_find(config, subject, key, NULL);
    const struct vt_value *best = NULL;

    for (unsigned i = 0; i < rules->len; i++) {
        const struct vt_value *value = &rule_at(rules, i)->section->values[key];

        if ((!i && rule_at(rules, i)->match == VT_MATCH_DIRECT) ||
            is_stricter(key, value, best ?: &config->host[key]))
            best = value;
    }
    if (!config->pending || !vt_key_can_restrict(key))
        return best;

    const struct vt_value *pending = vt_policy_value(config->pending, subject, key);

    /* Without its line, a VM is neither profiled nor recorded as it starts. */
    if (!pending && (key == VT_KEY_PROFILE || key == VT_KEY_ON_START))
        return NULL;
    return pending && is_stricter(key, pending, best ?: &config->host[key]) ? pending : best;
}

int64_t vt_policy_number(const struct vt_config *config, const struct vt_subject *subject,
                         enum vt_key key)
{
    return (vt_policy_value(config, subject, key) ?: &config->host[key])->number;
}

double vt_policy_overhead(const struct vt_config *config, const struct vt_subject *subject)
{
    return vt_policy_number(config, subject, VT_KEY_OVERHEAD) / 1e6;
}

unsigned vt_policy_weight(const struct vt_config *config, const struct vt_subject *subject)
{
    const struct vt_value *weight = vt_policy_value(config, subject, VT_KEY_WEIGHT);

    return weight ? weight->number : 1;
}

enum vt_method_choice vt_policy_method(const struct vt_config *config,
                                       const struct vt_subject *subject)
{
    const struct vt_value *method = vt_policy_value(config, subject, VT_KEY_METHOD);

    return method ? method->number : VT_METHOD_AUTO;
}

struct vt_limits vt_policy_limits(const struct vt_config *config)
{
    const struct vt_value *host = config->host;

    return (struct vt_limits){
        .memory_bytes = host[VT_KEY_MEMORY].number,
        .store_bytes_per_s = host[VT_KEY_STORE_RATE].number,
        .slot_ns = host[VT_KEY_SLOT].number,
        .round_ns = host[VT_KEY_ROUND].number,
        .sample = host[VT_KEY_SAMPLE].number / 1e6,
        .model = {host[VT_KEY_PT_COST].number / 1e6, host[VT_KEY_SWITCH_COST].number}};
}

static bool is_in_any(const struct vt_caller *caller, const char *groups)
{
    g_auto(GStrv) names = vt_words(groups);

    for (char **name = names; *name; name++)
        if (vt_caller_is_in(caller, *name))
            return true;
    return false;
}

static void lower(struct vt_grant *grant, enum vt_allow most, const char *why,
                  const struct vt_rule *rule)
{
    if (grant->allow > most)
        *grant = (struct vt_grant){most, why, rule->section, rule->target};
}

static struct vt_grant default_grant(const struct vt_config *config, bool is_root)
{
    const struct vt_value *usual = &config->host[VT_KEY_DEFAULT_ALLOW];
    enum vt_allow otherwise = is_root ? VT_ALLOW_ALL : VT_ALLOW_HOST;

    return (struct vt_grant){.allow = usual->text ? usual->number : otherwise,
                             .why = "no section gives it an 'allow'"};
}

/* By the key `allow` alone. `ignored` may be NULL. */
static struct vt_grant allowed(const struct vt_config *config, const struct vt_subject *subject,
                               bool is_root, const struct vt_section *ignored)
{
    static const char *const reasons[] = {
        [VT_MATCH_DIRECT] = "its 'allow' says so",
        [VT_MATCH_LOOSE] = "its 'allow' says so",
        [VT_MATCH_NOVA_NAME] = "its 'allow' says so, by its Nova name",
        [VT_MATCH_FORMER_NAME] = "its 'allow' says so, by a name that it had before",
    };
    g_autoptr(GArray) rules = vt_rules_find(config, subject, VT_KEY_ALLOW, ignored);
    struct vt_grant grant = default_grant(config, is_root);

    for (unsigned i = 0; i < rules->len; i++) {
        const struct vt_rule *rule = rule_at(rules, i);
        enum vt_allow allow = rule->section->values[VT_KEY_ALLOW].number;

        if (!i && rule->match == VT_MATCH_DIRECT)
            grant = (struct vt_grant){allow, reasons[rule->match], rule->section, rule->target};
        lower(&grant, allow, reasons[rule->match], rule);
    }
    return grant;
}

/* What is left of a grant that has expired, or that is for others. */
static enum vt_allow without_grant(const struct vt_config *config, const struct vt_subject *subject,
                                   const struct vt_section *granting)
{
    return MIN(MIN(default_grant(config, true).allow, VT_ALLOW_HOST),
               allowed(config, subject, true, granting).allow);
}

static enum vt_expiry expiry_of(const struct vt_config *config, const struct vt_section *section)
{
    const struct vt_value *expires = &section->values[VT_KEY_EXPIRES];

    if (!vt_value_restricts(VT_KEY_EXPIRES, expires))
        return VT_NOT_EXPIRED;

    g_autofree char *header = vt_target_header(vt_section_target(section, 0));

    return vt_policy_state_expiry(config->state, header, expires->number);
}

static struct vt_grant grant_of(const struct vt_config *config, const struct vt_subject *subject,
                                const struct vt_caller *caller)
{
    static const char *const expired[] = {
        [VT_EXPIRED] = "its grant has expired",
        [VT_EXPIRED_EARLIER] = "its grant had expired before the clock was set back, and needs "
                               "another 'expires'",
    };
    struct vt_grant grant = allowed(config, subject, !caller->uid, NULL);
    const struct vt_section *granting = grant.section;
    g_autoptr(GArray) dates = vt_rules_find(config, subject, VT_KEY_EXPIRES, NULL);
    g_autoptr(GArray) groups =
        caller->uid ? vt_rules_find(config, subject, VT_KEY_GROUPS, NULL) : NULL;

    for (unsigned i = 0; i < dates->len; i++) {
        const struct vt_rule *rule = rule_at(dates, i);
        enum vt_expiry expiry = expiry_of(config, rule->section);

        if (expiry)
            lower(&grant, without_grant(config, subject, granting), expired[expiry], rule);
    }
    for (unsigned i = 0; groups && i < groups->len; i++)
        if (!is_in_any(caller, rule_at(groups, i)->section->values[VT_KEY_GROUPS].text))
            lower(&grant, without_grant(config, subject, granting),
                  "you are in none of its 'groups'", rule_at(groups, i));
    return grant;
}

struct vt_grant vt_policy_grant(const struct vt_config *config, const struct vt_subject *subject,
                                const struct vt_caller *caller)
{
    struct vt_grant grant = grant_of(config, subject, caller);
    struct vt_grant pending = config->pending ? grant_of(config->pending, subject, caller) : grant;

    return pending.allow < grant.allow ? pending : grant;
}

bool vt_policy_shuns(const struct vt_config *config, const struct vt_subject *subject)
{
    return vt_policy_grant(config, subject, &(struct vt_caller){0}).allow == VT_ALLOW_NONE;
}

static bool needs_names(const void *pointer, const struct vt_subject *subject)
{
    const struct vt_config *config = pointer;

    return vt_rules_need_names(config, subject) ||
           (config->pending && vt_rules_need_names(config->pending, subject));
}

static bool needs_expiry(const void *pointer, const char *header, int64_t expires_s)
{
    const struct vt_config *config = pointer;

    for (unsigned i = 0; i < config->sections->len; i++) {
        const struct vt_section *section = config->sections->pdata[i];

        if (section->values[VT_KEY_EXPIRES].number != expires_s)
            continue;

        g_autofree char *own = vt_target_header(vt_section_target(section, 0));

        if (g_str_equal(own, header))
            return true;
    }
    return config->pending && needs_expiry(config->pending, header, expires_s);
}

bool vt_policy_observe(const struct vt_config *config, const GPtrArray *vms, GError **error)
{
    vt_policy_state_set_vms(config->state, vms);
    for (unsigned i = 0; i < vms->len; i++) {
        struct vt_subject subject = vt_subject_of_vm(vms->pdata[i]);

        if (needs_names(config, &subject))
            vt_policy_state_add_names(config->state, &subject);
    }
    for (unsigned i = 0; i < config->sections->len; i++)
        expiry_of(config, config->sections->pdata[i]);
    return vt_policy_state_save(
        config->state, &(struct vt_policy_state_filter){needs_names, needs_expiry, config}, error);
}

bool vt_grant_check(const struct vt_grant *grant, enum vt_scope scope, GError **error)
{
    static const char *const allowed[] = {"no tracing", "only --scope host",
                                          "only --scope kernel and host"};
    enum vt_allow needed = scope == VT_SCOPE_HOST     ? VT_ALLOW_HOST
                           : scope == VT_SCOPE_KERNEL ? VT_ALLOW_KERNEL
                                                      : VT_ALLOW_ALL;

    return grant->allow >= needed ||
           vt_fail(error, VT_EXIT_REFUSED,
                   "the host's policy allows %s of this VM, since %s.\n"
                   "With the tenant's consent, root can grant more in " VT_CONFIG_FOLDER
                   "/virt-trace.conf.",
                   allowed[grant->allow], grant->why);
}

static bool requires_reason(const struct vt_config *config)
{
    return config &&
           (config->host[VT_KEY_REQUIRE_REASON].number || requires_reason(config->pending));
}

bool vt_policy_admit(const struct vt_config *config, const struct vt_grant *grant,
                     struct vt_request *request, GError **error)
{
    const char *reason = request->reason ?: "";

    if (!request->has_scope)
        request->scope = grant->allow == VT_ALLOW_ALL ? VT_SCOPE_ALL
                         : grant->allow == VT_ALLOW_KERNEL || request->only_function
                             ? VT_SCOPE_KERNEL
                             : VT_SCOPE_HOST;
    request->has_scope = true;
    return vt_grant_check(grant, request->scope, error) &&
           (!requires_reason(config) || reason[strspn(reason, " \t\n")] ||
            vt_fail(error, VT_EXIT_REFUSED,
                    "this host wants a reason for each recording.\nGive one, such as a ticket, "
                    "with --reason."));
}

static bool is_none(const struct vt_value *value)
{
    return value->text && value->number == VT_ALLOW_NONE;
}

GArray *vt_policy_list_traceable_pids(const struct vt_config *config, const GPtrArray *vms)
{
    GArray *pids = vt_policy_may_shun(config) ? g_array_new(false, false, sizeof(pid_t)) : NULL;

    for (unsigned i = 0; pids && vms && i < vms->len; i++) {
        const struct vt_vm *vm = vms->pdata[i];
        struct vt_subject subject = vt_subject_of_vm(vm);

        if (!vt_policy_shuns(config, &subject))
            g_array_append_val(pids, vm->pid);
    }
    return pids;
}

bool vt_policy_may_shun(const struct vt_config *config)
{
    for (unsigned i = 0; i < config->sections->len; i++)
        if (is_none(&((struct vt_section *)config->sections->pdata[i])->values[VT_KEY_ALLOW]))
            return true;
    return is_none(&config->host[VT_KEY_DEFAULT_ALLOW]) ||
           (config->pending && vt_policy_may_shun(config->pending));
}
