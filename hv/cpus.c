#include "hv/cpus.h"

#include "hv/files.h"

/* "0,2-3". Takes over the text, which may be NULL. */
static cpu_set_t to_cpus(char *text)
{
    g_autofree char *owned = text;
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    for (char *at = owned; at && g_ascii_isdigit(*at); at += *at == ',') {
        long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;

        for (long cpu = first; cpu <= MIN(last, CPU_SETSIZE - 1); cpu++)
            CPU_SET(cpu, &cpus);
    }
    return cpus;
}

cpu_set_t vt_cpus_online(const char *root)
{
    return to_cpus(vt_read_text("%s/sys/devices/system/cpu/online", root));
}

cpu_set_t vt_cpu_siblings(const char *root, int cpu)
{
    cpu_set_t cpus = to_cpus(
        vt_read_text("%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root, cpu));

    CPU_CLR(cpu, &cpus);
    return cpus;
}

bool vt_node_read_cpus(const char *root, int node, cpu_set_t *cpus)
{
    *cpus = to_cpus(vt_read_text("%s/sys/devices/system/node/node%d/cpulist", root, node));
    return CPU_COUNT(cpus);
}
