#pragma once

/* What the packets of one chunk say without any code: when user code ran under which root, and
 * which watched functions of the kernel ran. It needs no other chunk, so any thread can make it as
 * soon as the chunk is there. */

#include "decoder/pt/chunk.h"
#include "decoder/pt/params.h"
#include "decoder/sideband/watched.h"

/* User code ran without a break. Each time lags by up to an MTC period. */
struct vt_visit {
    uint64_t root;
    uint64_t entered_tsc; /* when the root was last loaded */
    uint64_t first_tsc, last_tsc;
};

struct vt_watched_run {
    enum vt_watched_kind kind;
    uint64_t root, tsc;
    uint64_t left_user_gva; /* where an event last left user code; 0 if in an earlier chunk */
};

struct vt_survey {
    struct vt_chunk chunk; /* without its bytes */
    GArray *visits;        /* struct vt_visit */
    GArray *runs;          /* struct vt_watched_run */

    /* Whether a PIP had a root; had none, as out of reset; had none after one that had. */
    bool has_root, lacks_root, loses_root;
    bool is_cut_short; /* the packets from `last_tsc` on could not be read */
    uint64_t last_tsc, left_user_gva, left_user_root; /* at its end */
};

typedef struct vt_survey vt_survey;

/* The chunk is one of the sieve's. */
struct vt_survey *vt_survey_new(const struct vt_chunk *chunk, const struct vt_pt_params *params,
                                const struct vt_watched *watched);
void vt_survey_free(struct vt_survey *survey);

/* The memory that it holds. */
size_t vt_survey_bytes(const struct vt_survey *survey);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_survey, vt_survey_free)
