#include "hv/perf/ring.h"

#include "hv/files.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Longer than any record that we ask for. */
#define MAX_RECORD_BYTES 512

int vt_perf_open(struct perf_event_attr *attr, pid_t tid, int cpu)
{
    attr->size = sizeof *attr;
    return syscall(SYS_perf_event_open, attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

bool vt_perf_fail_open(GError **error, const char *what, int errnum)
{
    if (errnum == EACCES || errnum == EPERM)
        return vt_hv_fail(error, VT_HV_ERROR_REFUSED,
                          "the kernel does not let this user open %s (perf_event_paranoid is "
                          "%" G_GINT64_FORMAT ").\nRun this as root.",
                          what, vt_read_number(2, 10, "/proc/sys/kernel/perf_event_paranoid"));
    if (errnum == ESRCH)
        return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                          "a vCPU thread has just exited.\nCheck that the VM is still running.");
    return vt_hv_fail(error, errnum == EMFILE ? VT_HV_ERROR_FAILED : VT_HV_ERROR_UNSUPPORTED,
                      "the kernel would not open %s: %s.\n%s", what, g_strerror(errnum),
                      errnum == EMFILE ? "Raise 'ulimit -n', or choose fewer vCPUs with --vcpu."
                                       : "Run 'virt-trace doctor' to see what this host lacks.");
}

static bool fail_map(GError **error, size_t size_bytes, int errnum)
{
    g_autofree char *size = g_format_size_full(size_bytes, G_FORMAT_SIZE_IEC_UNITS);

    if (errnum == EPERM)
        return vt_hv_fail(error, VT_HV_ERROR_REFUSED,
                          "a buffer of %s is over the limit on locked memory.\nUse a smaller "
                          "--buffer, raise 'ulimit -l', or run with CAP_IPC_LOCK.",
                          size);
    return vt_hv_fail(error, VT_HV_ERROR_FAILED,
                      "the kernel would not give a buffer of %s: %s.\nUse a smaller --buffer.",
                      size, g_strerror(errnum));
}

void *vt_perf_map(int fd, size_t size_bytes, off_t offset, bool writable, GError **error)
{
    void *memory =
        mmap(NULL, size_bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, offset);

    if (memory == MAP_FAILED) {
        fail_map(error, size_bytes, errno);
        return NULL;
    }
    /* perf_mmap() has set VM_DONTCOPY and VM_DONTDUMP. */
    return memory;
}

bool vt_ring_map(struct vt_ring *ring, size_t size_bytes, GError **error)
{
    ring->size_bytes = size_bytes;
    ring->page = vt_perf_map(ring->fd, VT_PERF_PAGE_BYTES + size_bytes, 0, true, error);
    return ring->page;
}

void vt_ring_close(struct vt_ring *ring)
{
    if (ring->page)
        munmap(ring->page, VT_PERF_PAGE_BYTES + ring->size_bytes);
    if (ring->fd >= 0)
        close(ring->fd);
}

bool vt_ring_drain(struct vt_ring *ring, vt_ring_record_fn *fn, void *context)
{
    const uint8_t *data = (const uint8_t *)ring->page + VT_PERF_PAGE_BYTES;
    uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
    uint64_t tail = ring->page->data_tail;
    bool full = head - tail + MAX_RECORD_BYTES > ring->size_bytes;
    uint64_t joined[MAX_RECORD_BYTES / 8];

    while (tail < head) {
        size_t offset = tail & (ring->size_bytes - 1), room = ring->size_bytes - offset;
        const struct perf_event_header *record = (const void *)(data + offset);

        tail += record->size;
        if (record->size <= room) {
            fn(context, record);
        } else if (record->size <= sizeof joined) {
            memcpy(joined, record, room);
            memcpy((uint8_t *)joined + room, data, record->size - room);
            fn(context, (const void *)joined);
        }
    }
    __atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_RELEASE);
    return full;
}

struct perf_event_attr vt_perf_sampling_attr(const struct vt_clock *clock, uint64_t more_fields)
{
    return (struct perf_event_attr){
        .sample_type = more_fields | PERF_SAMPLE_TIME | PERF_SAMPLE_RAW,
        .sample_period = 1,
        .sample_id_all = 1,
        .disabled = 1,
        .use_clockid = clock->calibrated,
        .clockid = clock->calibrated ? CLOCK_MONOTONIC_RAW : 0,
    };
}
