#pragma once

/* Has a capture made, in one of two ways. */

#include "host/cli/cli.h"
#include "host/recording/plan.h"

struct vt_recorded {
    bool has_begun; /* the window opened, or the user broke off */
    char *path;
    json_object *description;
    char *warning; /* the last that was shown while the window was open */
};

void vt_recorded_clear(struct vt_recorded *recorded);

#define VT_AUTO_RECORDED __attribute__((cleanup(vt_recorded_clear))) struct vt_recorded

/* Of the VM that the first argument names: by the daemon if it runs. `name` is the session's, or
 * NULL. */
bool vt_record(struct vt_cli *cli, struct vt_request *request, const char *name, const char *output,
               struct vt_recorded *recorded, GError **error);

/* In this process, under the configuration's policy. */
bool vt_record_here(struct vt_cli *cli, const struct vt_request *request, const char *output,
                    struct vt_recorded *recorded, GError **error);

bool vt_record_by_daemon(const struct vt_cli *cli, const struct vt_request *request,
                         const char *name, const char *output, struct vt_recorded *recorded,
                         GError **error);

/* What they share. */

/* Returns a signalfd. From here on, SIGINT and its like end the window and not the program. */
int vt_record_take_over_signals(void);

/* `output`, or if that is NULL a new name. */
char *vt_record_path(const char *output, const char *vm_name);

void vt_recorded_set(struct vt_recorded *recorded, const char *path, json_object *description);

void vt_record_say_warning(struct vt_recorded *recorded, const char *warning);
void vt_record_say_queued(void);
void vt_record_say_opened(const char *vm_name, uint64_t window_ns);
void vt_record_say_closed(const char *ended, const char *mode, uint64_t raw_bytes);
