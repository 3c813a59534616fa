#pragma once

#include <stdbool.h>
#include <stdint.h>

#define VT_PT_MAX_FILTERS 2

/* What a decoder must know about the CPU that made a stream, and how it was set up. 0 is unknown.
 */
struct vt_pt_params {
    uint32_t family, model, stepping;
    uint32_t cpuid_0x15_eax, cpuid_0x15_ebx; /* TSC ticks per crystal tick = ebx / eax */
    uint32_t mtc_period;                     /* an MTC every 2^mtc_period crystal ticks */
    uint32_t nominal_ratio;                  /* of the TSC to the bus clock */
    struct vt_pt_filter {
        uint64_t first, last; /* unused if last is 0 */
    } filters[VT_PT_MAX_FILTERS];
};

static inline bool vt_pt_params_have_mtc(const struct vt_pt_params *params)
{
    return params->cpuid_0x15_eax && params->cpuid_0x15_ebx;
}

/* Erratum SKL014 can leave a decoder nothing but the filters to tell where tracing stopped. */
static inline bool vt_pt_params_filter_out(const struct vt_pt_params *params, uint64_t ip)
{
    for (int i = 0; i < VT_PT_MAX_FILTERS; i++)
        if (params->filters[i].last && ip >= params->filters[i].first &&
            ip <= params->filters[i].last)
            return false;
    return params->filters[0].last;
}
