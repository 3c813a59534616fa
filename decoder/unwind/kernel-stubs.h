#pragma once

/* Rules for two busy places in Linux for which its own tables have none: the two ends of a system
 * call, and retpolines. */

#include "decoder/unwind/frame-pointer.h"

/* Whether a function's name is that of a part of the entry code for system calls. */
bool vt_kernel_stub_is_syscall(const char *function);
bool vt_kernel_stub_is_interrupt_return(const char *function);

/* For a frame that is not in a call. NULL if the function is no such stub. */
struct vt_frame_rule *vt_kernel_stub_rule(const struct vt_code_reader *reader, const char *function,
                                          uint64_t function_gva, uint64_t gva);
