#pragma once

/* Where a PT event's stream goes: bytes and breaks, in stream order. */

#include <stddef.h>
#include <stdint.h>

enum vt_pt_break_cause {
    VT_PT_BREAK_FULL,         /* the buffer filled; the bytes before may end inside a packet */
    VT_PT_BREAK_PARTIAL,      /* the CPU cannot trace while VMX is on */
    VT_PT_BREAK_LOST_RECORDS, /* AUX records were lost, and with them where the stream is whole */
    VT_PT_BREAK_FLUSH,        /* vt_pt_event_flush(); the bytes before end on a packet's end */
    VT_PT_BREAK_OVERWRITTEN,  /* a ring wrapped; the bytes after may begin inside a packet */
};

/* Trace is missing between the bytes before and the bytes after. No PSB is forced after it. */
struct vt_pt_break {
    enum vt_pt_break_cause cause;
    uint64_t offset; /* how many bytes the sink was given before it */

    /* Nothing is missing before this time; 0 if unknown. For FULL it can be far too early (the
     * start of the last stretch), and the last time in the stream is the better bound. */
    uint64_t on_until_tsc;

    /* Tracing was certainly on again by this time; 0 if it was not restarted. */
    uint64_t on_again_tsc;
};

struct vt_pt_sink {
    /* `data` is the perf buffer itself, valid during the call. A call may end inside a packet,
     * which the next one continues. */
    void (*bytes)(void *context, const uint8_t *data, size_t size_bytes);
    void (*gap)(void *context, const struct vt_pt_break *gap);
    void *context;
};
