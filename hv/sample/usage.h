#pragma once

#include <stdint.h>

/* What a tick is taken to cost where nothing has measured that. */
#define VT_GUESSED_TICK_NS 10000

/* What the timers' ticks have cost a VM so far. */
struct vt_tick_usage {
    uint64_t n_ticks;
    int64_t all_ns;
    int64_t worst_ns; /* on the vCPU that has lost most */
};
