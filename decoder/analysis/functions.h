#pragma once

/* Which function each instruction is in. */

#include "decoder/flow/block.h"

/* All the code of a module that has no symbol counts as one function, with no name. */
struct vt_function {
    const char *name;   /* demangled; MODULE+0xOFFSET if only its bounds are known; or NULL */
    const char *module; /* may be NULL */
    void *note;         /* the consumer's */
};

/* A run of a block's instructions within one function. */
struct vt_piece {
    struct vt_function *function;
    uint8_t n_instructions;
    bool at_entry;
    bool is_last;
};

typedef struct vt_functions vt_functions;

struct vt_functions *vt_functions_new(struct vt_image *image);
void vt_functions_free(struct vt_functions *functions);

/* A piece of no instructions, for the address. */
struct vt_piece vt_functions_at(struct vt_functions *functions, struct vt_space *space,
                                uint64_t gva);

const struct vt_piece *vt_functions_split(struct vt_functions *functions, struct vt_block *block);

/* The block's pieces, in order. They are kept in its note. */
static inline const struct vt_piece *vt_functions_of(struct vt_functions *functions,
                                                     struct vt_block *block)
{
    return G_LIKELY(block->note) ? block->note : vt_functions_split(functions, block);
}

/* A C++ or Rust name as its source has it, or else a copy. The caller frees it. */
char *vt_demangle(const char *name);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_functions, vt_functions_free)
