#pragma once

/* When to force trace out of an event whose wake-ups do not come. Pure: the time is passed in.
 *
 *     step = vt_pt_timer_step(&timer, now, bytes drained since the last step, switched_out);
 *     if (step.flush)
 *         publish or flush, drain, and call vt_pt_timer_flushed() with the bytes;
 *     sleep until a wake-up or timer.next_look_ns;
 */

#include <stdbool.h>
#include <stdint.h>

#define VT_PT_TIMER_MIN_NS UINT64_C(1000000)
#define VT_PT_TIMER_MAX_NS UINT64_C(250000000)

struct vt_pt_timer {
    uint64_t next_look_ns; /* the caller reads this; the rest is private */
    uint64_t quarter_bytes;
    uint64_t patience_ns;
    uint64_t quiet_since_ns;
};

struct vt_pt_timer_step {
    bool flush;
    uint64_t next_look_ns;
};

/* `now_ns` is when the event was enabled, on any steady clock. */
void vt_pt_timer_init(struct vt_pt_timer *timer, uint64_t now_ns, uint64_t aux_bytes);

/* Call after each drain. Asks for a flush only when nothing has been published for about as long as
 * a quarter of the buffer takes to fill, and never while the thread is known to be switched out
 * (always pass false for a per-CPU event). */
struct vt_pt_timer_step vt_pt_timer_step(struct vt_pt_timer *timer, uint64_t now_ns,
                                         uint64_t drained_bytes, bool switched_out);

/* Call after the flush that a step asked for, with the time at which it began. */
void vt_pt_timer_flushed(struct vt_pt_timer *timer, uint64_t now_ns, uint64_t drained_bytes);
