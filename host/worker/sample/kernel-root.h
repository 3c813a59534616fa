#pragma once

/* On Intel a sample has neither a stack pointer nor a root. The kernel's stacks can still be found,
 * by its frame pointers and through a root that lasts as long as the kernel does. */

#include "host/worker/guest/tables.h"
#include "hv/sample/sample.h"

/* Its `gpa` is 0 if there is none, or if the kernel has no frame pointers. RBP may then point to
 * any of the guest's data, which is not to be copied. */
struct vt_kernel_root vt_kernel_root_find(struct vt_tables *tables);
