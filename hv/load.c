#include "hv/load.h"

#include "hv/files.h"
#include "hv/tasks.h"

#include <unistd.h>

static double number_after(const char *text, const char *key)
{
    const char *found = text ? strstr(text, key) : NULL;

    return found ? g_ascii_strtod(found + strlen(key), NULL) : 0;
}

/* On a host with both versions, the controller is in version 1 if that lists it. Returns the task's
 * group, or NULL; and the caller frees `mount`. */
static char *find_cgroup(const char *root, const char *task, const char *controller, char **mount)
{
    g_autofree char *text = vt_read_text("%s/cgroup", task);
    g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
    char *group = NULL;

    for (char **line = lines; *line; line++) {
        g_auto(GStrv) parts = g_strsplit(*line, ":", 3);
        g_auto(GStrv) controllers =
            g_strv_length(parts) == 3 ? g_strsplit(parts[1], ",", -1) : NULL;

        if (!controllers ||
            (*controllers ? !g_strv_contains((const char *const *)controllers, controller)
                          : !!group))
            continue;
        g_free(*mount);
        g_free(group);
        *mount = g_strdup_printf("%s/sys/fs/cgroup/%s", root, parts[1]);
        group = g_strdup(parts[2]);
    }
    return group;
}

static void quota_clear(void *quota)
{
    g_free(((struct vt_quota *)quota)->cgroup);
}

/* libvirt puts `quota` on the vCPU's own group, and `global_quota` on the domain's. */
GArray *vt_load_read_quotas(const char *root, pid_t pid, pid_t tid)
{
    g_autofree char *task = g_strdup_printf("%s/proc/%d/task/%d", root, pid, tid), *mount = NULL;
    g_autofree char *group = find_cgroup(root, task, "cpu", &mount);
    GArray *quotas = g_array_new(false, false, sizeof(struct vt_quota));

    g_array_set_clear_func(quotas, quota_clear);
    for (char *slash; group && (slash = strrchr(group, '/')) && slash[1]; *slash = '\0') {
        g_autofree char *text = vt_read_text("%s%s/cpu.stat", mount, group);
        struct vt_quota quota = {
            g_strdup(group), number_after(text, "nr_periods "), number_after(text, "nr_throttled "),
            1000 * number_after(text, "throttled_usec ") + number_after(text, "throttled_time ")};

        g_array_append_val(quotas, quota);
    }
    return quotas;
}

static uint64_t read_throttling(const char *root, pid_t pid, pid_t tid)
{
    g_autoptr(GArray) quotas = vt_load_read_quotas(root, pid, tid);
    uint64_t total_ns = 0;

    for (unsigned i = 0; i < quotas->len; i++)
        total_ns += g_array_index(quotas, struct vt_quota, i).throttled_ns;
    return total_ns;
}

uint64_t vt_load_read_memory_room(const char *root)
{
    g_autofree char *process = g_strdup_printf("%s/proc/self", root), *mount = NULL;
    g_autofree char *group = find_cgroup(root, process, "memory", &mount);
    uint64_t least_bytes = UINT64_MAX;

    /* In a container, the top group is the container's own, and has its limit. */
    for (char *end = group ? strchr(group, '\0') : NULL; end; end = strrchr(group, '/')) {
        *end = '\0';

        int64_t limit = vt_read_number(-1, 10, "%s%s/memory.max", mount, group);

        if (limit <= 0)
            limit = vt_read_number(-1, 10, "%s%s/memory.limit_in_bytes", mount, group);
        if (limit <= 0)
            continue;

        g_autofree char *counts = vt_read_text("%s%s/memory.stat", mount, group);
        uint64_t used = number_after(counts, "\ntotal_rss ") ?: number_after(counts, "anon ");

        least_bytes = MIN(least_bytes, limit - MIN(used, (uint64_t)limit));
    }
    return least_bytes;
}

/* libvirt keeps QEMU's threads in groups below the domain's, which have no memory of their own. */
void vt_load_read_paging(const char *root, pid_t pid, struct vt_paging_load *load)
{
    g_autofree char *process = g_strdup_printf("%s/proc/%d", root, pid), *mount = NULL;
    g_autofree char *group = find_cgroup(root, process, "memory", &mount);

    *load = (struct vt_paging_load){0};
    for (char *slash; group && !load->is_known && (slash = strrchr(group, '/')) && slash[1];
         *slash = '\0') {
        g_autofree char *counts = vt_read_text("%s%s/memory.stat", mount, group);
        g_autofree char *stalls = vt_read_text("%s%s/memory.pressure", mount, group);

        *load = (struct vt_paging_load){counts, number_after(counts, "\npgmajfault "),
                                        1000 * number_after(stalls, "total=")};
    }
}

static int node_of_cpu(const char *root, const char *cpu)
{
    g_auto(GStrv) links = vt_glob("%s/sys/devices/system/cpu/cpu%s/node[0-9]*", root, cpu);

    return *links ? vt_last_number(*links) : VT_ANY_NODE;
}

bool vt_load_read_thread(const char *root, pid_t pid, pid_t tid, struct vt_thread_load *load)
{
    g_autofree char *task = g_strdup_printf("%s/proc/%d/task/%d", root, pid, tid);
    g_autofree char *schedule = vt_read_text("%s/schedstat", task);
    g_autofree char *uptime = vt_read_text("%s/proc/uptime", root);
    g_auto(GStrv) fields = vt_task_read_stat(task);
    char *rest = schedule ?: (char *)"";

    *load = (struct vt_thread_load){.node = VT_ANY_NODE};
    if (!fields)
        return false;

    double began_s = number_after(fields[VT_STAT_START_TIME], "") / sysconf(_SC_CLK_TCK);

    load->age_ns = 1e9 * MAX(number_after(uptime, "") - began_s, 0);
    load->running_ns = g_ascii_strtoull(rest, &rest, 10);
    load->waiting_ns = g_ascii_strtoull(rest, &rest, 10);
    load->switches = g_ascii_strtoull(rest, &rest, 10);
    load->throttled_ns = read_throttling(root, pid, tid);
    load->node = node_of_cpu(root, fields[VT_STAT_PROCESSOR]);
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
