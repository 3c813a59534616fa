#include "guest-agent/perf-map.h"

#include "guest-agent/protocol.h"
#include "guest-agent/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define KEY_PREFIX "j-"
#define MAX_FILE_BYTES (64u << 20)

/* A file's times come from a coarse clock. */
#define SLACK_NS 1000000000

/* The pid by which the process knows itself: the last on the line NSpid. */
static pid_t own_pid(pid_t pid)
{
    char path[64], status[4096];

    snprintf(path, sizeof path, "/proc/%d/status", pid);
    read_small_file(path, status, sizeof status);

    char *line = strstr(status, "\nNSpid:\t");

    if (!line)
        return pid;
    *strchrnul(line + 1, '\n') = '\0';
    return strtol(strrchr(line, '\t'), NULL, 10);
}

/* Any user can put a link or a pipe there. */
static int open_map(pid_t pid, pid_t inner_pid, struct stat *status)
{
    char path[96];

    snprintf(path, sizeof path, "/proc/%d/root/tmp/perf-%d.map", pid, inner_pid);
    if (lstat(path, status) < 0)
        snprintf(path, sizeof path, "/tmp/perf-%d.map", pid);
    if (lstat(path, status) < 0 || !S_ISREG(status->st_mode))
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
}

json_object *perf_map_key(pid_t pid, int64_t age_ns)
{
    char text[VT_AGENT_MAX_MODULE_KEY_BYTES];
    struct stat file, process;
    pid_t inner_pid = own_pid(pid);
    AUTO_CLOSE int fd = open_map(pid, inner_pid, &file);

    /* It may be another user's, or that of an earlier process with this pid. */
    snprintf(text, sizeof text, "/proc/%d", pid);
    if (fd < 0 || stat(text, &process) < 0 || (file.st_uid && file.st_uid != process.st_uid) ||
        ns_of(file.st_mtim) + SLACK_NS < clock_ns(CLOCK_REALTIME) - age_ns)
        return NULL;
    snprintf(text, sizeof text, KEY_PREFIX "%x-%x-%jx-%jx", pid, inner_pid, (uintmax_t)file.st_ino,
             (uintmax_t)file.st_size);
    return json_object_new_string(text);
}

bool perf_map_is_key(const char *key)
{
    return !strncmp(key, KEY_PREFIX, strlen(KEY_PREFIX));
}

static int compare_addresses(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;

    return a->address < b->address ? -1 : a->address > b->address;
}

/* A JIT reuses its memory, so of two functions that overlap, the later line counts. */
static void drop_overwritten(struct symtab *table)
{
    struct symbol *symbols = table->symbols;
    size_t kept = 0;

    if (table->count)
        qsort(symbols, table->count, sizeof *symbols, compare_addresses);
    for (size_t i = 0; i < table->count; i++) {
        struct symbol *last = kept ? &symbols[kept - 1] : NULL;

        if (!last || symbols[i].address - last->address >= last->size) {
            symbols[kept++] = symbols[i];
        } else if (symbols[i].rank > last->rank) {
            free(last->name);
            *last = symbols[i];
        } else {
            free(symbols[i].name);
        }
    }
    table->count = kept;
}

static void read_lines(FILE *file, uint64_t size_bytes, struct symtab *table)
{
    char line[VT_AGENT_MAX_NAME_BYTES];

    for (bool starts = true;
         fgets(line, sizeof line, file) && (uint64_t)ftell(file) <= size_bytes;) {
        char *next, *end = strchr(line, '\n');
        uint64_t address = strtoull(line, &next, 16), size = strtoull(next, &next, 16);

        line[strcspn(line, "\r\n")] = '\0';
        if (starts && size && *next == ' ')
            symtab_add(table,
                       (struct symbol){address, size, 0, table->count, escape_name(next + 1)});
        starts = end;
    }
}

bool perf_map_read(const char *key, struct symtab *table)
{
    uint64_t fields[4] = {0}; /* the two pids, the inode and the size */
    char *next = strchr(key, '-');
    struct stat status;

    for (size_t i = 0; i < 4 && *next == '-'; i++)
        fields[i] = strtoull(next + 1, &next, 16);

    int fd = open_map(fields[0], fields[1], &status);
    AUTO_FCLOSE FILE *file = fd < 0 ? NULL : must(fdopen(fd, "r"));

    if (!file || status.st_ino != fields[2] || fields[3] > MAX_FILE_BYTES)
        return false;
    read_lines(file, fields[3], table);
    drop_overwritten(table);
    return true;
}
