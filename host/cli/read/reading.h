#pragma once

/* What the commands that read a capture share: its options, and opening it. */

#include "decoder/analysis/selection.h"
#include "decoder/capture/reader.h"
#include "decoder/image/debug-files.h"
#include "host/cli/cli.h"
#include "host/cli/read/progress.h"

struct vt_reading {
    struct vt_capture *capture;
    struct vt_selection selection;
    struct vt_decoding decoding;
    struct vt_debug_files *debug_files;

    char *vcpu_list, *process, *since, *until, *engine_name;
    char **debug_folders;
    struct vt_progress progress, events_progress;
};

/* Parses the command's own options and the selection's. */
bool vt_reading_parse(struct vt_reading *reading, struct vt_cli *cli, const GOptionEntry *entries,
                      GError **error);

/* Sets the process up for decoding, as opening a capture does. Any recording must be over. */
void vt_reading_prepare_memory(const struct vt_reading *reading);

/* Opens the capture that the first argument names. */
bool vt_reading_open(struct vt_reading *reading, const struct vt_cli *cli, GError **error);

/* Opens this one, in place of any that is open. */
bool vt_reading_open_another(struct vt_reading *reading, const struct vt_cli *cli, const char *path,
                             GError **error);

/* Sets `debug_files`, as opening a capture does. */
bool vt_reading_find_debug_files(struct vt_reading *reading, GError **error);

/* Fails, with the cause, if the capture has no flow. `what` needs one, such as "--under". */
bool vt_reading_need_flow(const struct vt_reading *reading, const char *what, GError **error);

/* The same, but samples will do. */
bool vt_reading_need_profile(const struct vt_reading *reading, const char *what, GError **error);

/* These fail only for a sampled capture, which has neither every call nor the VM's exits. */
bool vt_reading_refuse_samples(const struct vt_reading *reading, const char *what, GError **error);
bool vt_reading_need_exits(const struct vt_reading *reading, const char *what, GError **error);

/* Shows a warning on stderr; but not that of damage, which is shown as the capture is closed. */
void vt_reading_warn(const struct vt_reading *reading, const char *text);

/* Whether an argument is no file and no @ID. */
bool vt_reading_names_vm(const char *argument);

struct vt_capture *vt_reading_open_stored(const char *id, GError **error);

/* Adds "file" and "line". */
void vt_json_line(json_object *item, const struct vt_line *line);

void vt_reading_clear(struct vt_reading *reading);

#define VT_AUTO_READING __attribute__((cleanup(vt_reading_clear))) struct vt_reading
