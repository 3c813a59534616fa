#pragma once

/* The socket between the privileged parent and its worker. A message is a kind and a GVariant,
 * whose parser is safe on any bytes. After the job, the worker asks and the parent answers. */

#include "decoder/capture/format.h"
#include "decoder/pt/sieve.h"

/* The worker is this program, started under this name with these descriptors. */
#define VT_WORKER_NAME "virt-trace-worker"
#define VT_WORKER_LINK_FD 3
#define VT_WORKER_AGENT_FD 4

/* How the warnings begin that a window of samples was too long for the worker. */
#define VT_WORKER_LOG_LOST "the guest's log lost records"
#define VT_WORKER_BACKLOG_FULL "the samples outgrew the worker's memory"

/* Of the worker's messages. */
#define VT_LINK_MAX_BYTES (64u << 10)
#define VT_LINK_MAX_DIGESTS 1024u
#define VT_LINK_MAX_PAGES 256u

enum vt_message {
    /* Kinds below this are rows of that table, which get no answer. */
    VT_MESSAGE_JOB = VT_N_CODE_TABLES, /* to the worker: struct vt_worker_job, vCPUs' ids, a
                                          function's name, kallsyms */
    VT_MESSAGE_READ,                   /* a gpa; the answer is PAGE */
    VT_MESSAGE_PAGE,                   /* empty if it is not there */
    VT_MESSAGE_READ_PAGES, /* their gpas; the answer is PAGE, with zeros where one is missing */
    VT_MESSAGE_DIGEST,     /* the gpas of pages; the answer is DIGESTS */
    VT_MESSAGE_DIGESTS,    /* a struct vt_digest for each */
    VT_MESSAGE_READY,      /* the window may open; with the function's addresses and sizes */
    VT_MESSAGE_WAIT,       /* the answer is ROOTS, once there are any */
    VT_MESSAGE_ROOTS,      /* each with a time at which it ran; none if the window has closed */
    VT_MESSAGE_WHEN,       /* the answer is WINDOW, once that has closed */
    VT_MESSAGE_WINDOW,     /* its first and last times, some struct vt_guest_clock, and sites */
    VT_MESSAGE_READ_ROW,   /* a gpa and a count; the answer is PAGE, with zeros where one is missing
                              or slow to read */
    VT_MESSAGE_POLL,       /* as WAIT, for at most so many microseconds; the answer is NEWS */
    VT_MESSAGE_NEWS,    /* whether the window has closed; whether to put off copying; any roots */
    VT_MESSAGE_LIST,    /* an id; the answer is CHUNKS */
    VT_MESSAGE_CHUNKS,  /* each struct vt_listed_chunk after that one */
    VT_MESSAGE_FETCH,   /* an id; the answer is FRAME */
    VT_MESSAGE_FRAME,   /* the chunk as it is stored; empty if it has gone */
    VT_MESSAGE_RECALL,  /* a key; the answer is TEXT */
    VT_MESSAGE_TEXT,    /* what this VM's cache has there; or nothing */
    VT_MESSAGE_KEEP,    /* a key and the next piece for it; with none after the last */
    VT_MESSAGE_RESET,   /* whether the worker has seen one; the answer, whether either side has */
    VT_MESSAGE_LOST,    /* both ways; the answer is when the last gap ends, or 0 */
    VT_MESSAGE_TAKE,    /* the answer is SAMPLES */
    VT_MESSAGE_SAMPLES, /* the oldest that are pending: each struct vt_sample, with its stacks */
    VT_MESSAGE_ALIVE,   /* it is not hung, though it may wait for the agent again */
    VT_MESSAGE_KERNEL_ROOT, /* a struct vt_kernel_root, before READY */
    VT_MESSAGE_DONE,
    VT_N_MESSAGES,
};

/* The most in one message of samples. */
#define VT_LINK_SAMPLES_BYTES (1u << 20)

struct vt_vcpu_id {
    uint32_t index;
    int32_t tid;
    int64_t apic_id; /* -1 if unknown */
};

struct vt_worker_job {
    struct vt_pt_params params;
    uint64_t tsc_hz;
    enum vt_scope scope;
    unsigned n_jobs;        /* the most that there is memory for */
    uint64_t queue_bytes;   /* of samples that the worker has yet to take */
    uint64_t backlog_bytes; /* of those that it holds until the window has closed */
    bool has_agent;
    bool copies_code; /* of processes as they run: the roots come then, and there is time for it */
    bool lacks_vcpus; /* only some are traced */
    bool is_round;    /* its trace is many short windows */
    bool is_ring;     /* its trace comes only after the window */
    bool without_pt;  /* there is no trace, and only sites are named */
    bool is_sampled;  /* there is no trace, and samples are unwound */
    bool finds_spins; /* in the code at those samples */
    bool wants_root;  /* of the kernel, since those samples will have none */
    bool list_functions; /* instead of following a window */
};

/* `body` may be floating, or NULL for a message without one. */
bool vt_link_send(int fd, unsigned kind, GVariant *body);

/* Returns the body, which has its kind's type; NULL if the peer has gone, is silent for longer than
 * the socket's time-out, or sends more than `max_bytes` or nonsense. */
GVariant *vt_link_receive(int fd, size_t max_bytes, unsigned *kind);

/* A floating "ay". */
GVariant *vt_link_bytes(const void *bytes, size_t size);
