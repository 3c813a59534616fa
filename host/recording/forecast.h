#pragma once

/* Says from the rates so far what a recording will not keep, and which options would. Pure. */

#include "host/recording/request.h"

/* One buffer of trace. */
struct vt_buffer_use {
    int vcpu; /* -1 if it serves several */
    double bytes_per_s;
    uint64_t size_bytes, waiting_bytes, sieved_bytes;
    bool has_filled;
    bool may_be_faster; /* it has filled, and nothing tells yet how soon */
};

struct vt_forecast_facts {
    const struct vt_request *request;
    unsigned n_vcpus;
    const struct vt_buffer_use *buffers;
    unsigned n_buffers;
    double window_s, elapsed_s;

    double sieved_per_s;     /* by all drain threads together; 0 if unknown */
    double sieved_per_cpu_s; /* by one that has a CPU to itself */
    uint64_t host_memory_bytes;

    uint64_t stored_bytes, room_bytes; /* in the window so far, and what is left */
    double stored_per_raw;             /* of the trace that has been stored; 0 before any */
    bool is_in_store;                  /* or else the room is a disk's */
};

/* What does not fit, as bits. */
enum vt_shortfall {
    VT_SHORT_OF_BUFFER = 1,
    VT_SHORT_OF_ROOM = 2,
};

/* Each of the first four is enough by itself, and is 0 if there is no such value. */
struct vt_remedies {
    uint64_t window_ns;
    unsigned n_vcpus; /* those of the first so many buffers */
    uint64_t buffer_bytes;
    uint64_t room_bytes; /* for all of the window */

    uint64_t memory_bytes; /* that such buffers take */
};

/* Whether some rate is only the least that it can be. */
bool vt_forecast_is_rough(const struct vt_forecast_facts *facts);

unsigned vt_forecast_shortfalls(const struct vt_forecast_facts *facts);

/* The room that all of the window needs, with a margin. */
uint64_t vt_forecast_room_bytes(const struct vt_forecast_facts *facts);

/* With both shortfalls, `buffer_bytes` and `room_bytes` are needed together. */
struct vt_remedies vt_forecast_remedies(const struct vt_forecast_facts *facts, unsigned shortfalls);

/* A warning of one line. The caller frees it. */
char *vt_forecast_explain(const struct vt_forecast_facts *facts, unsigned shortfalls);
