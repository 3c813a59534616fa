#pragma once

/* Where a PT event's stream goes: bytes and breaks, in stream order. */

#include <stddef.h>
#include <stdint.h>

#define VT_PERF_PAGE_BYTES 4096u

/* Trace is missing between the bytes before a break and those after. Either side may be cut inside
 * a packet, and no PSB is forced. */
enum vt_pt_break {
    VT_PT_BREAK_FULL,        /* the buffer filled, or may have */
    VT_PT_BREAK_PARTIAL,     /* the CPU cannot trace while VMX is on */
    VT_PT_BREAK_OVERWRITTEN, /* a ring wrapped */
    VT_PT_BREAK_PAUSED,      /* by vt_pt_event_pause() */
};

struct vt_pt_sink {
    /* `data` is the perf buffer itself, valid during the call. A call may end inside a packet,
     * which the next one continues. */
    void (*bytes)(void *context, const uint8_t *data, size_t size_bytes);
    void (*broke)(void *context, enum vt_pt_break cause);
    void *context;
};
