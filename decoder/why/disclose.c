#include "decoder/why/disclose.h"

static bool is(const char *text, const char *wanted)
{
    return !g_strcmp0(text, wanted);
}

struct vt_culprit vt_why_disclose(const struct vt_culprit *culprit, bool for_tenant)
{
    bool is_own = is(culprit->type, VT_CULPRIT_FUNCTION) || is(culprit->type, VT_CULPRIT_DISK) ||
                  is(culprit->type, VT_HOLDER_SELF);

    return for_tenant && !is_own ? (struct vt_culprit){.type = culprit->type} : *culprit;
}

char *vt_why_describe(const struct vt_culprit *culprit, bool for_tenant)
{
    static const struct {
        const char *type, *named, *unnamed;
    } forms[] = {
        {VT_HOLDER_VM, "the VM ", "another VM"},
        {VT_HOLDER_PROCESS, "the host's process ", "a process of the host"},
        {VT_HOLDER_SELF, NULL, "the VM's own other threads"},
        {VT_HOLDER_TRACER, NULL, "virt-trace itself"},
        {VT_HOLDER_IDLE, NULL, "nobody"},
        {VT_CULPRIT_CGROUP, "the cgroup ", "its cgroup"},
        {VT_CULPRIT_FUNCTION, "", "code that has no name"},
        {VT_CULPRIT_DISK, "the disk ", "the host's storage"},
    };
    const char *name = vt_why_disclose(culprit, for_tenant).name;

    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++)
        if (is(culprit->type, forms[i].type))
            return name && forms[i].named ? g_strconcat(forms[i].named, name, NULL)
                                          : g_strdup(forms[i].unnamed);
    return g_strdup("others");
}

void vt_why_withhold(struct vt_capture *capture)
{
    struct vt_capture_info *info = &capture->info;
    char **texts[] = {&info->host,    &info->user,  &info->reason,
                      &info->trigger, &info->fired, &info->ended};

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_clear_pointer(texts[i], g_free);
    /* Readers tell by it that there is no flow. */
    if (info->without_pt) {
        g_free(info->without_pt);
        info->without_pt = g_strdup("the recording did not use it.");
    }
    g_ptr_array_set_size(capture->warnings, 0);
}
