#pragma once

/* From registers and copied stacks to the addresses of the frames. Stacks, tables and code may hold
 * anything. A word of a stack becomes a frame only if a rule leads to it and it is the address of
 * code. Otherwise the stack ends there, and says why. */

#include "decoder/capture/sample-rows.h"
#include "decoder/unwind/eh-frame.h"
#include "decoder/unwind/orc-search.h"

/* What is known of an address of code. All of it may be 0. */
struct vt_unwind_place {
    struct vt_eh_frame *eh_frame; /* is used only before the next address is located */
    uint64_t bias;                /* of that table's file */
    struct vt_orc_tables *orc;
    const char *function;
    uint64_t function_gva, function_bytes;
};

/* `space` is that of vt_unwinder_unwind(), or NULL for an address of the kernel. The answers for
 * one space must not change. */
struct vt_unwind_source {
    /* Returns whether the address is known to be of code. */
    bool (*locate)(void *context, void *space, uint64_t gva, struct vt_unwind_place *place);
    /* As in struct vt_code_reader. */
    size_t (*read_code)(void *context, void *space, uint64_t gva, uint8_t *bytes,
                        size_t size_bytes);
    void *context;
    bool is_kernel_only; /* a stack is whole where it reaches the program */
};

typedef struct vt_unwinder vt_unwinder;

struct vt_unwinder *vt_unwinder_new(const struct vt_unwind_source *source);
void vt_unwinder_free(struct vt_unwinder *unwinder);

/* Sets the frames of `stack`, which last until the next call, and its end. `registers` has RIP,
 * and may lack RSP. `space` is NULL if the process is unknown. */
void vt_unwinder_unwind(struct vt_unwinder *unwinder, void *space,
                        const struct vt_registers *registers, const struct vt_stack_copy *copy,
                        struct vt_unwound_stack *stack);

/* Whether it has used up its limit of work, and so has cut stacks short. */
bool vt_unwinder_is_exhausted(const struct vt_unwinder *unwinder);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_unwinder, vt_unwinder_free)
