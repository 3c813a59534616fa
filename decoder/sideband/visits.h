#pragma once

/* Finds, from packets alone, when a vCPU ran user code under which root. */

#include "decoder/pt/chunk.h"
#include "decoder/pt/params.h"

/* User code ran without a break. Each time lags by up to an MTC period. */
struct vt_visit {
    uint64_t root;
    uint64_t entered_tsc; /* when the root was last loaded */
    uint64_t first_tsc, last_tsc;
};

typedef void vt_visit_fn(void *context, unsigned vcpu, const struct vt_visit *visit);

/* The chunk is one of the sieve's. */
void vt_visits_find(const struct vt_chunk *chunk, const struct vt_pt_params *params,
                    vt_visit_fn *fn, void *context);
