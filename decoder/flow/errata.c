#include "decoder/flow/errata.h"

struct pt_config vt_libipt_config(const struct vt_pt_params *params)
{
    struct pt_config config;

    pt_config_init(&config);
    config.cpu = (struct pt_cpu){pcv_intel, params->family, params->model, params->stepping};
    /* This fails for a model newer than libipt, which then has no errata that it knows of. */
    pt_cpu_errata(&config.errata, &config.cpu);
    /* More models have this one than libipt lists, and its workaround does no harm. */
    config.errata.bdm70 = 1;
    config.cpuid_0x15_eax = params->cpuid_0x15_eax;
    config.cpuid_0x15_ebx = params->cpuid_0x15_ebx;
    config.mtc_freq = params->mtc_period & 15;
    config.nom_freq = params->nominal_ratio;
    if (params->filter_last) {
        config.addr_filter.config.ctl.addr0_cfg = 1; /* ADDR0_CFG: FilterEn */
        config.addr_filter.addr0_a = params->filter_first;
        config.addr_filter.addr0_b = params->filter_last;
    }
    return config;
}
