#include "guest-agent/process.h"

#include "guest-agent/config.h"
#include "guest-agent/module.h"
#include "guest-agent/util.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>

/* Keeps one process within a reply, even with paths that double in JSON. */
#define MAX_MAPS_BYTES (VT_AGENT_MAX_LINE_BYTES / 2)
#define ANCHORS_PER_MAPPING 3
#define SCAN_PAGES 256

/* Documentation/admin-guide/mm/pagemap.rst */
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_FILE (UINT64_C(1) << 61)
#define PAGEMAP_EXCLUSIVE (UINT64_C(1) << 56)
#define PAGEMAP_FRAME ((UINT64_C(1) << 55) - 1)

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

pid_t *process_list(size_t *count)
{
    DIR *proc = opendir("/proc");
    pid_t *pids = NULL;

    *count = 0;
    for (struct dirent *entry; proc && (entry = readdir(proc));) {
        pid_t pid = strtol(entry->d_name, NULL, 10);

        if (pid > 0) {
            pids = grow(pids, *count, sizeof *pids);
            pids[(*count)++] = pid;
        }
    }
    if (proc)
        closedir(proc);
    if (pids)
        qsort(pids, *count, sizeof *pids, compare_pids);
    return pids;
}

static int open_proc(pid_t pid, const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Adds pages that this process alone maps, from the top of the range down. */
static void add_anchors(int pagemap, uint64_t start, uint64_t end, json_object *anchors)
{
    uint64_t entries[SCAN_PAGES];
    uint64_t pages = (end - start) / VT_AGENT_PAGE_BYTES;
    uint64_t first = end / VT_AGENT_PAGE_BYTES - (pages < SCAN_PAGES ? pages : SCAN_PAGES);
    size_t wanted = json_object_array_length(anchors) + ANCHORS_PER_MAPPING;

    if (wanted > VT_AGENT_MAX_ANCHORS)
        wanted = VT_AGENT_MAX_ANCHORS;
    if (json_object_array_length(anchors) == wanted)
        return;

    ssize_t got = pread(pagemap, entries, (end / VT_AGENT_PAGE_BYTES - first) * 8, first * 8);

    for (ssize_t i = got / 8 - 1; i >= 0 && json_object_array_length(anchors) < wanted; i--) {
        uint64_t flags = entries[i] & (PAGEMAP_PRESENT | PAGEMAP_FILE | PAGEMAP_EXCLUSIVE);
        uint64_t frame = entries[i] & PAGEMAP_FRAME;

        if (flags != (PAGEMAP_PRESENT | PAGEMAP_EXCLUSIVE) || !frame)
            continue;

        json_object *pair = json_object_new_array_ext(2);

        json_object_array_add(pair, new_hex((first + i) * VT_AGENT_PAGE_BYTES));
        json_object_array_add(pair, new_hex(frame * VT_AGENT_PAGE_BYTES));
        json_object_array_add(anchors, pair);
    }
}

static json_object *describe_map(const struct mapping *mapping)
{
    const struct module *module = module_of(mapping);
    json_object *map = json_object_new_object();
    uint64_t bias = 0;

    if (module && !module_bias(module, mapping, &bias))
        module = NULL;
    json_object_object_add(map, "start", new_hex(mapping->start));
    json_object_object_add(map, "end", new_hex(mapping->end));
    json_object_object_add(map, "offset", new_hex(mapping->offset));
    json_object_object_add(map, "path", mapping->path[0] ? new_name(mapping->path) : NULL);
    json_object_object_add(map, "build_id",
                           module && *module_build_id(module) ? new_name(module_build_id(module))
                                                              : NULL);
    json_object_object_add(map, "bias", module ? new_hex(bias) : NULL);
    json_object_object_add(map, "module", module ? new_name(module_key(module)) : NULL);
    return map;
}

/* Parses "START-END PERMS OFFSET DEVICE INODE PATH", and returns PERMS. */
static const char *parse_maps_line(char *line, struct mapping *mapping)
{
    char *next;

    line[strcspn(line, "\n")] = '\0';
    mapping->start = strtoull(line, &next, 16);
    if (strlen(next) < 8)
        return NULL;
    mapping->end = strtoull(next + 1, &next, 16);

    const char *permissions = next + 1;

    mapping->offset = strtoull(next + 5, &next, 16);
    for (int field = 0; field < 2; field++) {
        next += strspn(next, " ");
        next += strcspn(next, " ");
    }
    mapping->path = next + strspn(next, " ");
    return permissions;
}

static bool add_maps(pid_t pid, json_object *process)
{
    int fd = open_proc(pid, "maps");
    AUTO_FCLOSE FILE *file = fd < 0 ? NULL : must(fdopen(fd, "r"));
    AUTO_CLOSE int pagemap = open_proc(pid, "pagemap");
    AUTO_FREE char *line = NULL;
    json_object *maps = json_object_new_array(), *anchors = json_object_new_array();
    struct mapping mapping = {.pid = pid}, data[VT_AGENT_MAX_ANCHORS];
    size_t capacity = 0, bytes = 0, n_data = 0;

    json_object_object_add(process, "anchors", anchors);
    json_object_object_add(process, "maps", maps);
    while (file && getline(&line, &capacity, file) > 0) {
        const char *permissions = parse_maps_line(line, &mapping);

        if (!permissions)
            continue;
        /* The stack comes first: after a fork, it is the first to be private again. */
        if (!strcmp(mapping.path, "[stack]"))
            add_anchors(pagemap, mapping.start, mapping.end, anchors);
        else if (!strncmp(permissions, "rw-p", 4) && n_data < VT_AGENT_MAX_ANCHORS)
            data[n_data++] = mapping;
        if (permissions[2] != 'x')
            continue;
        bytes += 400 + 5 * strlen(mapping.path);
        if (bytes < MAX_MAPS_BYTES && config.user_names)
            json_object_array_add(maps, describe_map(&mapping));
    }
    for (size_t i = 0; i < n_data; i++)
        add_anchors(pagemap, data[i].start, data[i].end, anchors);
    if (bytes >= MAX_MAPS_BYTES)
        json_object_object_add(process, "maps_truncated", json_object_new_boolean(true));
    return bytes > 0;
}

/* /proc/PID/stat has the name in brackets, and the start time as its 22nd field. */
static bool add_identity(pid_t pid, json_object *process)
{
    char path[64], stat[1024];
    struct timespec now;

    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    read_small_file(path, stat, sizeof stat);

    char *name = strchr(stat, '('), *field = strrchr(stat, ')');

    if (!name || !field)
        return false;
    *field = '\0';
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');

    int64_t ticks = field ? strtoll(field, NULL, 10) : 0;

    clock_gettime(CLOCK_BOOTTIME, &now);
    json_object_object_add(process, "pid", json_object_new_int(pid));
    json_object_object_add(process, "start_ticks", json_object_new_int64(ticks));
    json_object_object_add(process, "age_ns",
                           json_object_new_int64(now.tv_sec * 1000000000 + now.tv_nsec -
                                                 ticks * (1000000000 / sysconf(_SC_CLK_TCK))));
    json_object_object_add(process, "name", config.user_names ? new_name(name + 1) : NULL);
    return true;
}

json_object *process_describe(pid_t pid)
{
    json_object *process = json_object_new_object();

    if (add_maps(pid, process) && add_identity(pid, process))
        return process;
    json_object_put(process);
    return NULL;
}

bool process_can_anchor(void)
{
    AUTO_CLOSE int pagemap = open_proc(getpid(), "pagemap");
    uint64_t entry = 0;

    return pread(pagemap, &entry, 8, (uintptr_t)&entry / VT_AGENT_PAGE_BYTES * 8) == 8 &&
           (entry & PAGEMAP_FRAME);
}
