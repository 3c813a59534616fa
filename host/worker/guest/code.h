#pragma once

/* Finds the bytes that a process ran: in RAM, in the agent's files, or in a copy. */

#include "host/worker/guest/census.h"
#include "host/worker/guest/headers.h"
#include "host/worker/guest/modules.h"

struct vt_code {
    struct vt_modules *modules;
    const struct vt_census *census;
    struct vt_headers headers;
    GHashTable *loaded; /* where each frame, and each page of a file, was first put */
    size_t n_pages;
    size_t n_unsteady; /* pages of anonymous code that were wanted in vain */
};

void vt_code_init(struct vt_code *code, struct vt_modules *modules, const struct vt_census *census);
void vt_code_finish(struct vt_code *code);

/* Adds the page to a space that has a struct vt_origin, if it can be trusted. */
void vt_code_load(struct vt_code *code, struct vt_space *space, uint64_t gva);
