#pragma once

/* What the commands that read a capture share: its options, and opening it. */

#include "decoder/analysis/selection.h"
#include "decoder/capture/reader.h"
#include "host/cli/cli.h"
#include "host/cli/read/progress.h"

struct vt_reading {
    struct vt_capture *capture;
    struct vt_selection selection;
    struct vt_decoding decoding;

    char *vcpu_list, *process, *since, *until, *engine_name;
    struct vt_progress progress;
};

/* Parses the command's own options and the selection's. */
bool vt_reading_parse(struct vt_reading *reading, struct vt_cli *cli, const GOptionEntry *entries,
                      GError **error);

/* Opens the capture that the first argument names. */
bool vt_reading_open(struct vt_reading *reading, const struct vt_cli *cli, GError **error);

void vt_reading_clear(struct vt_reading *reading);

#define VT_AUTO_READING __attribute__((cleanup(vt_reading_clear))) struct vt_reading
