#include "guest-agent/sideband.h"

#include "guest-agent/protocol.h"
#include "guest-agent/util.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <malloc.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#define RING_BYTES (256u << 10)
#define MAX_ENTRIES (1u << 20)
#define PAGE_BYTES (VT_AGENT_MAX_LINE_BYTES / 4)
#define NAME_BYTES 16
#define SAMPLE_PERIOD_NS 100000

struct task {
    int32_t pid, tid;
};

/* A sample, and the end of every other record. */
struct sample_id {
    struct task task;
    int64_t ns;
};

struct entry {
    char type;
    uint16_t cpu;
    struct task task, other;
    int64_t ns;
    union {
        int64_t before_ns;
        char name[NAME_BYTES];
    };
};

struct cpu {
    int fd, sample_fd;
    struct perf_event_mmap_page *page;
    int64_t left_ns; /* when the last task was switched out */
    bool preempted;
};

static struct {
    struct cpu *cpus;
    size_t n_cpus;
    bool ended;
    struct entry *entries;
    size_t count;
} logbook;

int64_t sideband_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

int sideband_fd(void)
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

/* A CPU may not switch at all during the window, so a single sample says what runs there. */
static bool open_cpu(struct cpu *cpu, int number)
{
    cpu->fd = open_event((struct perf_event_attr){.config = PERF_COUNT_SW_DUMMY,
                                                  .context_switch = 1,
                                                  .task = 1,
                                                  .comm = 1,
                                                  .comm_exec = 1,
                                                  .watermark = 1,
                                                  .wakeup_watermark = RING_BYTES / 4},
                         number);
    if (cpu->fd < 0)
        return errno == ENODEV; /* it is offline */

    void *page = mmap(NULL, VT_AGENT_PAGE_BYTES + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                      cpu->fd, 0);

    if (page == MAP_FAILED)
        return false;
    cpu->page = page;
    cpu->sample_fd = open_event((struct perf_event_attr){.config = PERF_COUNT_SW_CPU_CLOCK,
                                                         .sample_period = SAMPLE_PERIOD_NS,
                                                         .disabled = 1},
                                number);
    if (!ioctl(cpu->sample_fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->fd))
        ioctl(cpu->sample_fd, PERF_EVENT_IOC_REFRESH, 1);
    return !epoll_ctl(sideband_fd(), EPOLL_CTL_ADD, cpu->fd,
                      &(struct epoll_event){.events = EPOLLIN | EPOLLET});
}

bool sideband_start(void)
{
    if (logbook.cpus && !logbook.ended)
        return true;
    sideband_stop();

    size_t count = sysconf(_SC_NPROCESSORS_CONF);

    struct cpu *cpus = logbook.cpus = must(calloc(count, sizeof *cpus));

    for (size_t i = 0; i < count; i++) {
        cpus[i] = (struct cpu){.fd = -1, .sample_fd = -1};
        logbook.n_cpus = i + 1;
        if (!open_cpu(&cpus[i], i)) {
            sideband_stop();
            return false;
        }
    }
    return true;
}

void sideband_stop(void)
{
    for (size_t i = 0; logbook.cpus && i < logbook.n_cpus; i++) {
        if (logbook.cpus[i].page)
            munmap(logbook.cpus[i].page, VT_AGENT_PAGE_BYTES + RING_BYTES);
        close_indirect(&logbook.cpus[i].sample_fd);
        close_indirect(&logbook.cpus[i].fd);
    }
    free(logbook.cpus);
    free(logbook.entries);
    memset(&logbook, 0, sizeof logbook);
    malloc_trim(0);
}

static void append(struct entry entry)
{
    logbook.entries = grow(logbook.entries, logbook.count, sizeof entry);
    logbook.entries[logbook.count++] = entry;
}

/* include/uapi/linux/perf_event.h gives the layouts. */
static void take_record(unsigned number, const struct perf_event_header *header)
{
    struct cpu *cpu = &logbook.cpus[number];
    const struct sample_id *id = (const void *)((const char *)header + header->size - sizeof *id);
    const struct task *tasks = (const void *)(header + 1);
    struct entry entry = {.cpu = number, .task = id->task, .other = id->task, .ns = id->ns};

    if (header->type == PERF_RECORD_SWITCH_CPU_WIDE && header->misc & PERF_RECORD_MISC_SWITCH_OUT) {
        cpu->left_ns = id->ns;
        cpu->preempted = header->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
    } else if (header->type == PERF_RECORD_SWITCH_CPU_WIDE) {
        entry.type = cpu->preempted ? VT_AGENT_LOG_PREEMPT : VT_AGENT_LOG_SWITCH;
        entry.other = tasks[0];
        entry.before_ns = cpu->left_ns;
    } else if (header->type == PERF_RECORD_COMM) {
        entry.type =
            header->misc & PERF_RECORD_MISC_COMM_EXEC ? VT_AGENT_LOG_EXEC : VT_AGENT_LOG_RENAME;
        entry.task = tasks[0];
        snprintf(entry.name, sizeof entry.name, "%.15s", (const char *)(tasks + 1));
    } else if (header->type == PERF_RECORD_FORK) {
        entry.type = VT_AGENT_LOG_FORK;
        entry.task = (struct task){tasks[0].pid, tasks[1].pid}; /* pid, ppid, tid, ptid */
    } else if (header->type == PERF_RECORD_SAMPLE) {
        entry.type = VT_AGENT_LOG_RUNNING;
    } else if (header->type == PERF_RECORD_LOST) {
        entry.type = VT_AGENT_LOG_LOST;
    }
    if (entry.type)
        append(entry);
}

/* Returns whether the ring was too full to take another record. */
static bool drain_cpu(unsigned number)
{
    struct perf_event_mmap_page *page = logbook.cpus[number].page;
    const uint64_t *ring = (const void *)((char *)page + VT_AGENT_PAGE_BYTES);
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE), tail = page->data_tail;
    bool was_full = head - tail > RING_BYTES - 128;
    union {
        struct perf_event_header header;
        uint64_t words[16];
    } record = {0};

    for (; tail < head && logbook.count < MAX_ENTRIES; tail += record.header.size) {
        for (size_t i = 0; !i || (i < record.header.size / 8u && i < sizeof record / 8); i++)
            record.words[i] = ring[(tail / 8 + i) % (RING_BYTES / 8)];
        if (record.header.size < sizeof record.header + sizeof(struct sample_id))
            break;
        if (record.header.size <= sizeof record)
            take_record(number, &record.header);
    }
    __atomic_store_n(&page->data_tail, tail, __ATOMIC_RELEASE);
    return was_full || tail < head;
}

void sideband_drain(void)
{
    struct epoll_event events[64];

    epoll_wait(sideband_fd(), events, 64, 0);
    for (size_t i = 0; i < logbook.n_cpus && !logbook.ended; i++)
        if (logbook.cpus[i].page)
            drain_cpu(i);
}

static int compare_tids(const void *left, const void *right)
{
    const struct task *a = left, *b = right;

    return a->tid < b->tid ? -1 : a->tid > b->tid;
}

/* Only of the threads that ran, and their leaders. */
static void append_names(void)
{
    AUTO_FREE struct task *tasks = must(calloc(4 * logbook.count + 1, sizeof *tasks));
    size_t count = 0;

    for (size_t i = 0; i < logbook.count; i++) {
        struct task both[] = {logbook.entries[i].task, logbook.entries[i].other};

        for (int j = 0; j < 2; j++) {
            tasks[count++] = both[j];
            tasks[count++] = (struct task){both[j].pid, both[j].pid};
        }
    }
    qsort(tasks, count, sizeof *tasks, compare_tids);
    for (size_t i = 0; i < count; i++) {
        struct entry entry = {.type = VT_AGENT_LOG_NAME, .task = tasks[i]};
        char path[64];

        if (tasks[i].tid <= 0 || (i && tasks[i].tid == tasks[i - 1].tid))
            continue;
        snprintf(path, sizeof path, "/proc/%d/task/%d/comm", tasks[i].pid, tasks[i].tid);
        if (!read_small_file(path, entry.name, sizeof entry.name))
            continue;
        entry.name[strcspn(entry.name, "\n")] = '\0';
        append(entry);
    }
}

/* The kernel reports a loss only with its next record, which will not come. */
static void end_log(bool named)
{
    for (size_t i = 0; i < logbook.n_cpus; i++) {
        if (!logbook.cpus[i].page)
            continue;
        ioctl(logbook.cpus[i].fd, PERF_EVENT_IOC_DISABLE, 0);
        if (drain_cpu(i))
            append((struct entry){.type = VT_AGENT_LOG_LOST, .cpu = i, .ns = sideband_now_ns()});
    }
    logbook.ended = true;
    if (named)
        append_names();
}

json_object *sideband_page(size_t *cursor, bool named)
{
    if (!logbook.cpus)
        return NULL;
    if (!logbook.ended)
        end_log(named);

    AUTO_FREE char *text = must(malloc(PAGE_BYTES + 256));
    size_t used = 0;

    for (; *cursor < logbook.count && used < PAGE_BYTES; ++*cursor) {
        const struct entry *it = &logbook.entries[*cursor];
        bool switches = it->type == VT_AGENT_LOG_SWITCH || it->type == VT_AGENT_LOG_PREEMPT;
        AUTO_FREE char *name = switches || !named ? NULL : escape_name(it->name);

        used += sprintf(text + used, "%c %u %" PRId64 " %" PRId64 " %d %d %d %d %s\n", it->type,
                        it->cpu, it->ns, switches ? it->ns - it->before_ns : 0, it->task.pid,
                        it->task.tid, it->other.pid, it->other.tid, name ?: "");
    }
    *cursor = *cursor < logbook.count ? *cursor : 0;
    return json_object_new_string_len(text, used);
}
