#pragma once

/* The steps of a flow: blocks of instructions that ran one after another, and events. */

#include "decoder/image/image.h"
#include "decoder/pt/packet.h"

/* For a block, what its last instruction is. */
enum vt_step_kind {
    /* These need no packet. */
    VT_STEP_PLAIN,
    VT_STEP_SET_CR3,
    VT_STEP_SET_VMCS,
    VT_STEP_JUMP,
    VT_STEP_CALL,

    VT_STEP_CONDITIONAL,
    VT_STEP_RETURN,
    VT_STEP_INDIRECT_JUMP,
    VT_STEP_INDIRECT_CALL,
    VT_STEP_FAR_JUMP,
    VT_STEP_FAR_CALL, /* also SYSCALL and INT */
    VT_STEP_FAR_RETURN,

    /* Events, which have no instructions. */
    VT_STEP_RESUME,    /* tracing goes on at `ip`, as at a VM entry */
    VT_STEP_SUSPEND,   /* tracing stops before `ip`; that is 0 if the last branch stopped it */
    VT_STEP_INTERRUPT, /* the flow is diverted before `ip` */
    VT_STEP_SPACE,     /* what follows runs in `space` */
    VT_STEP_GAP,       /* trace was lost */
    VT_STEP_NO_CODE,   /* decode errors at `ip`; the flow picks up at a later PSB */
    VT_STEP_MISMATCH,
};

struct vt_block {
    uint64_t ip, next_ip;
    uint64_t target_ip;     /* of a direct branch */
    struct vt_space *space; /* of a block, its home */
    uint8_t kind, mode;
    uint8_t n_instructions;
    bool is_prefix;            /* of a longer block, which an event cut short */
    struct vt_block *links[2]; /* the fast engine's: where it last fell through and branched to */
    void *note;                /* the consumer's */
    const uint8_t *lengths;
};

/* Each block of an image, decoded once. A block ends at a branch or with its page. */
typedef struct vt_blocks vt_blocks;

struct vt_blocks *vt_blocks_new(struct vt_image *image);
void vt_blocks_free(struct vt_blocks *blocks);

/* NULL if there is no instruction at `ip`. */
struct vt_block *vt_blocks_get(struct vt_blocks *blocks, struct vt_space *space, uint64_t ip,
                               enum vt_exec_mode mode);

/* The first `n_instructions` of a block, which has more. */
struct vt_block *vt_blocks_prefix(struct vt_blocks *blocks, const struct vt_block *block,
                                  unsigned n_instructions);

/* How many of the block's instructions come before `ip`; -1 if none of them begins there. */
int vt_block_index_of(const struct vt_block *block, uint64_t ip);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_blocks, vt_blocks_free)
