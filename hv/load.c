#include "hv/load.h"

#include "hv/files.h"

#include <unistd.h>

/* Fields of /proc/PID/stat, counted from 1 as in proc(5). */
#define STAT_STATE 3
#define STAT_START_TIME 22
#define STAT_PROCESSOR 39

static double number_after(const char *text, const char *key)
{
    const char *found = text ? strstr(text, key) : NULL;

    return found ? g_ascii_strtod(found + strlen(key), NULL) : 0;
}

static int number_in_name(const char *path)
{
    const char *name = strrchr(path, '/');

    return g_ascii_strtoll(name + strcspn(name, G_CSET_DIGITS), NULL, 10);
}

/* libvirt puts `quota` on the vCPU's own group, and `global_quota` on the domain's. */
static uint64_t sum_throttling(const char *mount, char *group)
{
    double total_ns = 0;

    for (char *slash; (slash = strrchr(group, '/')) && slash[1]; *slash = '\0') {
        g_autofree char *text = vt_read_text("%s%s/cpu.stat", mount, group);

        total_ns +=
            1000 * number_after(text, "throttled_usec ") + number_after(text, "throttled_time ");
    }
    return total_ns;
}

/* On a host with both versions, the controller is in version 1 if that lists it. */
static uint64_t read_throttling(const char *root, const char *task)
{
    g_autofree char *text = vt_read_text("%s/cgroup", task);
    g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
    g_autofree char *mount = NULL, *group = NULL;

    for (char **line = lines; *line; line++) {
        g_auto(GStrv) parts = g_strsplit(*line, ":", 3);
        g_auto(GStrv) controllers =
            g_strv_length(parts) == 3 ? g_strsplit(parts[1], ",", -1) : NULL;

        if (!controllers ||
            (*controllers ? !g_strv_contains((const char *const *)controllers, "cpu") : !!group))
            continue;
        g_free(mount);
        g_free(group);
        mount = g_strdup_printf("%s/sys/fs/cgroup/%s", root, parts[1]);
        group = g_strdup(parts[2]);
    }
    return group ? sum_throttling(mount, group) : 0;
}

static int node_of_cpu(const char *root, const char *cpu)
{
    g_auto(GStrv) links = vt_glob("%s/sys/devices/system/cpu/cpu%s/node[0-9]*", root, cpu);

    return *links ? number_in_name(*links) : VT_ANY_NODE;
}

bool vt_load_read_thread(const char *root, pid_t pid, pid_t tid, struct vt_thread_load *load)
{
    g_autofree char *task = g_strdup_printf("%s/proc/%d/task/%d", root, pid, tid);
    g_autofree char *status = vt_read_text("%s/stat", task);
    g_autofree char *schedule = vt_read_text("%s/schedstat", task);
    g_autofree char *uptime = vt_read_text("%s/proc/uptime", root);
    const char *name_end = status ? strrchr(status, ')') : NULL;
    g_auto(GStrv) fields = g_strsplit(name_end && name_end[1] ? name_end + 2 : "", " ", -1);
    char *rest = schedule ?: (char *)"";

    *load = (struct vt_thread_load){.node = VT_ANY_NODE};
    if (g_strv_length(fields) <= STAT_PROCESSOR - STAT_STATE)
        return false;

    double began_s = number_after(fields[STAT_START_TIME - STAT_STATE], "") / sysconf(_SC_CLK_TCK);

    load->age_ns = 1e9 * MAX(number_after(uptime, "") - began_s, 0);
    load->running_ns = g_ascii_strtoull(rest, &rest, 10);
    load->waiting_ns = g_ascii_strtoull(rest, &rest, 10);
    load->switches = g_ascii_strtoull(rest, &rest, 10);
    load->throttled_ns = read_throttling(root, task);
    load->node = node_of_cpu(root, fields[STAT_PROCESSOR - STAT_STATE]);
    return true;
}

/* Its first line is "some". */
static struct vt_stall read_stall(const char *root, const char *resource)
{
    g_autofree char *text = vt_read_text("%s/proc/pressure/%s", root, resource);

    return (struct vt_stall){1000 * number_after(text, "total="),
                             number_after(text, "avg10=") / 100};
}

void vt_load_read_host(const char *root, struct vt_host_load *load)
{
    g_autofree char *memory = vt_read_text("%s/proc/meminfo", root);

    *load = (struct vt_host_load){read_stall(root, "cpu"), read_stall(root, "memory"),
                                  1024 * number_after(memory, "MemAvailable:"),
                                  1024 * number_after(memory, "MemTotal:")};
}

bool vt_node_read_cpus(const char *root, int node, cpu_set_t *cpus)
{
    g_auto(GStrv) links = vt_glob("%s/sys/devices/system/node/node%d/cpu[0-9]*", root, node);

    CPU_ZERO(cpus);
    for (char **link = links; *link; link++)
        CPU_SET(number_in_name(*link), cpus);
    return *links;
}
