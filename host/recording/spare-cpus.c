#include "host/recording/spare-cpus.h"

static cpu_set_t with_siblings(const struct vt_cpu_use *use, const cpu_set_t *cpus)
{
    cpu_set_t all = *cpus;

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus))
            CPU_OR(&all, &all, &use->siblings[cpu]);
    return all;
}

static bool avoid(const struct vt_cpu_use *use, cpu_set_t taken, cpu_set_t *rest)
{
    CPU_AND(&taken, &taken, &use->own);
    CPU_XOR(rest, &taken, &use->own);
    return CPU_COUNT(rest);
}

bool vt_spare_cpus_are_fixed(const struct vt_cpu_use *use)
{
    cpu_set_t rest;

    return avoid(use, with_siblings(use, &use->allowed), &rest) &&
           CPU_COUNT(&rest) >= use->n_wanted;
}

/* A sibling slows a vCPU down, which is still better than to make it wait. */
bool vt_spare_cpus_choose(const struct vt_cpu_use *use, cpu_set_t *cpus)
{
    const cpu_set_t choices[] = {with_siblings(use, &use->allowed),
                                 with_siblings(use, &use->running), use->allowed, use->running};

    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++)
        if (avoid(use, choices[i], cpus) && CPU_COUNT(cpus) >= use->n_wanted)
            return true;
    if (CPU_COUNT(cpus))
        return true;
    if (!avoid(use, use->busy, cpus))
        *cpus = use->own;
    return false;
}
