#include "hv/files.h"
#include "hv/perf/pt-usage.h"
#include "hv/perf/tracepoints.h"
#include "hv/probe/result.h"
#include "hv/sample/sampler.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <unistd.h>

#define MSR_IA32_VMX_MISC 0x485
#define VMX_MISC_INTEL_PT (UINT64_C(1) << 14)
#define USUAL_BUFFERS_BYTES (64 << 20)

static bool has_module(const char *root, const char *name)
{
    g_autofree char *path = g_strdup_printf("%s/sys/module/%s", root, name);

    return g_file_test(path, G_FILE_TEST_IS_DIR);
}

static void probe_kvm(GPtrArray *results, const char *root)
{
    if (has_module(root, "kvm_intel") || has_module(root, "kvm_amd"))
        vt_probe_results_ok(results, "kvm", "KVM is loaded");
    else
        vt_probe_results_lacks(
            results, "kvm",
            "neither kvm_intel nor kvm_amd is loaded\n"
            "Enable virtualisation in the firmware, and run: modprobe kvm_intel");
}

/* Debian's level 3 asks for CAP_SYS_ADMIN even where CAP_PERFMON would do elsewhere. */
static void probe_permission(GPtrArray *results, const char *root)
{
    int paranoid = vt_read_number(2, 10, "%s/proc/sys/kernel/perf_event_paranoid", root);

    if (vt_has_capability(root, CAP_SYS_ADMIN) || paranoid < 0 ||
        (paranoid <= 2 && vt_has_capability(root, CAP_PERFMON)))
        vt_probe_results_ok(results, "perf-permission", "this user may open perf events");
    else
        vt_probe_results_add(results, "perf-permission", VT_PROBE_FAILED, VT_HV_ERROR_REFUSED,
                             "this user may not trace other processes (perf_event_paranoid is %d)\n"
                             "Run this as root.",
                             paranoid);
}

static bool read_msr(const char *root, uint32_t msr, uint64_t *value)
{
    g_autofree char *path = g_strdup_printf("%s/dev/cpu/0/msr", root);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool done = fd >= 0 && pread(fd, value, sizeof *value, msr) == sizeof *value;

    if (fd >= 0)
        close(fd);
    return done;
}

static void probe_pt_in_vmx(GPtrArray *results, const char *root)
{
    uint64_t misc = VMX_MISC_INTEL_PT;

    if (has_module(root, "kvm_intel") && !read_msr(root, MSR_IA32_VMX_MISC, &misc))
        vt_probe_results_warn(
            results, "pt-vmx",
            "cannot tell whether PT works while VMX is on, as it does from Skylake on\n"
            "To check, run 'modprobe msr' and then this command, as root.");
    else if (misc & VMX_MISC_INTEL_PT)
        vt_probe_results_ok(results, "pt-vmx", "PT works while guests run");
    else
        vt_probe_results_lacks(results, "pt-vmx",
                               "this CPU cannot trace in VMX operation\n"
                               "Use a host with Skylake or later; --scope host needs no PT.");
}

static void probe_kvm_options(GPtrArray *results, const char *root)
{
    g_autofree char *ept = vt_read_text("%s/sys/module/kvm_intel/parameters/ept", root);
    g_autofree char *npt = vt_read_text("%s/sys/module/kvm_amd/parameters/npt", root);
    const char *nested_paging = ept ?: npt;

    if (vt_read_number(0, 10, "%s/sys/module/kvm_intel/parameters/pt_mode", root))
        vt_probe_results_lacks(results, "pt-mode",
                               "KVM hides guests from the host's PT (kvm_intel has pt_mode=1)\n"
                               "Stop the VMs and reload kvm_intel with pt_mode=0.");
    else
        vt_probe_results_ok(results, "pt-mode", "KVM lets the host's PT see guests");

    if (nested_paging && strpbrk(nested_paging, "N0"))
        vt_probe_results_lacks(results, "nested-paging",
                               "EPT is off, so the trace would show KVM's shadow page tables\n"
                               "Stop the VMs and reload KVM's module with %s=1.",
                               ept ? "ept" : "npt");
    else
        vt_probe_results_ok(results, "nested-paging", "guests use their own page tables");
}

static void probe_lockdown(GPtrArray *results, const char *root)
{
    g_autofree char *modes = vt_read_text("%s/sys/kernel/security/lockdown", root);

    if (modes && strstr(modes, "[confidentiality]"))
        vt_probe_results_lacks(results, "lockdown",
                               "the kernel is in confidentiality lockdown, which closes tracefs\n"
                               "Boot with lockdown=integrity, or without lockdown.");
    else if (modes && strstr(modes, "[integrity]"))
        vt_probe_results_warn(
            results, "lockdown",
            "integrity lockdown may close KVM's debugfs\n"
            "Nothing is needed: a guest's TSC offset is then learnt from the trace.");
    else
        vt_probe_results_ok(results, "lockdown", "the kernel is not locked down");
}

static void probe_locked_memory(GPtrArray *results, const char *root)
{
    static const char key[] = "Max locked memory";
    g_autofree char *limits = vt_read_text("%s/proc/self/limits", root);
    const char *line = limits ? strstr(limits, key) : NULL;
    char *end = NULL;
    uint64_t bytes = line ? g_ascii_strtoull(line + strlen(key), &end, 10) : 0;
    bool limited = line && g_ascii_isdigit(end[-1]);

    if (!limited || bytes >= USUAL_BUFFERS_BYTES || vt_has_capability(root, CAP_IPC_LOCK))
        vt_probe_results_ok(results, "locked-memory", "trace buffers can be locked in memory");
    else
        vt_probe_results_warn(results, "locked-memory",
                              "this user may lock only %" G_GUINT64_FORMAT
                              " KiB for trace buffers\n"
                              "Raise 'ulimit -l', or run with CAP_IPC_LOCK.",
                              bytes >> 10);
}

static void probe_usage(GPtrArray *results, const char *root, const struct vt_pt_pmu *pmu)
{
    enum vt_pt_usage usage = *root ? VT_PT_USAGE_NONE : vt_pt_usage_probe(pmu);
    g_autofree char *holders = usage ? vt_pt_usage_holders(root) : NULL;
    const char *who = holders ? holders : "not visible from here";

    if (usage == VT_PT_USAGE_NONE)
        vt_probe_results_ok(results, "pt-free", "no other program is using PT");
    else if (usage == VT_PT_USAGE_BLOCKED)
        vt_probe_results_add(results, "pt-free", VT_PROBE_FAILED, VT_HV_ERROR_FAILED,
                             "another program holds PT on every CPU (%s)\nStop it.", who);
    else
        vt_probe_results_warn(results, "pt-free",
                              "another program is using PT (%s)\n"
                              "Only --mode %s works until it stops, and --mode auto picks that.",
                              who, usage == VT_PT_USAGE_CORE ? "core" : "thread");
}

static void probe_features(GPtrArray *results, const struct vt_pt_pmu *pmu)
{
    if (pmu->caps.num_address_ranges)
        vt_probe_results_ok(results, "address-filters", "PT has %u address filters",
                            pmu->caps.num_address_ranges);
    else
        vt_probe_results_warn(results, "address-filters",
                              "PT has no address filters\n"
                              "Use --scope all, or a host with Skylake or later.");
    if (vt_pt_pmu_configure(pmu, VT_PT_TIMING_NORMAL, 1000000000).mtc)
        vt_probe_results_ok(results, "mtc", "PT has timing packets");
    else
        vt_probe_results_warn(results, "mtc",
                              "PT has no usable MTC, so times are coarse\n"
                              "Use a host with Skylake or later, which also allows --mode core.");
}

/* What recording cannot do without. Returns whether there is PT. */
static bool probe_essentials(GPtrArray *results, const char *root, struct vt_pt_pmu *pmu)
{
    g_autoptr(GError) error = NULL;
    bool has_pt = vt_pt_pmu_read(pmu, root, &error);

    vt_probe_results_from_error(results, "pt", VT_PROBE_FAILED, &error, "this host has Intel PT");
    probe_kvm(results, root);
    probe_permission(results, root);
    probe_lockdown(results, root);
    if (has_pt) {
        probe_pt_in_vmx(results, root);
        probe_kvm_options(results, root);
    }
    return has_pt;
}

static void probe_sampling(GPtrArray *results, const char *root)
{
    g_autoptr(GError) error = NULL;

    /* Other results say why it cannot sample. */
    if (*root || !vt_probe_check_sampling(root, NULL))
        return;
    if (!vt_vcpu_sampler_check_stacks(&error))
        vt_probe_results_warn(results, "sampling", "samples have no callers, since %s",
                              error->message);
    else if (vt_vcpu_sampler_is_on_vmx())
        vt_probe_results_warn(
            results, "sampling",
            "samples have callers only in a guest's kernel with frame pointers, "
            "since " VT_VCPU_SAMPLER_VMX_LIMIT "\n"
            "For whole stacks use PT, or an AMD host. Programs are named by the agent.");
    else
        vt_probe_results_ok(results, "sampling", "samples have whole stacks");
}

GPtrArray *vt_probe_host(struct vt_hv *hv, const char *root)
{
    GPtrArray *results = vt_probe_results_new();
    g_autoptr(GError) error = NULL;
    struct vt_tracepoints tracepoints;
    struct vt_pt_pmu pmu;

    if (probe_essentials(results, root, &pmu)) {
        probe_usage(results, root, &pmu);
        probe_locked_memory(results, root);
        probe_features(results, &pmu);
    }
    probe_sampling(results, root);
    vt_tracepoints_load(&tracepoints, root, &error);
    vt_probe_results_from_error(results, "tracepoints", VT_PROBE_WARNING, &error,
                                "VM entries and exits can be recorded");
    if (hv) {
        vt_hv_connect(hv, &error);
        vt_probe_results_from_error(results, "libvirt", VT_PROBE_WARNING, &error,
                                    "libvirt answers");
    }
    return results;
}

static bool check_results(const GPtrArray *results, GError **error)
{
    for (unsigned i = 0; i < results->len; i++) {
        const struct vt_probe_result *result = results->pdata[i];

        if (result->status == VT_PROBE_FAILED)
            return vt_hv_fail(error, result->code, "%s.\n%s", result->found, result->fix);
    }
    return true;
}

bool vt_probe_check_pt(const char *root, GError **error)
{
    g_autoptr(GPtrArray) results = vt_probe_results_new();
    struct vt_pt_pmu pmu;

    probe_essentials(results, root, &pmu);
    return check_results(results, error);
}

bool vt_probe_check_sampling(const char *root, GError **error)
{
    g_autoptr(GPtrArray) results = vt_probe_results_new();

    probe_kvm(results, root);
    probe_permission(results, root);
    probe_lockdown(results, root);
    return check_results(results, error);
}
