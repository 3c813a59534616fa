#include "tests/replay/records.h"

#include <string.h>

#define EXIT_EXTERNAL_INTERRUPT 1
#define EXIT_HLT 12
#define EXIT_MSR_WRITE 32
#define ISA_VMX 1

struct record {
    struct perf_event_header header;
    uint8_t body[120];
};

static void append(struct record *record, const void *bytes, size_t size)
{
    memcpy((uint8_t *)record + record->header.size, bytes, size);
    record->header.size += size;
}

static struct record begin(unsigned type, unsigned misc)
{
    return (struct record){.header = {type, misc, sizeof(struct perf_event_header)}};
}

static void append_task(struct record *record, const struct vcpu *vcpu)
{
    append(record, (int32_t[]){vcpu ? host.pid : 0, vcpu ? vcpu->tid : 0}, 8);
}

static void append_stamp(struct record *record, uint64_t sample_type, const struct vcpu *vcpu,
                         uint64_t tsc)
{
    uint64_t ns = (unsigned __int128)tsc * host_time_mult() >> TIME_SHIFT;

    if (sample_type & PERF_SAMPLE_TID)
        append_task(record, vcpu);
    if (sample_type & PERF_SAMPLE_TIME)
        append(record, &ns, 8);
    if (sample_type & PERF_SAMPLE_CPU)
        append(record, (int32_t[]){vcpu ? vcpu->cpu : 0, 0}, 8);
}

static void copy_in(struct records *records, const struct record *record)
{
    uint8_t *data = (uint8_t *)records->page + PAGE_BYTES;
    uint64_t head = records->page->data_head, size = record->header.size;
    size_t offset = head & (records->size_bytes - 1);
    size_t first = MIN(size, records->size_bytes - offset);

    memcpy(data + offset, record, first);
    memcpy(data, (const uint8_t *)record + first, size - first);
    __atomic_store_n(&records->page->data_head, head + size, __ATOMIC_RELEASE);
}

static void add(struct records *records, const struct record *record, const struct vcpu *vcpu,
                uint64_t tsc)
{
    if (!records->page)
        return;

    uint64_t tail = __atomic_load_n(&records->page->data_tail, __ATOMIC_ACQUIRE);
    uint64_t wanted = record->header.size + (records->n_untold ? 48 : 0);

    if (records->page->data_head - tail + wanted >= records->size_bytes) {
        records->n_lost++;
        records->n_untold++;
        return;
    }
    if (records->n_untold) {
        struct record lost = begin(PERF_RECORD_LOST, 0);

        append(&lost, (uint64_t[]){0, records->n_untold}, 16);
        append_stamp(&lost, records->sample_type, vcpu, tsc);
        copy_in(records, &lost);
        records->n_untold = 0;
    }
    copy_in(records, record);
    records->n_written++;
}

static void add_sample(struct records *records, const struct vcpu *vcpu, uint64_t tsc,
                       const void *raw, uint32_t size_bytes)
{
    struct record record = begin(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL);

    append_stamp(&record, records->sample_type, vcpu, tsc);
    append(&record, &size_bytes, 4);
    append(&record, raw, size_bytes);
    add(records, &record, vcpu, tsc);
}

void records_add_aux(struct records *records, uint64_t offset, uint64_t size_bytes, uint64_t flags)
{
    struct record record = begin(PERF_RECORD_AUX, 0);

    append(&record, (uint64_t[]){offset, size_bytes, flags}, 24);
    add(records, &record, NULL, 0);
}

/* Of a CPU's two records for a switch, only that of the task which leaves. */
void records_add_switch(struct records *records, const struct vcpu *vcpu, const struct step *step,
                        bool is_cpu_wide)
{
    bool is_out = step->kind == STEP_SWITCH_OUT;
    struct record record = begin(is_cpu_wide ? PERF_RECORD_SWITCH_CPU_WIDE : PERF_RECORD_SWITCH,
                                 is_out || is_cpu_wide ? PERF_RECORD_MISC_SWITCH_OUT : 0);

    if (is_cpu_wide)
        append_task(&record, is_out ? NULL : vcpu);
    append_stamp(&record, records->sample_type, is_out || !is_cpu_wide ? vcpu : NULL, step->tsc);
    add(records, &record, vcpu, step->tsc);
}

/* The raw data has the layouts and sizes of Linux 6.1, in words of 32 bits. */
void records_add_kvm(struct records *records, const struct vcpu *vcpu, const struct step *step)
{
    uint64_t ip = host.flow.pieces[step->index % host.flow.n_pieces].ip;
    uint32_t reason = step->index / 2 % 4 ? EXIT_MSR_WRITE : EXIT_EXTERNAL_INTERRUPT;
    uint32_t entry[7] = {KVM_ENTRY, vcpu->tid, vcpu->index, 0, ip, ip >> 32};
    uint32_t exit[17] = {KVM_EXIT, vcpu->tid, step->is_halt ? EXIT_HLT : reason, 0, ip,
                         ip >> 32, ISA_VMX};

    if (step->kind == STEP_ENTRY)
        add_sample(records, vcpu, step->tsc, entry, sizeof entry);
    else
        add_sample(records, vcpu, step->tsc, exit, sizeof exit);
}

void records_add_wakeup(struct records *records, const struct vcpu *vcpu, uint64_t tsc)
{
    uint32_t raw[9] = {SCHED_WAKEUP, [6] = vcpu->tid, [8] = vcpu->cpu};

    add_sample(records, NULL, tsc, raw, sizeof raw);
}

void records_add_tick(struct records *records, const struct vcpu *vcpu, uint64_t tsc)
{
    add_sample(records, vcpu, tsc, &(uint32_t){0}, 4);
}
