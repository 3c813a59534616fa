#include "hv/perf/pt-usage.h"

#include "hv/cpus.h"
#include "hv/files.h"
#include "hv/perf/ring.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_busy(const struct vt_pt_pmu *pmu, pid_t tid, int cpu)
{
    struct perf_event_attr attr = {.type = pmu->type, .disabled = 1};
    int fd = vt_perf_open(&attr, tid, cpu);

    if (fd >= 0)
        close(fd);
    return fd < 0 && errno == EBUSY;
}

enum vt_pt_usage vt_pt_usage_probe(const struct vt_pt_pmu *pmu)
{
    if (!is_busy(pmu, 0, -1))
        return is_busy(pmu, -1, sched_getcpu()) ? VT_PT_USAGE_THREAD : VT_PT_USAGE_NONE;

    cpu_set_t online = vt_cpus_online("");

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &online) && !is_busy(pmu, -1, cpu))
            return VT_PT_USAGE_CORE;
    return VT_PT_USAGE_BLOCKED;
}

/* An AUX buffer is the one mapping of a perf event that does not start at offset 0. */
static bool maps_aux_buffer(const char *process)
{
    g_autofree char *maps = vt_read_text("%s/maps", process);

    return maps && strstr(maps, "[perf_event]") &&
           g_regex_match_simple("^\\S+ \\S+ 0*[1-9a-f].*\\[perf_event\\]$", maps,
                                G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

char *vt_pt_usage_holders(const char *root)
{
    g_auto(GStrv) processes = vt_glob("%s/proc/[0-9]*", root);
    GString *holders = g_string_new(NULL);

    for (char **process = processes; *process; process++) {
        long pid = vt_last_number(*process);

        if (pid == getpid() || !maps_aux_buffer(*process))
            continue;

        g_autofree char *comm = vt_read_text("%s/comm", *process);
        g_autofree char *name = g_strescape(comm ? comm : "?", NULL);

        g_string_append_printf(holders, "%s%s, pid %ld", holders->len ? "; " : "", name, pid);
    }
    return g_string_free(holders, !holders->len);
}
