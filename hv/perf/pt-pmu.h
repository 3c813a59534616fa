#pragma once

/* What this host's Intel PT can do, and how to ask for it. */

#include "hv/error.h"

#include <stdint.h>

struct vt_cpu_id {
    bool intel;
    unsigned family, model, stepping;
};

struct vt_pt_pmu {
    uint32_t type; /* for perf_event_attr */

    /* The bits of attr.config that hold each field; 0 if the driver has no such field. */
    struct {
        uint64_t pt, branch, tsc, noretcomp, mtc, mtc_period, cyc, psb_period;
    } format;

    struct {
        bool mtc, psb_cyc;
        unsigned num_address_ranges;
        uint32_t mtc_periods, psb_periods; /* bitmaps of permitted values */
    } caps;

    /* TSC ticks per crystal tick = ebx / eax; both 0 if unknown. */
    uint32_t cpuid_0x15_eax, cpuid_0x15_ebx;
    unsigned max_nonturbo_ratio; /* libipt's nom_freq; 0 if unknown */
    struct vt_cpu_id cpu;
};

enum vt_pt_timing {
    VT_PT_TIMING_NORMAL,
    VT_PT_TIMING_FINE,
};

struct vt_pt_config {
    uint64_t attr_config;
    bool mtc;
    unsigned mtc_period; /* libipt's mtc_freq: an MTC every 2^mtc_period crystal ticks */
    bool cyc;            /* false, even for fine timing, where the CPU has no CYC */
};

/* UNSUPPORTED if the host has no intel_pt PMU. */
bool vt_pt_pmu_read(struct vt_pt_pmu *pmu, const char *root, GError **error);

/* Branches and TSC on, return compression off, and where the CPU has them: the MTC period nearest
 * 3 microseconds, the PSB period nearest 4 KiB, and CYC for fine timing. MTC stays off if the
 * crystal ratio is unknown, as nothing could then read it. Pure. */
struct vt_pt_config vt_pt_pmu_configure(const struct vt_pt_pmu *pmu, enum vt_pt_timing timing,
                                        uint64_t tsc_hz);
