#pragma once

/* The sieve takes a raw PT stream, which holds the host and perhaps other tenants, and gives a
 * valid stream for each vCPU of the target that holds nothing else. It reads packets only, never
 * code. docs/recording.md describes the seams that it writes. */

#include "decoder/pt/chunk.h"
#include "decoder/pt/guest-clock.h"
#include "decoder/pt/params.h"

#include <glib.h>

enum vt_scope {
    VT_SCOPE_ALL,
    VT_SCOPE_KERNEL, /* the upper half of the address space */
    VT_SCOPE_USER,
    VT_SCOPE_HOST, /* no PT at all */
};

static inline bool vt_scope_holds(enum vt_scope scope, uint64_t gva)
{
    return scope == VT_SCOPE_ALL || scope == (gva >> 63 ? VT_SCOPE_KERNEL : VT_SCOPE_USER);
}

/* The causes of gaps in a stream. */
#define VT_GAP_BUFFER_FULL "buffer-full"
#define VT_GAP_OVERFLOW "overflow"
#define VT_GAP_BAD_PACKET "bad-packet"
#define VT_GAP_NO_SYNC "no-sync"
#define VT_GAP_NO_PT_IN_VMX "no-pt-in-vmx"
#define VT_GAP_NESTED "nested-guest"
#define VT_GAP_UNKNOWN_OWNER "unknown-owner"

enum vt_owner_kind {
    VT_OWNER_TARGET,
    VT_OWNER_FOREIGN,
    VT_OWNER_NESTED, /* a guest of the target's own */
    VT_OWNER_UNKNOWN,
};

struct vt_owner {
    enum vt_owner_kind kind;
    unsigned vcpu; /* of the TARGET, with its chunks' turn */
    uint64_t turn;
};

/* A guest ran with this VMCS, at some moment between the two times. */
struct vt_span {
    uint64_t vmcs, from_tsc, to_tsc;
    bool by_guest_clock; /* the times rest on a TSC that a guest can set */
};

struct vt_sieve_hooks {
    struct vt_owner (*owner)(void *context, const struct vt_span *span);
    vt_chunk_fn *chunk;
    /* Whatever the target ran in this stream between the two times is missing. */
    void (*gap)(void *context, const char *cause, uint64_t begin_tsc, uint64_t end_tsc);
    /* The target has entered or switched to these page tables. `root` is bits 51:5 of CR3, as in
     * the PIP: only the paging mode tells whether 11:5 are address or PCID. May be NULL. */
    void (*root)(void *context, uint64_t root, uint64_t tsc);
    void *context;
};

typedef struct vt_sieve vt_sieve;

/* `begin_tsc` is when tracing began. */
struct vt_sieve *vt_sieve_new(const struct vt_pt_params *params, enum vt_scope scope,
                              uint64_t begin_tsc, const struct vt_sieve_hooks *hooks);
void vt_sieve_free(struct vt_sieve *sieve);

/* The stream is one thread's, on whichever CPU it ran. Its VMCS can then change with no packet,
 * when the thread comes to a CPU that has it loaded already. */
void vt_sieve_follow_thread(struct vt_sieve *sieve);

/* Before it is fed: a chunk is to have about so much at most, and all that it holds half as much
 * again. Otherwise each vCPU has one of up to twice VT_CHUNK_USUAL_BYTES. */
void vt_sieve_limit_chunks(struct vt_sieve *sieve, size_t most_bytes);

/* Gives KVM's own figures for a vCPU's TSC. */
void vt_sieve_set_guest_clock(struct vt_sieve *sieve, unsigned vcpu,
                              const struct vt_guest_clock *clock);

/* What comes does not follow on the earlier chunks of the vCPUs that have been given a clock. */
void vt_sieve_start_after_gap(struct vt_sieve *sieve);

/* Those figures, or what the stream has taught. */
struct vt_guest_clock vt_sieve_guest_clock(struct vt_sieve *sieve, unsigned vcpu);

/* The stream may be split anywhere. */
void vt_sieve_feed(struct vt_sieve *sieve, const uint8_t *bytes, size_t size_bytes);

/* Bytes are missing here. `cause` must be a static string. */
void vt_sieve_break(struct vt_sieve *sieve, const char *cause);

/* The time of the last packet; 0 if none has told it. */
uint64_t vt_sieve_reached_tsc(const struct vt_sieve *sieve);

/* Hands over the last chunks and gaps, and frees their memory. */
void vt_sieve_finish(struct vt_sieve *sieve, uint64_t end_tsc);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_sieve, vt_sieve_free)
