#pragma once

/* The raw PT stream of a CPU that runs one vCPU under VMX (SDM vol. 3, "Tracing and VMX
 * Operation"): the guest's flow at a set rate, with the host's between each exit and entry. */

#include "tests/replay/schedule.h"

struct stream {
    const struct vcpu *vcpu; /* NULL for an idle CPU */
    uint64_t mtc_ticks;      /* 0 without MTCs */
    uint64_t later_tsc;

    /* Bytes go to `buffer` at `head`, modulo its size, and none beyond `limit`. */
    uint8_t *buffer;
    uint64_t size_bytes, head, limit;

    uint64_t tsc, next_mtc_tsc, psb_head;
    double flow_tsc; /* from `base_tsc`: when the next piece of flow is due */
    uint64_t base_tsc, piece;
    struct step step;
    bool has_started;
};

/* Tracing is turned on, and off. As on silicon, only the first start forces a PSB. */
void stream_start(struct stream *stream, uint64_t tsc);
void stream_stop(struct stream *stream);

/* Writes up to that time. It returns early at the limit, and with true after a switch out. */
bool stream_run(struct stream *stream, uint64_t until_tsc);

/* About how long so many bytes will take. */
uint64_t stream_ticks_for(const struct stream *stream, uint64_t size_bytes);
