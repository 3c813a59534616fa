#pragma once

/* Private to the planner: the rounds of the VMs for which it has chosen samples. Any number of them
 * can run at once, so what matters is that each is cheap. */

#include "host/budget/planner.h"

struct vt_sampling_slot {
    const struct vt_limits *limits;
    const struct vt_host_facts *facts;
    struct vt_host_spending *spending;
    struct vt_tenant *const *tenants;
    size_t n_tenants;
    int64_t length_ns;
    uint64_t limit_bytes; /* for all of them together */
    uint64_t room_bytes;  /* what rounds with PT leave for now */
};

/* What the buffers of its round take; if it has none, what those of its next would. */
uint64_t vt_sampling_memory_bytes(const struct vt_tenant *tenant);

/* Begins and ends the rounds. It pays no debts. */
void vt_sampling_plan(const struct vt_sampling_slot *slot);

void vt_sampling_settle(struct vt_spending *spending, struct vt_host_spending *host,
                        const struct vt_outcome *outcome);
