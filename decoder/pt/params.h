#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a decoder must know about the CPU that made a stream, and how it was set up. 0 is unknown.
 */
struct vt_pt_params {
    uint32_t family, model, stepping;
    uint32_t cpuid_0x15_eax, cpuid_0x15_ebx; /* TSC ticks per crystal tick = ebx / eax */
    uint32_t mtc_period;                     /* an MTC every 2^mtc_period crystal ticks */
    uint32_t nominal_ratio;                  /* of the TSC to the bus clock */
    uint64_t filter_first, filter_last;      /* the address filter, if filter_last is not 0 */
};

static inline bool vt_pt_params_have_mtc(const struct vt_pt_params *params)
{
    return params->cpuid_0x15_eax && params->cpuid_0x15_ebx;
}
