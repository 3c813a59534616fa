#pragma once

/* Reads the symbol tables that a running Linux keeps of its modules. It needs neither the symbols
 * of the kernel's data nor the layout of struct module, which differs with the version, the
 * configuration and RANDSTRUCT. */

#include "decoder/image/kernel-layout.h"
#include "decoder/image/module.h"

enum vt_module_list {
    VT_MODULE_LIST_NONE, /* there are no modules, or no list could be found */
    VT_MODULE_LIST_PARTIAL,
    VT_MODULE_LIST_WHOLE,
};

/* Adds the modules' functions to `loaded`. `kernel` has the kernel's own, sorted. The memory may
 * hold anything and change meanwhile: at most 4,096 modules and 64 MiB are read. */
enum vt_module_list vt_module_kallsyms_read(const struct vt_module *kernel, vt_kernel_read_fn *read,
                                            void *context, struct vt_module *loaded);

struct vt_loaded_module {
    uint64_t list_gva;           /* of its entry in the list, within its struct module */
    uint64_t first_gva, end_gva; /* of its functions */
};

/* The struct vt_loaded_module of those that could be read, within the same limits. */
GArray *vt_module_kallsyms_list(const struct vt_module *kernel, vt_kernel_read_fn *read,
                                void *context);
