#pragma once

/* How long to wait for a PT event's wake-up before publishing its trace by hand. Pure. */

#include <stdint.h>

#define VT_PT_TIMER_MIN_NS UINT64_C(500000)
#define VT_PT_TIMER_MAX_NS UINT64_C(20000000)

/* The next wait, given the last one and how much it drained. It aims at an eighth of the buffer,
 * shortens at once and lengthens slowly. The longest wait also bounds how long a process can run
 * before its code is read. Start with VT_PT_TIMER_MIN_NS. */
static inline uint64_t vt_pt_timer_next_ns(uint64_t waited_ns, uint64_t drained_bytes,
                                           uint64_t aux_bytes)
{
    uint64_t next_ns = waited_ns + waited_ns / 8;

    if (drained_bytes > aux_bytes / 8)
        next_ns = waited_ns * (aux_bytes / 8) / drained_bytes;
    if (next_ns < VT_PT_TIMER_MIN_NS)
        return VT_PT_TIMER_MIN_NS;
    return next_ns < VT_PT_TIMER_MAX_NS ? next_ns : VT_PT_TIMER_MAX_NS;
}
