#pragma once

/* Private to the fast engine: its state. fast.c works out what a packet does, and decode-cache.c
 * remembers that. */

#include "decoder/flow/scan.h"

#include <stdatomic.h>

#define VT_RETURNS_DEPTH 64

/* The CPU's stack of return addresses, which forgets its oldest. */
struct vt_returns {
    uint64_t ips[VT_RETURNS_DEPTH];
    int64_t top;
    int64_t lowest; /* that `top` has been since this was set */
    unsigned count;
};

static inline void vt_returns_push(struct vt_returns *returns, uint64_t ip)
{
    returns->ips[(uint64_t)returns->top++ % VT_RETURNS_DEPTH] = ip;
    returns->count += returns->count < VT_RETURNS_DEPTH;
}

static inline uint64_t vt_returns_peek(const struct vt_returns *returns, unsigned depth)
{
    return returns->ips[(uint64_t)(returns->top - 1 - depth) % VT_RETURNS_DEPTH];
}

static inline uint64_t vt_returns_pop(struct vt_returns *returns)
{
    uint64_t ip = vt_returns_peek(returns, 0);

    returns->top--;
    returns->count--;
    returns->lowest = MIN(returns->lowest, returns->top);
    return ip;
}

enum vt_fast_state {
    VT_LOST, /* the scan has taken over */
    VT_OFF,
    VT_ON,
    VT_OVERFLOWED, /* off, unless a FUP says where tracing went on */
};

struct vt_fast {
    struct vt_flow *flow;
    const uint8_t *at;
    struct vt_pt_clock clock;
    enum vt_fast_state state;
    uint64_t last_ip;

    uint64_t ip;
    struct vt_block *_Atomic *link; /* where the block at `ip` may be remembered, or NULL */
    enum vt_exec_mode mode;

    /* The TNT bits that wait for a deferred TIP, under a stop bit; 1 if none. */
    uint64_t tnt;

    /* What packets have announced for the next TIP. */
    bool in_event;
    bool has_next_mode, has_next_root;
    enum vt_exec_mode next_mode;
    uint64_t next_root;

    bool in_guest; /* by the last PIP */
    bool fup_is_status;
    bool may_be_astray; /* the next FUP is an abort's, on a CPU with erratum BDM64 */
    bool just_synced;   /* tracing is on only by a PSB+'s word, which erratum BDM70 may belie */
    bool in_psb;
    uint64_t psb_ip;
    bool psb_has_ip;

    bool has_cycles;
    bool compresses; /* returns */
    size_t psb_run;  /* in the batch */
    struct vt_returns returns;

    struct vt_scan scan;
};

/* Whether nothing is pending but what a struct decoder_state can hold. */
static inline bool vt_fast_is_settled(const struct vt_fast *e)
{
    return (e->state == VT_ON || e->state == VT_OFF) && !e->has_next_mode && !e->has_next_root &&
           !e->fup_is_status && !e->may_be_astray && !e->just_synced && !e->in_psb &&
           !e->flow->skips_resume;
}

/* Takes the next packet; when lost, all up to where the flow resumes. */
void vt_fast_step(struct vt_fast *e);

/* A faster way through PADs and the packets that a PSB+ usually has, which a guest that often exits
 * is full of. It stops at any other, or once past `last`, after which 32 bytes can be read. Returns
 * whether it has taken any. */
bool vt_fast_take_status(struct vt_fast *e, const uint8_t *last);
