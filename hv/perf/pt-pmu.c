#include "hv/perf/pt-pmu.h"

#include "hv/files.h"

#include <stdlib.h>
#include <string.h>

#define PMU "%s/sys/bus/event_source/devices/intel_pt"
#define WANTED_MTC_NS 3000
#define WANTED_PSB_PERIOD 1

/* "config:14-17" or "config:9". */
static uint64_t read_format(const char *root, const char *name)
{
    g_autofree char *text = vt_read_text(PMU "/format/%s", root, name);
    char *next;

    if (!text || !g_str_has_prefix(text, "config:"))
        return 0;

    unsigned long first = strtoul(text + strlen("config:"), &next, 10);
    unsigned long last = *next == '-' ? strtoul(next + 1, NULL, 10) : first;

    return last < 64 && first <= last ? UINT64_MAX >> (63 - last) & UINT64_MAX << first : 0;
}

static uint32_t read_cap(const char *root, const char *name)
{
    return vt_read_number(0, 16, PMU "/caps/%s", root, name);
}

static unsigned cpuinfo_number(const char *cpuinfo, const char *key)
{
    g_autofree char *text = vt_text_field(cpuinfo, key);

    return text ? strtoul(text, NULL, 10) : 0;
}

static struct vt_cpu_id read_cpu(const char *root)
{
    g_autofree char *cpuinfo = vt_read_text("%s/proc/cpuinfo", root);
    g_autofree char *vendor = vt_text_field(cpuinfo, "vendor_id");

    return (struct vt_cpu_id){
        !g_strcmp0(vendor, "GenuineIntel"), cpuinfo_number(cpuinfo, "cpu family"),
        cpuinfo_number(cpuinfo, "model"), cpuinfo_number(cpuinfo, "stepping")};
}

bool vt_pt_pmu_read(struct vt_pt_pmu *pmu, const char *root, GError **error)
{
    g_autofree char *ratio = vt_read_text(PMU "/tsc_art_ratio", root);
    char *next;

    *pmu = (struct vt_pt_pmu){
        .type = vt_read_number(0, 10, PMU "/type", root),
        .format = {read_format(root, "pt"), read_format(root, "branch"), read_format(root, "tsc"),
                   read_format(root, "noretcomp"), read_format(root, "mtc"),
                   read_format(root, "mtc_period"), read_format(root, "cyc"),
                   read_format(root, "psb_period")},
        .caps = {read_cap(root, "mtc"), read_cap(root, "psb_cyc"),
                 read_cap(root, "ip_filtering") ? read_cap(root, "num_address_ranges") : 0,
                 read_cap(root, "mtc_periods"), read_cap(root, "psb_periods")},
        .max_nonturbo_ratio = vt_read_number(0, 10, PMU "/max_nonturbo_ratio", root),
        .cpu = read_cpu(root),
    };
    if (ratio) {
        pmu->cpuid_0x15_ebx = strtoul(ratio, &next, 10);
        pmu->cpuid_0x15_eax = *next == ':' ? strtoul(next + 1, NULL, 10) : 0;
    }
    if (pmu->type)
        return true;
    return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                      "this host has no Intel PT: %s.\n"
                      "Use a bare-metal Intel host, Skylake or later; --scope host needs no PT.",
                      pmu->cpu.intel ? "its kernel has no intel_pt PMU, as is usual inside a VM"
                                     : "its CPU is not Intel's");
}

/* The permitted value that is nearest to `wanted`; 0 if none is. */
static unsigned nearest(uint32_t permitted, unsigned wanted)
{
    for (unsigned distance = 0; distance < 16; distance++) {
        if (distance <= wanted && (permitted >> (wanted - distance) & 1))
            return wanted - distance;
        if (wanted + distance < 16 && (permitted >> (wanted + distance) & 1))
            return wanted + distance;
    }
    return 0;
}

static uint64_t field(uint64_t mask, uint64_t value)
{
    return value * (mask & -mask) & mask;
}

struct vt_pt_config vt_pt_pmu_configure(const struct vt_pt_pmu *pmu, enum vt_pt_timing timing,
                                        uint64_t tsc_hz)
{
    struct vt_pt_config config = {
        .attr_config =
            pmu->format.pt | pmu->format.branch | pmu->format.tsc | pmu->format.noretcomp,
        .mtc = pmu->caps.mtc && pmu->caps.mtc_periods && pmu->cpuid_0x15_eax && pmu->cpuid_0x15_ebx,
        .cyc = timing == VT_PT_TIMING_FINE && pmu->caps.psb_cyc,
    };

    if (config.mtc) {
        uint64_t crystal_hz = tsc_hz * pmu->cpuid_0x15_eax / pmu->cpuid_0x15_ebx;
        uint64_t ticks = MAX(crystal_hz * WANTED_MTC_NS / 1000000000, 1);

        config.mtc_period = nearest(pmu->caps.mtc_periods, MIN(g_bit_storage(ticks) - 1, 15));
        config.attr_config |= pmu->format.mtc | field(pmu->format.mtc_period, config.mtc_period);
    }
    if (config.cyc)
        config.attr_config |= pmu->format.cyc;
    if (pmu->caps.psb_cyc)
        config.attr_config |=
            field(pmu->format.psb_period, nearest(pmu->caps.psb_periods, WANTED_PSB_PERIOD));
    return config;
}
