#include "hv/perf/exit-counter.h"

#include "hv/perf/ring.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

/* About two thirds of what the ring holds. */
#define WANTED_SAMPLES 128

struct vt_exit_counter {
    struct vt_ring ring;
    unsigned reason_offset, isa_offset;
    uint64_t count, period;
};

struct sample {
    uint32_t isa, reason;
};

struct reading {
    const struct vt_exit_counter *counter;
    GArray *samples;
};

struct vt_exit_counter *vt_exit_counter_open(const struct vt_tracepoints *tracepoints, pid_t tid,
                                             GError **error)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT,
                                   .config = tracepoints->ids[VT_TRACEPOINT_EXIT],
                                   .sample_type = PERF_SAMPLE_RAW,
                                   .sample_period = 1};
    int fd = vt_perf_open(&attr, tid, -1);

    if (fd < 0) {
        vt_perf_fail_open(error, "KVM's tracepoints", errno);
        return NULL;
    }

    struct vt_exit_counter *counter = g_new(struct vt_exit_counter, 1);

    *counter = (struct vt_exit_counter){.ring.fd = fd,
                                        .reason_offset = tracepoints->exit_reason_offset,
                                        .isa_offset = tracepoints->isa_offset,
                                        .period = attr.sample_period};
    return counter;
}

void vt_exit_counter_close(struct vt_exit_counter *counter)
{
    vt_ring_close(&counter->ring);
    g_free(counter);
}

bool vt_exit_counter_set_ring(struct vt_exit_counter *counter, bool is_wanted)
{
    if (is_wanted && !counter->ring.page)
        vt_ring_map(&counter->ring, VT_EXIT_RING_BYTES - VT_PERF_PAGE_BYTES, NULL);
    else if (!is_wanted && counter->ring.page)
        munmap(g_steal_pointer(&counter->ring.page), VT_EXIT_RING_BYTES);
    return counter->ring.page;
}

static void on_record(void *context, const struct perf_event_header *record)
{
    const struct reading *reading = context;
    const struct vt_exit_counter *counter = reading->counter;
    const size_t raw_offset = sizeof *record + sizeof(uint32_t);
    const uint8_t *raw = (const uint8_t *)record + raw_offset;
    struct sample sample;

    if (record->type != PERF_RECORD_SAMPLE ||
        raw_offset + MAX(counter->reason_offset, counter->isa_offset) + 4 > record->size)
        return;
    memcpy(&sample.isa, raw + counter->isa_offset, 4);
    memcpy(&sample.reason, raw + counter->reason_offset, 4);
    g_array_append_val(reading->samples, sample);
}

static bool is_prime(uint64_t number)
{
    for (uint64_t factor = 2; factor * factor <= number; factor++)
        if (number % factor == 0)
            return false;
    return true;
}

/* A guest's exits come in short cycles, of which a period with the same factor would see a part. */
static uint64_t choose_period(uint64_t exits)
{
    uint64_t period = MAX(exits / WANTED_SAMPLES, 7);

    while (!is_prime(period))
        period++;
    return exits <= WANTED_SAMPLES ? 1 : period;
}

uint64_t vt_exit_counter_read(struct vt_exit_counter *counter, vt_exit_share_fn *fn, void *context)
{
    g_autoptr(GArray) samples = g_array_new(false, false, sizeof(struct sample));
    uint64_t count;

    if (counter->ring.page)
        vt_ring_drain(&counter->ring, on_record, &(struct reading){counter, samples});
    if (read(counter->ring.fd, &count, sizeof count) != sizeof count)
        return counter->count;

    uint64_t exits = count - counter->count, period = choose_period(exits);

    for (unsigned i = 0; i < samples->len; i++) {
        const struct sample *sample = &g_array_index(samples, struct sample, i);

        fn(context, sample->isa, sample->reason, (double)exits / samples->len);
    }
    if (period != counter->period && !ioctl(counter->ring.fd, PERF_EVENT_IOC_PERIOD, &period))
        counter->period = period;
    counter->count = count;
    return count;
}
