#pragma once

/* Comes before each source of the agent, so that it reaches nothing of this machine: every path
 * leads to one file, no folder opens, and there are neither perf events nor BPF. */

#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

extern const char *tenant_file;

/* The file's inode is 1. */
int tenant_stat(struct stat *status);
long tenant_refuse(long number, ...);

#define open(path, flags) open(((void)(path), tenant_file), (flags) & ~O_NOFOLLOW)
#define fopen(path, mode) fopen(((void)(path), tenant_file), mode)
#define stat(path, status) ((void)(path), tenant_stat(status))
#define lstat(path, status) stat(path, status)
#define opendir(path) NULL
#define syscall tenant_refuse
#define vwarnx(format, arguments) (void)(format)
