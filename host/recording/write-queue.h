#pragma once

/* One thread that writes a recording's host events, gaps, waits and compressed chunks, so that
 * nothing which drains a ring waits for the disk. It keeps the usual priority. */

#include "decoder/capture/writer.h"
#include "host/recording/work.h"

/* For waits and other rows that have yet to be written. */
#define VT_WRITE_QUEUE_ROWS_BYTES (1u << 20)

typedef struct vt_write_queue vt_write_queue;

struct vt_write_queue *vt_write_queue_new(struct vt_writer *writer, const struct vt_work *work);

/* Waits until all has been written. */
void vt_write_queue_free(struct vt_write_queue *queue);

/* While a window is open, events for which there is no room become a gap. Otherwise they wait. */
void vt_write_queue_set_window(struct vt_write_queue *queue, bool is_open);

/* The events are copied. */
void vt_write_queue_add_events(struct vt_write_queue *queue, unsigned vcpu,
                               const struct vt_capture_event *events, size_t count);

/* Never waits. `cause` must be static. */
void vt_write_queue_add_gap(struct vt_write_queue *queue, unsigned vcpu, const char *cause,
                            uint64_t begin_tsc, uint64_t end_tsc);

/* Both wait for room. The waits are copied, and the row, which is floating, is taken over. */
void vt_write_queue_add_waits(struct vt_write_queue *queue, unsigned vcpu,
                              const struct vt_capture_wait *waits, size_t count);
void vt_write_queue_add_row(struct vt_write_queue *queue, enum vt_table table, GVariant *row);

/* Waits until all of those have been written. */
void vt_write_queue_flush_rows(struct vt_write_queue *queue);

/* Waits for room, and takes over the row that vt_chunk_packer_pack() made of the chunk. */
void vt_write_queue_add_chunk(struct vt_write_queue *queue, const struct vt_chunk *chunk,
                              GVariant *row);

/* Waits while events and gaps take half of their room, so that trace gives way to them. */
void vt_write_queue_yield(struct vt_write_queue *queue);
