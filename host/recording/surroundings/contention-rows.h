#pragma once

/* Stores what a struct vt_contention tells, as it comes, in the tables `waits` and `siblings`. */

#include "host/recording/surroundings/contention.h"
#include "host/recording/surroundings/holders.h"
#include "host/recording/write-queue.h"

/* The most that it holds. */
#define VT_CONTENTION_ROWS_BYTES_PER_VCPU (16u << 10)

typedef struct vt_contention_rows vt_contention_rows;

/* The contenders are the VM's vCPUs. */
struct vt_contention_rows *vt_contention_rows_new(const struct vt_vm *vm,
                                                  struct vt_holders *holders,
                                                  struct vt_write_queue *queue);

struct vt_contention_listener vt_contention_rows_listener(struct vt_contention_rows *rows);

/* Stores the rest, and frees it. */
void vt_contention_rows_close(struct vt_contention_rows *rows);
