#pragma once

/* Fits a request into the memory that this host has for it. */

#include "host/recording/request.h"
#include "hv/vm/vm.h"

#define VT_PLAN_MIN_EVENTS_BYTES (64u << 10)

/* The least that a CPU's buffer should be in core mode: about 10 ms of a busy vCPU's trace. */
#define VT_PLAN_CORE_BUFFER_BYTES (4u << 20)

/* What a vCPU maps beside its buffer and its ring of host events: a PT event's records, and the
 * first page of each. */
#define VT_PLAN_VCPU_EXTRA_BYTES (VT_PT_RECORDS_BYTES + 2 * VT_PERF_PAGE_BYTES)

/* The largest size for a perf buffer that is within `bytes`, but no less than `least_bytes`. */
static inline uint64_t vt_plan_power_of_two(uint64_t bytes, uint64_t least_bytes)
{
    return MAX(UINT64_C(1) << (g_bit_storage(bytes) - 1), least_bytes);
}

/* The size of each vCPU's ring of host events. */
size_t vt_plan_events_bytes(const struct vt_request *request, unsigned n_vcpus);

/* The size of each host CPU's ring, for the surroundings. */
size_t vt_plan_surroundings_bytes(const struct vt_request *request, unsigned n_vcpus);

/* Has the request's buffers fit into so much memory, and says how much they take. Buffers whose
 * size the user chose are not made smaller. The vCPUs may use `n_cpus`. */
bool vt_plan_fit(struct vt_request *request, unsigned n_vcpus, unsigned n_cpus, uint64_t room_bytes,
                 uint64_t *used_bytes, GError **error);

#define VT_PLAN_MIN_RING_POLL_US 1000
#define VT_PLAN_MAX_RING_POLL_US 20000

/* How long to wait before a watch's events are next looked at, if its fastest ring has been filled
 * so many times in the last wait. A trigger must be noticed before its moment is overwritten. */
int64_t vt_plan_ring_poll_us(int64_t waited_us, double fills);

/* What the worker may hold of a window's samples; 0 if the method takes none. The least takes the
 * place of the worker's first job, and is not counted. */
#define VT_PLAN_MIN_BACKLOG_BYTES (UINT64_C(32) << 20)
uint64_t vt_plan_backlog_bytes(const struct vt_request *request, unsigned n_vcpus);

/* The CPUs that the VM's vCPUs may use. */
cpu_set_t vt_plan_allowed_cpus(const struct vt_vm *vm);
unsigned vt_plan_count_cpus(const struct vt_vm *vm);

/* For a request that has been fitted: how many jobs its worker may have once the buffers have gone,
 * and how much of what was counted they take over. The first job is not counted. */
unsigned vt_plan_jobs(const struct vt_request *request, unsigned n_vcpus, unsigned n_cpus);
uint64_t vt_plan_jobs_bytes(const struct vt_request *request, unsigned n_vcpus, unsigned n_cpus);
