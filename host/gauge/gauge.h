#pragma once

/* The counters behind `top`. They only rise, so one gauge serves any number of viewers, each of
 * which takes differences at its own pace. It may block, and serves one thread at a time.
 *
 * A viewer gets a *reading*:
 *
 *     {vms: [{name, uuid, state, allow, overhead_limit, round?: {id, end_unix_ns},
 *             counters?: {first_ns, read_ns,
 *                         vcpus: [{vcpu, running_ns, waiting_ns, throttled_ns, exits?,
 *                                  reasons?: {NAME: estimated count}}]}}],
 *      not_seen: [text]}
 *
 * A VM's counters start again whenever `first_ns` changes. */

#include "host/gauge/times.h"
#include "host/policy/policy.h"

typedef struct vt_gauge vt_gauge;

struct vt_gauge *vt_gauge_new(const char *root);
void vt_gauge_free(struct vt_gauge *gauge);

/* The most that a gauge's rings may take, if nothing else needs it. */
uint64_t vt_gauge_limit_bytes(const struct vt_config *config);

/* Reads these VMs (struct vt_vm_times, which it copies), and lets go of all others. Returns the
 * figures for vt_gauge_describe(). */
json_object *vt_gauge_read(struct vt_gauge *gauge, const GPtrArray *targets, uint64_t room_bytes);

uint64_t vt_gauge_memory_bytes(const struct vt_gauge *gauge);

/* A reading that has no VMs yet. */
json_object *vt_gauge_begin_reading(json_object *figures);

/* Adds a VM to a reading, with as much as `allow` permits, and returns its item. */
json_object *vt_gauge_describe(json_object *reading, json_object *figures, const struct vt_vm *vm,
                               const struct vt_config *config, enum vt_allow allow);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_gauge, vt_gauge_free)
