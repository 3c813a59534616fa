#include "guest-agent/log/tasks.h"

#include "guest-agent/util.h"

/* PID_MAX_LIMIT. The table takes memory only where it is touched. */
#define PID_BITS 22

static struct state {
    uint32_t parent : PID_BITS, ran : 1, told : 1;
} * states;
static pid_t *ran;
static size_t n_ran;

/* Any id that is no process's gives the state of 0. */
static struct state *state_of(pid_t pid)
{
    if (!states)
        states = must(calloc(1u << PID_BITS, sizeof *states));
    return &states[(uint32_t)pid >> PID_BITS ? 0 : pid];
}

void tasks_note_run(pid_t pid)
{
    if (pid <= 0 || state_of(pid)->ran)
        return;
    state_of(pid)->ran = true;
    ran = grow(ran, n_ran, sizeof *ran);
    ran[n_ran++] = pid;
}

/* A child has its parent's maps, and the log has the rest. */
void tasks_note_fork(pid_t pid, pid_t parent)
{
    state_of(pid)->parent = parent;
    tasks_note_told(pid);
}

void tasks_note_told(pid_t pid)
{
    state_of(pid)->told = true;
}

pid_t tasks_parent(pid_t pid)
{
    return state_of(pid)->parent;
}

pid_t *tasks_that_ran(bool untold, size_t *count)
{
    pid_t *pids = must(calloc(n_ran + 1, sizeof *pids));

    *count = 0;
    for (size_t i = 0; i < n_ran; i++)
        if (!untold || !state_of(ran[i])->told)
            pids[(*count)++] = ran[i];
    return pids;
}

void tasks_forget(void)
{
    free(states);
    free(ran);
    states = NULL;
    ran = NULL;
    n_ran = 0;
}
