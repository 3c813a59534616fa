#include "guest-agent/log/rings.h"

#include "guest-agent/protocol.h"
#include "guest-agent/util.h"

#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#define RING_BYTES (256u << 10)
#define MAX_RECORD_BYTES (PATH_MAX + 256)
#define SAMPLE_PERIOD_NS 100000

struct ring {
    int fd, sample_fd;
    struct perf_event_mmap_page *page;
};

static struct ring *rings;
static size_t n_rings;

int rings_fd(void)
{
    static int epoll = -1;

    return epoll < 0 ? epoll = epoll_create1(EPOLL_CLOEXEC) : epoll;
}

static int open_event(struct perf_event_attr attr, int cpu)
{
    attr.size = sizeof attr;
    attr.type = PERF_TYPE_SOFTWARE;
    attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    attr.sample_id_all = attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC_RAW;
    return syscall(SYS_perf_event_open, &attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Linux has had ksymbol since 5.1, text_poke since 5.9 and build_id since 5.12. */
static int open_sideband(int cpu, bool maps)
{
    for (int age = 0;; age++) {
        int fd = open_event((struct perf_event_attr){.config = PERF_COUNT_SW_DUMMY,
                                                     .context_switch = 1,
                                                     .task = 1,
                                                     .comm = 1,
                                                     .comm_exec = 1,
                                                     .mmap = maps,
                                                     .mmap2 = maps,
                                                     .build_id = maps && age < 1,
                                                     .text_poke = age < 2,
                                                     .ksymbol = age < 3,
                                                     .watermark = 1,
                                                     .wakeup_watermark = RING_BYTES / 4},
                            cpu);

        if (fd >= 0 || errno != EINVAL || age == 3)
            return fd;
    }
}

/* A CPU may not switch at all during the window, so a single sample says what runs there. */
static bool open_ring(struct ring *ring, int cpu, bool maps)
{
    ring->fd = open_sideband(cpu, maps);
    if (ring->fd < 0)
        return errno == ENODEV; /* it is offline */

    void *page = mmap(NULL, VT_AGENT_PAGE_BYTES + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                      ring->fd, 0);

    if (page == MAP_FAILED)
        return false;
    ring->page = page;
    ring->sample_fd = open_event((struct perf_event_attr){.config = PERF_COUNT_SW_CPU_CLOCK,
                                                          .sample_period = SAMPLE_PERIOD_NS,
                                                          .disabled = 1},
                                 cpu);
    if (!ioctl(ring->sample_fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd))
        ioctl(ring->sample_fd, PERF_EVENT_IOC_REFRESH, 1);
    return !epoll_ctl(rings_fd(), EPOLL_CTL_ADD, ring->fd,
                      &(struct epoll_event){.events = EPOLLIN | EPOLLET});
}

bool rings_open(bool maps)
{
    size_t count = sysconf(_SC_NPROCESSORS_CONF);
    struct ring *all = rings = must(calloc(count, sizeof *all));

    for (size_t i = 0; i < count; i++) {
        all[i] = (struct ring){.fd = -1, .sample_fd = -1};
        n_rings = i + 1;
        if (!open_ring(&all[i], i, maps)) {
            rings_close();
            return false;
        }
    }
    return true;
}

void rings_close(void)
{
    for (size_t i = 0; rings && i < n_rings; i++) {
        if (rings[i].page)
            munmap(rings[i].page, VT_AGENT_PAGE_BYTES + RING_BYTES);
        close_indirect(&rings[i].sample_fd);
        close_indirect(&rings[i].fd);
    }
    free(rings);
    rings = NULL;
    n_rings = 0;
}

/* Returns whether the ring may have been too full to take another record. */
static bool drain(unsigned cpu, ring_record_fn *fn)
{
    struct perf_event_mmap_page *page = rings[cpu].page;
    const uint64_t *data = (const void *)((char *)page + VT_AGENT_PAGE_BYTES);
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE), tail = page->data_tail;
    bool was_full = head - tail > RING_BYTES - MAX_RECORD_BYTES;
    union {
        struct perf_event_header header;
        uint64_t words[MAX_RECORD_BYTES / 8];
    } record = {0};

    for (; tail < head; tail += record.header.size) {
        for (size_t i = 0; !i || (i < record.header.size / 8u && i < sizeof record / 8); i++)
            record.words[i] = data[(tail / 8 + i) % (RING_BYTES / 8)];
        if (record.header.size < sizeof record.header + sizeof(struct sample_id) ||
            (record.header.size <= sizeof record && !fn(cpu, &record.header)))
            break;
    }
    __atomic_store_n(&page->data_tail, tail, __ATOMIC_RELEASE);
    return was_full || tail < head;
}

void rings_drain(ring_record_fn *fn)
{
    struct epoll_event events[64];

    epoll_wait(rings_fd(), events, 64, 0);
    for (size_t i = 0; i < n_rings; i++)
        if (rings[i].page)
            drain(i, fn);
}

/* The kernel reports a loss only with its next record, which will not come. */
void rings_end(ring_record_fn *fn, void (*lost)(unsigned cpu))
{
    for (size_t i = 0; i < n_rings; i++) {
        if (!rings[i].page)
            continue;
        ioctl(rings[i].fd, PERF_EVENT_IOC_DISABLE, 0);
        if (drain(i, fn))
            lost(i);
    }
}
