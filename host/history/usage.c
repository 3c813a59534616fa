#include "host/history/usage.h"

#include "hv/files.h"
#include "hv/tasks.h"

#include <unistd.h>

/* As in hv/tasks.h. The first includes the time in a guest. */
#define STAT_USER_TIME 14
#define STAT_SYSTEM_TIME 15

/* Columns of a CPU's line in /proc/stat. Those of guests, which follow, are counted twice. */
#define COLUMN_IDLE 3
#define COLUMN_IOWAIT 4
#define N_COLUMNS 8

struct process {
    uint64_t began, ticks;
    double used_ns;
};

struct vt_usage {
    const char *root;
    double tick_ns;
    GHashTable *processes; /* by pid */
    GArray *ticks, *busy_ns;
};

struct vt_usage *vt_usage_new(const char *root)
{
    struct vt_usage *usage = g_new(struct vt_usage, 1);

    *usage = (struct vt_usage){root, 1e9 / sysconf(_SC_CLK_TCK), g_hash_table_new(NULL, NULL),
                               g_array_new(false, true, sizeof(uint64_t)),
                               g_array_new(false, true, sizeof(double))};
    return usage;
}

void vt_usage_free(struct vt_usage *usage)
{
    g_hash_table_unref(usage->processes);
    g_array_unref(usage->ticks);
    g_array_unref(usage->busy_ns);
    g_free(usage);
}

static double since(const struct vt_usage *usage, uint64_t before, uint64_t now)
{
    return now > before ? usage->tick_ns * (now - before) : 0;
}

static void read_processes(struct vt_usage *usage)
{
    g_autoptr(GHashTable) old = usage->processes;
    g_auto(GStrv) folders = vt_glob("%s/proc/[0-9]*", usage->root);

    usage->processes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    for (char **folder = folders; *folder; folder++) {
        g_auto(GStrv) stat = vt_task_read_stat(*folder);

        if (!stat)
            continue;

        void *key = GINT_TO_POINTER(g_ascii_strtoll(strrchr(*folder, '/') + 1, NULL, 10));
        const struct process *before = g_hash_table_lookup(old, key);
        struct process *now = g_new(struct process, 1);

        now->began = g_ascii_strtoull(stat[VT_STAT_START_TIME], NULL, 10);
        now->ticks = g_ascii_strtoull(stat[STAT_USER_TIME], NULL, 10) +
                     g_ascii_strtoull(stat[STAT_SYSTEM_TIME], NULL, 10);
        now->used_ns =
            since(usage, before && before->began == now->began ? before->ticks : 0, now->ticks);
        g_hash_table_insert(usage->processes, key, now);
    }
}

static void read_cpus(struct vt_usage *usage)
{
    g_autofree char *text = vt_read_text("%s/proc/stat", usage->root);

    g_array_set_size(usage->busy_ns, 0);
    for (char *rest = text; rest && (rest = strstr(rest, "\ncpu"));) {
        uint64_t cpu = g_ascii_strtoull(rest + strlen("\ncpu"), &rest, 10), ticks = 0;

        for (int i = 0; i < N_COLUMNS; i++) {
            uint64_t column = g_ascii_strtoull(rest, &rest, 10);

            ticks += i == COLUMN_IDLE || i == COLUMN_IOWAIT ? 0 : column;
        }
        if (cpu >= CPU_SETSIZE)
            return;
        g_array_set_size(usage->ticks, MAX(usage->ticks->len, cpu + 1));
        g_array_set_size(usage->busy_ns, MAX(usage->busy_ns->len, cpu + 1));
        g_array_index(usage->busy_ns, double, cpu) =
            since(usage, g_array_index(usage->ticks, uint64_t, cpu), ticks);
        g_array_index(usage->ticks, uint64_t, cpu) = ticks;
    }
}

void vt_usage_read(struct vt_usage *usage)
{
    read_processes(usage);
    read_cpus(usage);
}

double vt_usage_of(const struct vt_usage *usage, pid_t pid)
{
    const struct process *process = g_hash_table_lookup(usage->processes, GINT_TO_POINTER(pid));

    return process ? process->used_ns : 0;
}

GArray *vt_usage_list(const struct vt_usage *usage, double min_ns)
{
    GArray *pids = g_array_new(false, false, sizeof(pid_t));
    GHashTableIter iter;
    void *key, *process;

    for (g_hash_table_iter_init(&iter, usage->processes);
         g_hash_table_iter_next(&iter, &key, &process);) {
        pid_t pid = GPOINTER_TO_INT(key);

        if (((struct process *)process)->used_ns > min_ns)
            g_array_append_val(pids, pid);
    }
    return pids;
}

const GArray *vt_usage_busy_ns(const struct vt_usage *usage)
{
    return usage->busy_ns;
}
