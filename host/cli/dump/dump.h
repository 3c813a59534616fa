#pragma once

/* The things that `dump` prints. With --json, each line is one object. */

#include "host/cli/read/reading.h"

struct vt_dump {
    struct vt_capture *capture;
    const struct vt_selection *selection;
    const struct vt_decoding *decoding;
    bool json;
    unsigned vcpu;
    struct vt_debug_files *lines; /* NULL unless they are wanted */
};

bool vt_dump_packets(const struct vt_dump *dump, GError **error);
bool vt_dump_instructions(const struct vt_dump *dump, GError **error);

/* Of all the selected vCPUs at once, since a thread moves between them. */
bool vt_dump_calls(const struct vt_dump *dump, GError **error);

/* Nanoseconds from the start of the window. Tracing starts a moment before it, at negative times.
 */
int64_t vt_dump_time_ns(const struct vt_dump *dump, uint64_t tsc);

/* A JSON object with the vCPU and the time. */
json_object *vt_dump_item(const struct vt_dump *dump, uint64_t tsc);
