#pragma once

/* A host for the scheduler, with a clock, runners and a store that a test drives. It checks each
 * order to record against what its runners really hold, by its own account. */

#include "host/job/scheduler.h"

#define VT_FAKE_N_VMS 3

/* What a runner does in place of one of its reports. */
enum vt_fate {
    VT_FATE_HEALTHY,
    VT_FATE_DIES,
    VT_FATE_FAILS,
    VT_FATE_STOPS, /* as under SIGSTOP */
    VT_FATE_HANGS, /* but says that it is alive */
    VT_N_FATES,
};

struct vt_fake_host {
    struct vt_config *config;
    struct vt_access access;
    struct vt_accounts accounts;
    struct vt_job_env env;
    struct vt_scheduler scheduler;
    GRand *dice;
    int64_t now_ns;
    bool is_changed;
    bool lacks_pt;
    int64_t tick_ns; /* what one really costs */

    double mishaps;           /* the chance of each thing that can go wrong */
    enum vt_fate next_fate;   /* for the next runner, whatever the dice say, */
    unsigned next_fate_after; /* after so many reports */

    GPtrArray *runners, *commits;
    unsigned n_reservations;
    uint64_t memory_limit_bytes; /* the highest since there was last no job */
    GPtrArray *records;          /* of the audit log, each with its "event" */
    unsigned fates_met[VT_N_FATES][VT_JOB_REAPING + 1];
};

extern const struct vt_subject vt_fake_vms[VT_FAKE_N_VMS]; /* the nth has n + 1 vCPUs */

struct vt_config *vt_fake_config(const char *text);

/* The configuration is the caller's. */
void vt_fake_host_init(struct vt_fake_host *host, struct vt_config *config, uint32_t seed);
void vt_fake_host_finish(struct vt_fake_host *host);
void vt_fake_host_reload(struct vt_fake_host *host, struct vt_config *config);

/* Lets time pass, and then each runner and the store take a step. */
void vt_fake_host_step(struct vt_fake_host *host, int64_t elapsed_ns);

/* The records with that value under that key. `event` may be NULL for any. */
unsigned vt_fake_host_count(const struct vt_fake_host *host, const char *event, const char *key,
                            const char *value);
