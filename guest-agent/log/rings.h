#pragma once

/* The guest's own perf events, one ring for each CPU. */

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

struct task {
    int32_t pid, tid;
};

/* A sample, and the end of every other record. */
struct sample_id {
    struct task task;
    int64_t ns;
};

static inline const struct sample_id *sample_id_of(const struct perf_event_header *record)
{
    return (const struct sample_id *)((const char *)record + record->size) - 1;
}

/* Returns false, and takes nothing, if it has no more room. */
typedef bool ring_record_fn(unsigned cpu, const struct perf_event_header *record);

/* With `maps`, the rings tell of executable mappings too. False if perf refuses. */
bool rings_open(bool maps);
void rings_close(void);

/* Polls readable when the rings should be drained. */
int rings_fd(void);
void rings_drain(ring_record_fn *fn);

/* Stops the events and drains them. `lost` hears of each CPU whose last records are missing. */
void rings_end(ring_record_fn *fn, void (*lost)(unsigned cpu));
