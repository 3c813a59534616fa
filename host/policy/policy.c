#include "host/policy/policy.h"

#include <fnmatch.h>

struct vt_subject vt_subject_of_vm(const struct vt_vm *vm)
{
    return (struct vt_subject){vm->name, vm->uuid, vm->project, vm->project_name};
}

struct vt_subject vt_subject_of_json(json_object *object)
{
    return (struct vt_subject){vt_json_get_text(object, "vm"), vt_json_get_text(object, "uuid"),
                               vt_json_get_text(object, "project"),
                               vt_json_get_text(object, "project_name")};
}

void vt_subject_to_json(const struct vt_subject *subject, json_object *object)
{
    vt_json_text(object, "vm", subject->name);
    vt_json_text(object, "uuid", subject->uuid);
    vt_json_text(object, "project", subject->project);
    vt_json_text(object, "project_name", subject->project_name);
}

bool vt_subject_is(const struct vt_subject *a, const struct vt_subject *b)
{
    return a->uuid || b->uuid ? !g_strcmp0(a->uuid, b->uuid) : !g_strcmp0(a->name, b->name);
}

/* Keystone writes an id without hyphens, and people often with them. */
static bool is_same_id(const char *a, const char *b)
{
    for (; a && b; a++, b++) {
        a += strspn(a, "-");
        b += strspn(b, "-");
        if (!*a || g_ascii_tolower(*a) != g_ascii_tolower(*b))
            return !*a && !*b;
    }
    return false;
}

static bool matches(const struct vt_section *section, const struct vt_subject *subject)
{
    bool is_name = !g_strcmp0(section->match, subject->name);

    switch (section->kind) {
    case VT_SECTION_UUID:
        return is_name || is_same_id(section->match, subject->uuid);
    case VT_SECTION_PROJECT:
        return is_same_id(section->match, subject->project) ||
               !g_strcmp0(section->match, subject->project_name);
    case VT_SECTION_PATTERN:
        return is_name || (subject->name && !fnmatch(section->match, subject->name, 0));
    default:
        return is_name;
    }
}

const struct vt_value *vt_policy_value(const struct vt_config *config,
                                       const struct vt_subject *subject, enum vt_key key)
{
    const struct vt_section *best = NULL;

    for (unsigned i = 0; i < config->sections->len; i++) {
        const struct vt_section *section = config->sections->pdata[i];

        if (section->values[key].text && (!best || section->kind >= best->kind) &&
            matches(section, subject))
            best = section;
    }
    return best ? &best->values[key] : NULL;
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
    g_auto(GStrv) names = vt_config_words(groups);

    for (char **name = names; *name; name++)
        if (vt_caller_is_in(caller, *name))
            return true;
    return false;
}

static void lower(struct vt_grant *grant, enum vt_allow most, const char *why)
{
    if (grant->allow > most)
        *grant = (struct vt_grant){most, why};
}

struct vt_grant vt_policy_grant(const struct vt_config *config, const struct vt_subject *subject,
                                const struct vt_caller *caller, int64_t now_s)
{
    const struct vt_value *allow = vt_policy_value(config, subject, VT_KEY_ALLOW);
    const struct vt_value *expires = vt_policy_value(config, subject, VT_KEY_EXPIRES);
    const struct vt_value *groups = vt_policy_value(config, subject, VT_KEY_GROUPS);
    const struct vt_value *usual = &config->host[VT_KEY_DEFAULT_ALLOW];
    struct vt_grant fallback = {usual->text   ? usual->number
                                : caller->uid ? VT_ALLOW_HOST
                                              : VT_ALLOW_ALL,
                                "no section gives it an 'allow'"};
    struct vt_grant grant =
        allow ? (struct vt_grant){allow->number, "its 'allow' says so"} : fallback;

    if (expires && now_s >= expires->number)
        lower(&grant, VT_ALLOW_HOST, "its grant has expired");
    if (groups && caller->uid && !is_in_any(caller, groups->text))
        lower(&grant, MIN(fallback.allow, VT_ALLOW_HOST), "you are in none of its 'groups'");
    return grant;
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
           (!config->host[VT_KEY_REQUIRE_REASON].number || reason[strspn(reason, " \t\n")] ||
            vt_fail(error, VT_EXIT_REFUSED,
                    "this host wants a reason for each recording.\nGive one, such as a ticket, "
                    "with --reason."));
}

static bool is_none(const struct vt_value *value)
{
    return value->text && value->number == VT_ALLOW_NONE;
}

GArray *vt_policy_list_tolerant(const struct vt_config *config, const GPtrArray *vms)
{
    GArray *pids = vt_policy_may_shun(config) ? g_array_new(false, false, sizeof(pid_t)) : NULL;

    for (unsigned i = 0; pids && vms && i < vms->len; i++) {
        const struct vt_vm *vm = vms->pdata[i];
        struct vt_subject subject = vt_subject_of_vm(vm);

        if (!is_none(vt_policy_value(config, &subject, VT_KEY_ALLOW)
                         ?: &config->host[VT_KEY_DEFAULT_ALLOW]))
            g_array_append_val(pids, vm->pid);
    }
    return pids;
}

bool vt_policy_may_shun(const struct vt_config *config)
{
    for (unsigned i = 0; i < config->sections->len; i++)
        if (is_none(&((struct vt_section *)config->sections->pdata[i])->values[VT_KEY_ALLOW]))
            return true;
    return is_none(&config->host[VT_KEY_DEFAULT_ALLOW]);
}
