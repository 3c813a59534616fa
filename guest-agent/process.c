#include "guest-agent/process.h"

#include "guest-agent/config.h"
#include "guest-agent/maps.h"
#include "guest-agent/perf-map.h"
#include "guest-agent/util.h"

#include <dirent.h>
#include <string.h>
#include <time.h>

pid_t *process_list(size_t limit, size_t *count)
{
    DIR *proc = opendir("/proc");
    pid_t *pids = NULL;

    *count = 0;
    for (struct dirent *entry; proc && *count <= limit && (entry = readdir(proc));) {
        pid_t pid = strtol(entry->d_name, NULL, 10);

        if (pid > 0) {
            pids = grow(pids, *count, sizeof *pids);
            pids[(*count)++] = pid;
        }
    }
    if (proc)
        closedir(proc);
    if (*count <= limit)
        return pids;
    free(pids);
    *count = 0;
    return NULL;
}

/* /proc/PID/stat has the name in brackets, and the start time as its 22nd field. */
static bool add_identity(pid_t pid, json_object *process, int64_t *age_ns)
{
    char path[64], stat[1024];

    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    read_small_file(path, stat, sizeof stat);

    char *name = strchr(stat, '('), *field = strrchr(stat, ')');

    if (!name || !field)
        return false;
    *field = '\0';
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');

    int64_t ticks = field ? strtoll(field, NULL, 10) : 0;

    *age_ns = clock_ns(CLOCK_BOOTTIME) - ticks * (1000000000 / sysconf(_SC_CLK_TCK));
    json_object_object_add(process, "pid", json_object_new_int(pid));
    json_object_object_add(process, "start_ticks", json_object_new_int64(ticks));
    json_object_object_add(process, "age_ns", json_object_new_int64(*age_ns));
    json_object_object_add(process, "name", config.user_names ? new_name(name + 1) : NULL);
    return true;
}

/* Each line is "ID:CONTROLLERS:PATH", and that of cgroup v2 comes last. */
static json_object *new_cgroup(pid_t pid)
{
    char path[64], text[8192];
    const char *found = NULL;

    snprintf(path, sizeof path, "/proc/%d/cgroup", pid);
    read_small_file(path, text, sizeof text);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *group = strstr(line, ":/");

        if (group && (group[2] || !found))
            found = group + 1;
    }
    return found ? new_name(found) : NULL;
}

json_object *process_describe(pid_t pid)
{
    json_object *process = json_object_new_object();
    int64_t began_ns = now_ns(), age_ns;
    bool has_anonymous_code = false;

    if (!maps_add(pid, process, &has_anonymous_code) || !add_identity(pid, process, &age_ns)) {
        json_object_put(process);
        return NULL;
    }
    json_object_object_add(process, "cgroup", config.user_names ? new_cgroup(pid) : NULL);
    if (config.user_names && has_anonymous_code)
        json_object_object_add(process, "perf_map", perf_map_key(pid, age_ns));
    json_object_object_add(process, "began_ns", json_object_new_int64(began_ns));
    json_object_object_add(process, "ended_ns", json_object_new_int64(now_ns()));
    return process;
}
