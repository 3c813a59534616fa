#pragma once

/* Which thread had a vCPU at one moment, by the agent's log. */

#include "host/worker/guest/log.h"

struct vt_sample_turn {
    bool is_in_log;
    struct vt_actor *actor; /* NULL if it is unknown, or a switch was near */

    /* One of these was running. They differ only near a switch, and may be NULL. */
    const struct vt_program *programs[2];
};

/* `log` may be NULL. */
struct vt_sample_turn vt_sample_turn_at(const struct vt_log *log, unsigned vcpu, uint64_t tsc);
