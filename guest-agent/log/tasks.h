#pragma once

/* Which processes have run since the log began, and who made them. */

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

void tasks_note_run(pid_t pid);
void tasks_note_fork(pid_t pid, pid_t parent);

/* The host has been told its maps. */
void tasks_note_told(pid_t pid);

/* 0 if it is older than the log. */
pid_t tasks_parent(pid_t pid);

/* With `untold`, only those whose maps the host cannot know yet. The caller frees the array. */
pid_t *tasks_that_ran(bool untold, size_t *count);

void tasks_forget(void);
