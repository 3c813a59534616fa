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
    /* An ADDRn_CFG of 1 is FilterEn. */
    config.addr_filter.config.ctl.addr0_cfg = params->filters[0].last != 0;
    config.addr_filter.addr0_a = params->filters[0].first;
    config.addr_filter.addr0_b = params->filters[0].last;
    config.addr_filter.config.ctl.addr1_cfg = params->filters[1].last != 0;
    config.addr_filter.addr1_a = params->filters[1].first;
    config.addr_filter.addr1_b = params->filters[1].last;
    return config;
}
