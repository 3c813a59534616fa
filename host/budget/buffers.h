#pragma once

/* Private to the planner: how much memory rounds take, and who gets the rest. */

#include "host/budget/planner.h"

double vt_buffers_rate(const struct vt_tenant *tenant, unsigned chosen);

/* Chooses the vCPUs of a new round, as many as can be traced within `limit_bytes`: perhaps none. */
void vt_buffers_choose(struct vt_tenant *tenant, uint64_t limit_bytes);

/* What a round takes if windows of that length have all the room they should; with 0, the least. */
uint64_t vt_buffers_wanted_bytes(const struct vt_tenant *tenant, double window_ns);

/* The most that a round takes until the next slot, with what its plan adds. */
uint64_t vt_buffers_planned_bytes(const struct vt_tenant *tenant);

/* Sizes the buffers of the tenants that have a window, with `spare_bytes` beyond what they hold. */
void vt_buffers_share(struct vt_tenant *const *tenants, size_t n_tenants, uint64_t spare_bytes);
