#pragma once

/* Rules for code that has no table: Go, JITs, BPF programs, and kernels without ORC.
 *
 * Following RBP blindly skips the caller of a function that has not set up its frame, or never
 * does. So the code is followed from the address on, until it shows where its return address is. */

#include "decoder/unwind/rule.h"

struct vt_code_reader {
    /* Copies code, up to the first byte that is unknown or the end of the page. Returns how much.
     */
    size_t (*read)(void *context, uint64_t gva, uint8_t *bytes, size_t size_bytes);
    /* Whether a jump there is a return, as to Linux's return thunks. */
    bool (*is_return_thunk)(void *context, uint64_t gva);
    void *context;
};

struct vt_code_position {
    uint64_t gva; /* of the next instruction to run */
    bool is_in_call;
    uint64_t function_gva, function_bytes; /* 0 if unknown */
};

/* NULL if the code does not show it. Each instruction is taken from `*budget`. */
struct vt_frame_rule *vt_frame_pointer_rule(const struct vt_code_reader *reader,
                                            const struct vt_code_position *position,
                                            int64_t *budget);

/* For a frame that is not in a call, and whose stack pointer is unknown: the same as `rule`, which
 * came from the code, in terms of RBP. NULL unless the function's own frame is set up there. */
struct vt_frame_rule *vt_frame_pointer_rule_by_bp(const struct vt_code_reader *reader,
                                                  const struct vt_code_position *position,
                                                  const struct vt_frame_rule *rule,
                                                  int64_t *budget);

enum vt_call_verdict {
    VT_CALL_UNKNOWN, /* the code is not there */
    VT_CALL_FOUND,
    VT_CALL_NONE,
};

/* Whether a call may end at the address. */
enum vt_call_verdict vt_code_follows_call(const struct vt_code_reader *reader, uint64_t gva);

/* The target of the direct call that ends at the address, or 0. */
uint64_t vt_code_direct_callee(const struct vt_code_reader *reader, uint64_t gva);

/* Whether these bytes, of which there are up to 15, lie at the address. */
bool vt_code_has(const struct vt_code_reader *reader, uint64_t gva, const char *wanted);

bool vt_code_follows_syscall(const struct vt_code_reader *reader, uint64_t gva);

/* The rule for the code that a signal handler returns to, if the address has that; or NULL. */
struct vt_frame_rule *vt_code_signal_rule(const struct vt_code_reader *reader, uint64_t gva);
