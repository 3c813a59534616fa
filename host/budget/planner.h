#pragma once

/* Plans background profiling, a slot at a time. It reads no clock and no file: the same spending,
 * facts and time give the same plan.
 *
 * Getting ready to trace a VM and naming its code cost far more than a window does, so a VM is
 * given a round of many slots, with a window in each, and those become one capture:
 *
 *     slot   |      |      |      |      |      |      |      |      |
 *     web     begin    #      #        #  #         #   end
 *     db      (waits for memory)                               begin
 *
 * A round of samples is one window, which lasts from when it is ready until its end. A VM whose
 * method is auto gets those while PT would leave it unseen. */

#include "host/budget/spending.h"

#define VT_MAX_ROUNDS 16 /* with PT */
#define VT_MAX_CHOSEN_VCPUS 64
#define VT_MIN_WINDOW_NS 1000000

/* Of a VM's overhead, what background windows may use, so that a request finds room. */
#define VT_TRACING_PART 0.5

#define VT_MIN_BUFFER_BYTES (32u << 10)

struct vt_limits {
    uint64_t memory_bytes;
    double store_bytes_per_s;
    int64_t slot_ns, round_ns;
    double sample; /* the share of time that a VM of weight 1 is given, if nothing is short */
    struct vt_model model;
};

struct vt_host_facts {
    double cpu_stall, memory_stall;   /* shares of the last slot */
    uint64_t free_bytes, total_bytes; /* 0 if unknown */

    bool lacks_pt;

    /* Of requests, which come first. */
    uint64_t request_bytes;
    enum vt_mode request_mode; /* AUTO if none has the hardware */
    bool request_waits;        /* for memory or for the hardware */
};

struct vt_vcpu_facts {
    double running, waiting, throttled; /* shares of time */
    double switches_per_s, exits_per_s;
    double trace_bytes_per_s, peak_bytes_per_s; /* 0 until it has had a window */
    int node;
};

enum vt_phase {
    VT_PHASE_IDLE,
    VT_PHASE_PREPARING,
    VT_PHASE_READY,
    VT_PHASE_CLOSING,
    VT_PHASE_STORING, /* it holds no perf buffer any more */
};

struct vt_vm_facts {
    bool is_profiled;
    enum vt_method_choice method;
    double overhead, weight;
    bool has_own_cpus; /* each vCPU has one, which no other VM may use */
    unsigned n_vcpus;
    struct vt_vcpu_facts *vcpus;

    enum vt_phase phase;
    unsigned n_booked;     /* windows that have not yet closed, */
    uint64_t booked_bytes; /* and the buffers of the largest: one is open at a time */
    uint64_t n_ticks;      /* of a round of samples, so far */
};

enum vt_action {
    VT_ACTION_NONE,
    VT_ACTION_BEGIN,
    VT_ACTION_WINDOW,
    VT_ACTION_END,
};

/* Why a VM gets less than its weight asks for, or nothing. */
enum vt_bound {
    VT_BOUND_NONE,
    VT_BOUND_PRESSURE,
    VT_BOUND_OVERHEAD,
    VT_BOUND_STORE_RATE,
    VT_BOUND_MEMORY,
    VT_BOUND_TURN,
    VT_BOUND_MODE,
    VT_BOUND_REQUEST,
};

extern const char *const vt_bound_names[];

/* A round's vCPUs, its rings of host events and its mode are in its `spending`. */
struct vt_slot_plan {
    enum vt_action action;
    enum vt_bound bound;
    double share; /* of time, while it has a round */

    uint64_t round_bytes; /* what a round that begins is expected to store */

    int64_t start_ns, window_ns; /* from the slot's start; a window may reach into the next */
    double cost_rate;
    uint64_t buffer_bytes[VT_MAX_CHOSEN_VCPUS];
};

struct vt_tenant {
    struct vt_vm_facts facts;
    struct vt_spending spending;
    struct vt_slot_plan slot_plan;
};

/* Fills in each tenant's slot plan for the slot that begins now, and charges for it. The
 * caller must carry it out. */
void vt_planner_plan(const struct vt_limits *limits, const struct vt_host_facts *facts,
                     struct vt_host_spending *spending, struct vt_tenant *const *tenants,
                     size_t n_tenants, int64_t now_ns);

/* The place among the VM's vCPUs of the `index`th that its round traces. */
static inline unsigned vt_tenant_chosen(const struct vt_tenant *tenant, unsigned index)
{
    return (tenant->spending.first_vcpu + index) % tenant->facts.n_vcpus;
}

/* Charges for a round that is over, and learns from it. */
void vt_tenant_settle(struct vt_tenant *tenant, struct vt_host_spending *host,
                      const struct vt_outcome *outcome);

/* The most that its perf buffers can take, by what it has been told so far. */
uint64_t vt_tenant_memory_bytes(const struct vt_tenant *tenant);

/* Learns from what a vCPU wrote in a window. */
void vt_vcpu_facts_see_trace(struct vt_vcpu_facts *facts, uint64_t raw_bytes, uint64_t buffer_bytes,
                             int64_t window_ns);
