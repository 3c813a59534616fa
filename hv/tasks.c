#include "hv/tasks.h"

#include "hv/files.h"

#include <stdlib.h>

#define KTHREADD_PID 2

static char *folder_of(const char *root, pid_t pid, pid_t tid)
{
    return tid ? g_strdup_printf("%s/proc/%d/task/%d", root, pid, tid)
               : g_strdup_printf("%s/proc/%d", root, pid);
}

GStrv vt_task_read_stat(const char *folder)
{
    g_autofree char *text = vt_read_text("%s/stat", folder);
    const char *name = text ? strchr(text, '(') : NULL,
               *name_end = name ? strrchr(name, ')') : NULL;
    g_autofree char *numbered = g_strconcat("- - -", name_end ? name_end + 1 : "", NULL);
    g_auto(GStrv) fields = g_strsplit(numbered, " ", -1);

    if (!name_end || g_strv_length(fields) <= VT_STAT_PROCESSOR)
        return NULL;
    g_free(fields[VT_STAT_NAME]);
    fields[VT_STAT_NAME] = g_strndup(name + 1, name_end - name - 1);
    return g_steal_pointer(&fields);
}

bool vt_process_is_vm(const char *folder)
{
    g_autofree char *maps = vt_read_text("%s/maps", folder);

    return maps && strstr(maps, "anon_inode:kvm-vcpu");
}

bool vt_pid_is_among(const GArray *pids, pid_t pid)
{
    for (unsigned i = 0; pids && i < pids->len; i++)
        if (g_array_index(pids, pid_t, i) == pid)
            return true;
    return false;
}

/* "web", or "guest=web,debug-threads=on". A comma in the name is doubled. */
static char *name_in_option(const char *option)
{
    GString *name = g_string_new(NULL);

    option += g_str_has_prefix(option, "guest=") ? strlen("guest=") : 0;
    for (; *option && (*option != ',' || *++option == ','); option++)
        g_string_append_c(name, *option);
    return g_string_free(name, false);
}

static void read_options(const char *folder, struct vt_host_process *process)
{
    g_autofree char *path = g_build_filename(folder, "cmdline", NULL), *words = NULL;
    gsize size = 0;

    g_file_get_contents(path, &words, &size, NULL);
    for (size_t at = 0, next; at < size && (next = at + strlen(words + at) + 1) < size; at = next) {
        if (g_str_equal(words + at, "-name") && !process->name)
            process->name = name_in_option(words + next);
        if (g_str_equal(words + at, "-uuid") && !process->uuid)
            process->uuid = g_strdup(words + next);
    }
}

void vt_host_process_glimpse(const char *root, pid_t pid, struct vt_host_process *process)
{
    /* Kernel threads that work for one VM, and whose names end in its pid. That is cut off, since
     * it would tell which VM they serve. From Linux 6.4 on, vhost's are threads of QEMU. */
    static const char *const helpers[] = {"vhost-", "kvm-pit/", "kvm-nx-lpage-recovery-"};
    g_autofree char *folder = folder_of(root, pid, 0);
    g_auto(GStrv) stat = vt_task_read_stat(folder);

    *process = (struct vt_host_process){.pid = pid,
                                        .parent = stat ? strtol(stat[VT_STAT_PARENT], NULL, 10) : 0,
                                        .name = stat ? g_strdup(stat[VT_STAT_NAME]) : NULL};
    for (size_t i = 0; process->parent == KTHREADD_PID && i < G_N_ELEMENTS(helpers); i++) {
        if (g_str_has_prefix(process->name, helpers[i])) {
            process->pid = strtol(process->name + strlen(helpers[i]), NULL, 10);
            process->name[strlen(helpers[i]) - 1] = '\0';
        }
    }
}

void vt_host_process_identify(const char *root, struct vt_host_process *process)
{
    g_autofree char *folder = folder_of(root, process->pid, 0);
    g_autofree char *comm = g_steal_pointer(&process->name);

    /* With libvirt's set_process_name, a QEMU is called qemu:NAME, even once its vCPUs have gone.
     */
    process->is_vm = vt_process_is_vm(folder) || (comm && g_str_has_prefix(comm, "qemu:"));
    if (process->is_vm)
        read_options(folder, process);
    if (!process->name)
        process->name = g_steal_pointer(&comm);
}

void vt_host_process_read(const char *root, pid_t pid, struct vt_host_process *process)
{
    vt_host_process_glimpse(root, pid, process);
    vt_host_process_identify(root, process);
}

void vt_host_process_clear(struct vt_host_process *process)
{
    g_free(process->name);
    g_free(process->uuid);
}

bool vt_task_read(const char *root, pid_t pid, pid_t tid, struct vt_task_status *status)
{
    g_autofree char *folder = folder_of(root, pid, tid),
                    *channel = vt_read_text("%s/wchan", folder);
    g_auto(GStrv) stat = vt_task_read_stat(folder);

    *status = (struct vt_task_status){.state = VT_TASK_ASLEEP};
    if (!stat)
        return false;
    if (*stat[VT_STAT_STATE] == 'R')
        status->state = VT_TASK_RUNNABLE;
    else if (*stat[VT_STAT_STATE] == 'D')
        status->state = VT_TASK_STUCK;
    else if (*stat[VT_STAT_STATE] != 'S' || (channel && strstr(channel, "futex")))
        status->state = VT_TASK_LOCKED;
    status->cpu = strtol(stat[VT_STAT_PROCESSOR], NULL, 10);
    status->major_faults = g_ascii_strtoull(stat[VT_STAT_MAJOR_FAULTS], NULL, 10);
    return true;
}

bool vt_task_any_stuck(const char *root, pid_t pid, const GArray *except_tids)
{
    g_auto(GStrv) tasks = vt_glob("%s/proc/%d/task/*", root, pid);

    for (char **task = tasks; *task; task++) {
        pid_t tid = vt_last_number(*task);
        g_auto(GStrv) stat = vt_pid_is_among(except_tids, tid) ? NULL : vt_task_read_stat(*task);

        if (stat && *stat[VT_STAT_STATE] == 'D')
            return true;
    }
    return false;
}

uint64_t vt_task_swapped_bytes(const char *root, pid_t pid)
{
    g_autofree char *status = vt_read_text("%s/proc/%d/status", root, pid);
    g_autofree char *kib = status ? vt_text_field(status, "VmSwap") : NULL;

    return kib ? g_ascii_strtoull(kib, NULL, 10) << 10 : 0;
}

unsigned vt_process_count_vcpus(pid_t pid)
{
    g_auto(GStrv) paths = vt_glob("/proc/%d/fd/*", pid);
    unsigned count = 0;

    for (char **path = paths; *path; path++) {
        g_autofree char *target = g_file_read_link(*path, NULL);

        count += g_str_has_prefix(target ?: "", "anon_inode:kvm-vcpu:");
    }
    return count;
}
