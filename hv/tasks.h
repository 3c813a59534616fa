#pragma once

/* What /proc and /sys say of the host's tasks and CPUs at this moment. */

#include <glib.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* Fields of a task's stat, counted from 1 as in proc(5). */
#define VT_STAT_NAME 2
#define VT_STAT_STATE 3
#define VT_STAT_PARENT 4
#define VT_STAT_MAJOR_FAULTS 12
#define VT_STAT_START_TIME 22
#define VT_STAT_PROCESSOR 39

/* These two take a folder in /proc. The fields are by those numbers; NULL if the task has gone. */
GStrv vt_task_read_stat(const char *folder);
bool vt_process_is_vm(const char *folder);

/* How many vCPUs the process has made so far. KVM keeps one that is unplugged. */
unsigned vt_process_count_vcpus(pid_t pid);

/* `pids`, of pid_t, may be NULL. */
bool vt_pid_is_among(const GArray *pids, pid_t pid);

/* The texts are as the process has them, and each may be NULL. */
struct vt_host_process {
    pid_t pid, parent;
    bool is_vm;
    char *name, *uuid;
};

/* A kernel thread that works for a VM is taken for that VM. */
void vt_host_process_read(const char *root, pid_t pid, struct vt_host_process *process);

/* The same in two steps. Only the second, which takes much longer, finds out if it is a VM. */
void vt_host_process_glimpse(const char *root, pid_t pid, struct vt_host_process *process);
void vt_host_process_identify(const char *root, struct vt_host_process *process);
void vt_host_process_clear(struct vt_host_process *process);

enum vt_task_state {
    VT_TASK_RUNNABLE,
    VT_TASK_ASLEEP,
    VT_TASK_LOCKED, /* asleep on a futex, as are a paused VM's vCPUs */
    VT_TASK_STUCK,  /* in a sleep that no signal ends: mostly for a disk */
};

struct vt_task_status {
    enum vt_task_state state;
    int cpu;
    uint64_t major_faults;
};

/* With a `tid` of 0, the faults are the whole process's. False if it has gone. */
bool vt_task_read(const char *root, pid_t pid, pid_t tid, struct vt_task_status *status);

/* Whether a thread of the process is stuck, other than these (pid_t). */
bool vt_task_any_stuck(const char *root, pid_t pid, const GArray *except_tids);

/* The bytes of a process's memory that are in swap. */
uint64_t vt_task_swapped_bytes(const char *root, pid_t pid);
