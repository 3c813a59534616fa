#pragma once

/* Which function each instruction is in. */

#include "decoder/flow/flow.h"

/* What some functions do to a stack. */
enum vt_trait {
    VT_TRAIT_STUB = 1 << 0,         /* it only leads on: a PLT entry or a thunk */
    VT_TRAIT_DROPS_RETURN = 1 << 1, /* it returns for its caller */
    VT_TRAIT_SETS_JUMP = 1 << 2,
    VT_TRAIT_UNWINDS = 1 << 3,
    VT_TRAIT_RESUMES = 1 << 4,    /* the unwinding, after a cleanup */
    VT_TRAIT_INTERRUPTS = 1 << 5, /* if a trap leads to it */
    VT_TRAIT_RETURNS = 1 << 6,    /* a thunk that stands for a return */
    /* Under FRED all events have one entry, which calls this function for an interrupt. */
    VT_TRAIT_TAKES_INTERRUPT = 1 << 7,
    VT_TRAIT_SWITCHES = 1 << 8, /* to another stack of the program's own */
};

/* All the code of a module that has no symbol counts as one function, with no name. So do its
 * stubs that have none. */
struct vt_function {
    const char *name;   /* demangled; MODULE+0xOFFSET if only its bounds are known; or NULL */
    const char *module; /* interned; may be NULL */
    const char *symbol; /* as the module has it; may be NULL or empty */
    int64_t module_id;
    uint64_t address;
    unsigned traits;
    unsigned index; /* among those of its capture or its profile */
};

/* Stands for any number of frames, or none, that a trace cannot tell. It runs no instruction. */
extern const struct vt_function vt_unknown_callers;

/* Whether it is that, or a profile's copy of it. */
static inline bool vt_function_is_unknown_callers(const struct vt_function *function)
{
    return function->module_id < 0 && function->address == UINT64_MAX;
}

/* A run of a block's instructions within one function. */
struct vt_piece {
    const struct vt_function *function;
    const struct vt_function *before; /* that of the byte before it */
    /* May be NULL. The code looks like a stub, and is one if the flow comes from elsewhere. */
    const struct vt_piece *as_stub;
    uint8_t n_instructions;
    bool at_entry; /* or in the padding before that */
    bool follows_call;
    bool is_last;
};

/* Any thread may ask. */
typedef struct vt_functions vt_functions;

struct vt_functions *vt_functions_new(struct vt_image *image);
void vt_functions_free(struct vt_functions *functions);

const struct vt_function *vt_functions_at(struct vt_functions *functions, struct vt_space *space,
                                          uint64_t gva);

const struct vt_piece *vt_functions_split(struct vt_functions *functions, struct vt_block *block);

/* A block's pieces, in order; for an event, one of no instructions. They are kept in its note. */
static inline const struct vt_piece *vt_functions_of(struct vt_functions *functions,
                                                     struct vt_block *block)
{
    const struct vt_piece *pieces = block->note;

    return G_LIKELY(pieces) ? pieces : vt_functions_split(functions, block);
}

/* Calls within nameless code get no frames, since nothing tells where its functions are. */
static inline bool vt_function_has_bounds(const struct vt_function *function)
{
    return function->name || function->traits;
}

/* Whether two are one function, or the parts into which the compiler has split one. */
bool vt_function_is_kin(const struct vt_function *a, const struct vt_function *b);

/* Whether a user means this function: by its symbol, its name, or that without its parameters. */
bool vt_function_is_called(const struct vt_function *function, const char *name);

/* An order that does not depend on when they were met. */
int vt_function_compare(const struct vt_function *a, const struct vt_function *b);

/* NULL if it has a name. */
const char *vt_function_why_unknown(const struct vt_function *function);

/* The name of the function there, or NULL. The caller frees it. */
char *vt_place_name(const struct vt_place *place);

/* A C++ or Rust name as its source has it, or else a copy. The caller frees it. */
char *vt_demangle(const char *name);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_functions, vt_functions_free)
