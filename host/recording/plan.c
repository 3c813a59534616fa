#include "host/recording/plan.h"

#include "decoder/capture/executed-code.h"
#include "host/error.h"
#include "host/method/method.h"
#include "host/recording/work.h"

#include <unistd.h>

#define MIB (UINT64_C(1) << 20)
#define ALL_EVENTS_BYTES (64 * MIB)
#define MIN_CHOSEN_BYTES (MIB / 4)
#define POLLS_PER_FILL 8

/* Half of the worker's address space. */
#define MAX_BACKLOG_BYTES (1024 * MIB)

/* More gain nothing, since one thread hands them their chunks. */
#define MAX_JOBS 64

/* Where nothing is drained during the window, the ring has to hold all of it. */
size_t vt_plan_events_bytes(const struct vt_request *request, unsigned n_vcpus)
{
    uint64_t usual = request->fill == VT_PT_FILL_STOP ? 16 * MIB : 2 * MIB;

    return vt_plan_power_of_two(request->events_bytes ?: MIN(usual, ALL_EVENTS_BYTES / n_vcpus),
                                VT_PLAN_MIN_EVENTS_BYTES);
}

size_t vt_plan_surroundings_bytes(const struct vt_request *request, unsigned n_vcpus)
{
    return MAX(MIN(vt_plan_events_bytes(request, n_vcpus) / 4, MIB / 4), 4 * VT_PERF_PAGE_BYTES);
}

uint64_t vt_plan_backlog_bytes(const struct vt_request *request, unsigned n_vcpus)
{
    if (!vt_method_of(request)->held_sample_bytes)
        return 0;

    double n_samples = request->window_ns / 1e9 * vt_request_rate_hz(request) * n_vcpus;
    double usual = n_samples * vt_method_of(request)->held_sample_bytes;

    return request->backlog_bytes
               ?: (uint64_t)CLAMP(usual, VT_PLAN_MIN_BACKLOG_BYTES, MAX_BACKLOG_BYTES);
}

static uint64_t count_bytes(const struct vt_request *request, unsigned n_vcpus, unsigned n_cpus)
{
    uint64_t bytes = n_vcpus * (vt_plan_events_bytes(request, n_vcpus) + VT_PLAN_VCPU_EXTRA_BYTES);

    if (request->surroundings)
        bytes += sysconf(_SC_NPROCESSORS_ONLN) *
                 (vt_plan_surroundings_bytes(request, n_vcpus) + VT_PERF_PAGE_BYTES);
    return bytes + vt_work_plan(request, n_vcpus).counted_bytes +
           vt_method_of(request)->memory_bytes(request, n_vcpus, n_cpus);
}

unsigned vt_plan_jobs(const struct vt_request *request, unsigned n_vcpus, unsigned n_cpus)
{
    if (!vt_method_of(request)->is_exclusive)
        return 1;

    uint64_t n_jobs = 1 + count_bytes(request, n_vcpus, n_cpus) / VT_EXECUTED_CODE_JOB_BYTES;
    uint64_t n_host_cpus = sysconf(_SC_NPROCESSORS_ONLN);

    return MIN(n_jobs, MIN(n_host_cpus, MAX_JOBS));
}

uint64_t vt_plan_jobs_bytes(const struct vt_request *request, unsigned n_vcpus, unsigned n_cpus)
{
    return (vt_plan_jobs(request, n_vcpus, n_cpus) - 1) * VT_EXECUTED_CODE_JOB_BYTES;
}

int64_t vt_plan_ring_poll_us(int64_t waited_us, double fills)
{
    double wait_us = MIN(2.0 * waited_us, waited_us / MAX(POLLS_PER_FILL * fills, 1e-3));

    return CLAMP(wait_us, VT_PLAN_MIN_RING_POLL_US, VT_PLAN_MAX_RING_POLL_US);
}

cpu_set_t vt_plan_allowed_cpus(const struct vt_vm *vm)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    for (unsigned i = 0; i < vm->n_vcpus; i++)
        CPU_OR(&cpus, &cpus, &vm->vcpus[i].allowed_cpus);
    return cpus;
}

unsigned vt_plan_count_cpus(const struct vt_vm *vm)
{
    cpu_set_t cpus = vt_plan_allowed_cpus(vm);

    return CPU_COUNT(&cpus);
}

bool vt_plan_fit(struct vt_request *request, unsigned n_vcpus, unsigned n_cpus, uint64_t room_bytes,
                 uint64_t *used_bytes, GError **error)
{
    bool is_fixed = request->buffer_bytes;
    uint64_t each = vt_method_of(request)->buffer_bytes(request, n_vcpus);

    /* In core mode the CPUs share what the vCPUs are given. */
    while (!is_fixed && each && request->mode == VT_MODE_CORE &&
           each * n_vcpus < (uint64_t)n_cpus * VT_PLAN_CORE_BUFFER_BYTES)
        each *= 2;
    /* What is accounted for must be what is mapped, however many events there will be. */
    request->buffer_bytes = each;
    request->shares_buffers |= !is_fixed;
    while ((*used_bytes = count_bytes(request, n_vcpus, n_cpus)) > room_bytes) {
        uint64_t events = vt_plan_events_bytes(request, n_vcpus);
        uint64_t backlog = vt_plan_backlog_bytes(request, n_vcpus);

        /* Samples are lost from a small backlog as from a small buffer, so those share the room. */
        if (backlog > MAX(room_bytes / 2, VT_PLAN_MIN_BACKLOG_BYTES))
            request->backlog_bytes = MAX(room_bytes / 2, VT_PLAN_MIN_BACKLOG_BYTES);
        else if (!is_fixed && each > MAX(2 * events, MIN_CHOSEN_BYTES))
            request->buffer_bytes = each /= 2;
        else if (events > VT_PLAN_MIN_EVENTS_BYTES)
            request->events_bytes = events / 2;
        else if (request->mode == VT_MODE_AUTO)
            request->mode = VT_MODE_THREAD;
        else if (backlog > VT_PLAN_MIN_BACKLOG_BYTES)
            request->backlog_bytes = MAX(backlog / 2, VT_PLAN_MIN_BACKLOG_BYTES);
        else
            break;
    }
    return *used_bytes <= room_bytes ||
           vt_fail(
               error, VT_EXIT_REFUSED,
               "its buffers need %.1fM, and the host's limit on them leaves %.1fM.\n"
               "Use a smaller --buffer or fewer vCPUs, wait for other sessions, or raise 'memory'.",
               (double)*used_bytes / MIB, (double)room_bytes / MIB);
}
