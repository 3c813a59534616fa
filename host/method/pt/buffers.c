#include "host/method/pt/buffers.h"

#include "hv/load.h"
#include "hv/tasks.h"

/* A vCPU between these neither gives nor gets. */
#define IDLE_LOAD 0.1
#define BUSY_LOAD 0.3

/* An idle vCPU may wake up in the window. It keeps half of an even share, and no less than this. */
#define MIN_IDLE_BYTES (256u << 10)

/* The kernel adds to a running thread's time at each tick, which is at most 10 ms. */
#define MIN_MEASURED_US 30000

static int compare_loads(const void *left, const void *right, void *context)
{
    const double *loads = context;
    double a = loads[*(const unsigned *)left], b = loads[*(const unsigned *)right];

    return (a < b) - (a > b);
}

void vt_pt_buffers_share(const double *loads, unsigned n_vcpus, uint64_t even_bytes,
                         uint64_t wanted_bytes, uint64_t *sizes)
{
    g_autofree unsigned *busiest = g_new(unsigned, n_vcpus);
    uint64_t half_bytes = even_bytes / 2, spare_bytes = 0, taken_bytes = 0;

    for (unsigned i = 0; i < n_vcpus; i++) {
        busiest[i] = i;
        sizes[i] = even_bytes;
        spare_bytes += loads[i] < IDLE_LOAD && half_bytes >= MIN_IDLE_BYTES ? half_bytes : 0;
    }
    g_qsort_with_data(busiest, (int)n_vcpus, sizeof *busiest, compare_loads, (void *)loads);
    for (uint64_t size = even_bytes; size < wanted_bytes; size *= 2) {
        for (unsigned i = 0;
             i < n_vcpus && loads[busiest[i]] >= BUSY_LOAD && taken_bytes + size <= spare_bytes;
             i++) {
            sizes[busiest[i]] += size;
            taken_bytes += size;
        }
    }
    for (unsigned i = n_vcpus; taken_bytes; taken_bytes -= half_bytes)
        sizes[busiest[--i]] = half_bytes;
}

struct vt_pt_loads {
    const struct vt_recording *recording;
    int64_t began_us;
    uint64_t busy_ns[];
};

static uint64_t read_busy_ns(const struct vt_recording *recording, unsigned index)
{
    struct vt_thread_load load;

    vt_load_read_thread("", recording->vm->pid, vt_recording_vcpu(recording, index)->vcpu->tid,
                        &load);
    return load.running_ns + load.waiting_ns;
}

struct vt_pt_loads *vt_pt_loads_new(const struct vt_recording *recording)
{
    struct vt_pt_loads *loads =
        g_malloc(sizeof *loads + recording->vcpus->len * sizeof *loads->busy_ns);

    loads->recording = recording;
    loads->began_us = g_get_monotonic_time();
    for (unsigned i = 0; i < recording->vcpus->len; i++)
        loads->busy_ns[i] = read_busy_ns(recording, i);
    return loads;
}

void vt_pt_loads_free(struct vt_pt_loads *loads)
{
    g_free(loads);
}

/* On a CPU without ticks (nohz_full), a thread's time can stand still for a second. */
static bool runs_unseen(const struct vt_recording *recording, unsigned index)
{
    struct vt_task_status status;

    return vt_task_read("", recording->vm->pid, vt_recording_vcpu(recording, index)->vcpu->tid,
                        &status) &&
           status.state == VT_TASK_RUNNABLE;
}

void vt_pt_loads_read(const struct vt_pt_loads *loads, double *shares)
{
    const struct vt_recording *recording = loads->recording;
    int64_t left_us = loads->began_us + MIN_MEASURED_US - g_get_monotonic_time();

    g_usleep(MAX(left_us, 0));

    double elapsed_ns = 1e3 * (g_get_monotonic_time() - loads->began_us);

    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        uint64_t busy_ns = read_busy_ns(recording, i);

        shares[i] = busy_ns > loads->busy_ns[i] ? (busy_ns - loads->busy_ns[i]) / elapsed_ns
                                                : runs_unseen(recording, i);
    }
}
