#pragma once

/* What the tenant lets the agent disclose. */

#include <stdbool.h>

#define CONFIG_PATH "/etc/virt-trace/agent.conf"

extern struct config {
    bool user_names; /* of processes, threads, their files and their functions */
    bool user_files; /* the code in those files */
} config;

/* `path` is NULL for the usual file, which need not exist. A file that cannot be read or understood
 * may have been meant to withhold something, so this then complains and returns false. */
bool config_read(const char *path);
