#pragma once

/* The host that is replayed, as replay.py describes it in the folder $REPLAY_FOLDER. */

#include <glib.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <x86intrin.h>

/* replay.py gives the same numbers in sysfs and tracefs. */
#define PT_TYPE 11
#define TICKS_PER_CRYSTAL 100
enum {
    KVM_ENTRY = 101,
    KVM_EXIT = 102,
    SCHED_WAKEUP = 111
};

#define GUEST_CR3 0x100000

/* Guest flow in pieces. At the start of each, tracing is on and the last IP is the guest's. */
struct flow {
    uint64_t n_pieces;
    const struct piece {
        uint64_t offset, ip;
    } * pieces; /* and one more, for the end */
    const uint8_t *bytes;
};

struct vcpu {
    unsigned index;
    pid_t tid;
    int cpu;
    cpu_set_t allowed;
    int64_t tsc_offset;
    double bytes_per_s, later_bytes_per_s, exits_per_s, busy;
};

struct host {
    const char *folder;
    pid_t pid;
    unsigned n_cpus, n_vcpus;
    cpu_set_t own_cpus;
    struct vcpu *vcpus;
    struct flow flow;
    uint64_t tsc_hz;
    int64_t begin_us; /* when the VM started, by the monotonic clock */
    double later_s;   /* after the first PT event is enabled, the later rates begin */
};

/* Its folder is NULL where there is none to replay. */
extern struct host host;

/* Sets `tsc_hz`, which takes some milliseconds the first time. */
void host_calibrate(void);

/* NULL if there is none. */
const struct vcpu *host_vcpu_of(pid_t tid);
const struct vcpu *host_vcpu_on(int cpu);

/* Adds a JSON object with these members to the log. */
void host_log(const char *format, ...) G_GNUC_PRINTF(1, 2);

static inline uint64_t host_now(void)
{
    _mm_lfence();
    return __rdtsc();
}

/* perf's time is the TSC times this, shifted right by TIME_SHIFT. */
#define TIME_SHIFT 30

static inline uint32_t host_time_mult(void)
{
    return (UINT64_C(1000000000) << TIME_SHIFT) / host.tsc_hz;
}
