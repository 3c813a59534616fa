#pragma once

/* Sums VM exits by reason, and by reason and the guest code that they came from. */

#include "decoder/analysis/exits/exits.h"

struct vt_exit_row {
    const char *reason;
    struct vt_site site;
    uint64_t ip; /* 0 unless they all came from one address */
    uint64_t count, cost_ticks, max_cost_ticks;

    uint64_t key_ip; /* private */
};

struct vt_exit_rows {
    GPtrArray *reasons, *sites; /* struct vt_exit_row, by falling cost; a reason has no site */
    struct vt_exit_row sum;
};

typedef struct vt_exit_rows vt_exit_rows;

struct vt_exit_rows *vt_exit_rows_read(struct vt_capture *capture,
                                       const struct vt_selection *selection,
                                       const struct vt_decoding *decoding, GError **error);
void vt_exit_rows_free(struct vt_exit_rows *rows);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_exit_rows, vt_exit_rows_free)
