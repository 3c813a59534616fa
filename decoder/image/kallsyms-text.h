#pragma once

#include "decoder/image/module.h"

/* Adds the functions of a listing in the form of /proc/kallsyms. */
void vt_module_add_kallsyms(struct vt_module *module, const char *text);

/* Reads such a listing. Fails if it has no function's address. */
char *vt_kallsyms_load(const char *path, GError **error);
