#pragma once

/* Decodes streams to learn which code ran, and gives the rows that store that much of an image. */

#include "decoder/capture/chunk-pool.h"
#include "decoder/capture/format.h"
#include "decoder/flow/feeder.h"
#include "decoder/sideband/marks.h"

/* The most that each of a pool's jobs needs: its stack, chunks, batch and tables. */
#define VT_EXECUTED_CODE_JOB_BYTES ((size_t)32 << 20)

typedef struct vt_executed_code vt_executed_code;

struct vt_executed_code *vt_executed_code_new(struct vt_image *image,
                                              const struct vt_pt_params *params);
void vt_executed_code_free(struct vt_executed_code *executed);

/* The caller gives the feeder one vCPU's chunks, and finishes it before it asks for another.
 * `marks`, unless it is NULL, gets that flow's marks; the kernel's symbols must then have been
 * loaded before vt_executed_code_new(). */
struct vt_feeder *vt_executed_code_feeder(struct vt_executed_code *executed,
                                          const struct vt_space_switch *residents,
                                          size_t n_residents, struct vt_marks *marks);

/* The same for streams whose PIPs say which space runs, on all of a pool's jobs, and passing over
 * what a job has seen before. Add one vCPU's chunks after the other's, and drain the pool before
 * the marks or the code are used. `next` is NULL after a vCPU's last. */
void vt_executed_code_add(struct vt_executed_code *executed, struct vt_chunk_pool *pool,
                          const struct vt_packed_chunk *chunk, const struct vt_packed_chunk *next,
                          struct vt_marks *marks);

/* Each struct vt_block that has run, once. */
const GPtrArray *vt_executed_code_blocks(const struct vt_executed_code *executed);

/* Gives every space, and of their pages, maps, modules and symbols, those that ran. Of a page that
 * may hold data, it gives only the bytes that ran. */
void vt_executed_code_store(struct vt_executed_code *executed, vt_row_fn *fn, void *context);

/* Gives just the row of a space, if that has code. */
void vt_executed_code_store_space(const struct vt_space *space, vt_row_fn *fn, void *context);

/* Has the store name these addresses of the kernel too. They must last until then. */
void vt_executed_code_want_sites(struct vt_executed_code *executed, const uint64_t *gvas,
                                 size_t count);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_executed_code, vt_executed_code_free)
