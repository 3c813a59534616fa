#pragma once

/* A perf event's ring of records, and the records that a vCPU's steps make in it. */

#include "tests/replay/schedule.h"

#include <linux/perf_event.h>

#define PAGE_BYTES 4096

struct records {
    struct perf_event_mmap_page *page; /* NULL unless it is mapped */
    uint64_t size_bytes, sample_type;
    uint64_t n_written, n_lost, n_untold;
};

/* Each drops its record if there is no room, and tells of that before the next. */
void records_add_aux(struct records *records, uint64_t offset, uint64_t size_bytes, uint64_t flags);
void records_add_switch(struct records *records, const struct vcpu *vcpu, const struct step *step,
                        bool is_cpu_wide);
void records_add_kvm(struct records *records, const struct vcpu *vcpu, const struct step *step);
void records_add_wakeup(struct records *records, const struct vcpu *vcpu, uint64_t tsc);

/* A sample of a CPU's clock. `vcpu` is NULL if the CPU is idle. */
void records_add_tick(struct records *records, const struct vcpu *vcpu, uint64_t tsc);
