#pragma once

/* Writes a capture under a temporary name, mode 0600, and renames it when it is whole. Any thread
 * may add to it. The first failure is kept, and what is added after it is dropped. */

#include "decoder/capture/chunk-packer.h"
#include "decoder/capture/format.h"
#include "decoder/error.h"
#include "decoder/pt/chunk.h"

typedef struct vt_writer vt_writer;

struct vt_writer *vt_writer_create(const char *path, GError **error);

/* Takes this much of the disk now, and keeps the file within it: first trace is dropped, then code.
 * It may be called again, with more. */
bool vt_writer_reserve(struct vt_writer *writer, uint64_t limit_bytes, GError **error);

/* Whether the window should end, so that the rest has room. */
bool vt_writer_is_full(const struct vt_writer *writer);

/* From now on, trace takes only a part of the limit, and its loss does not end the window. */
void vt_writer_keep_room_for_events(struct vt_writer *writer);

struct vt_writer_usage {
    uint64_t limit_bytes; /* 0 if there is none */
    uint64_t used_bytes;
    uint64_t room_bytes; /* until the window should end; without a limit, the disk's */
    uint64_t trace_bytes, most_trace_bytes;
    uint64_t plain_trace_bytes; /* what `trace_bytes` expand to */
    bool has_dropped_trace;
};

struct vt_writer_usage vt_writer_usage(const struct vt_writer *writer);

/* The limit under which a window can store so much. */
uint64_t vt_writer_limit_for(uint64_t window_bytes);

/* Removes the file, unless it was committed. */
void vt_writer_free(struct vt_writer *writer);

/* A vt_row_fn on a writer. The row must have its table's type. */
void vt_writer_add_row(void *pointer, enum vt_table table, GVariant *row);

/* Takes over the row that vt_chunk_packer_pack() has made of the chunk. */
void vt_writer_add_packed_chunk(struct vt_writer *writer, const struct vt_chunk *chunk,
                                GVariant *packed);

/* A vt_chunk_fn. */
void vt_writer_add_chunk(void *writer, const struct vt_chunk *chunk);

/* What the writer holds of a vCPU's events; and what a thread takes for a moment to compress them.
 */
#define VT_WRITER_EVENT_BYTES_PER_VCPU (64u << 10)
#define VT_WRITER_EVENT_BYTES_PER_THREAD (512u << 10)

/* One vCPU's come from one thread at a time, which packs and compresses them. They are stored as
 * each block fills, and the rest at the commit. */
void vt_writer_add_events(struct vt_writer *writer, unsigned vcpu,
                          const struct vt_capture_event *events, size_t count);

struct vt_capture_wait {
    uint64_t begin_tsc, end_tsc;
    int cpu;
    int holder; /* -1 if unknown */
};

void vt_writer_add_waits(struct vt_writer *writer, unsigned vcpu,
                         const struct vt_capture_wait *waits, size_t count);

/* Some waits between the two times are not stored. Call it once at most for each cause. */
void vt_writer_note_missing_waits(struct vt_writer *writer, const char *cause, uint64_t since_tsc,
                                  uint64_t until_tsc);

/* Gives each row of `waits` and `siblings` the holder `ids[holder]`, and sums the rows of
 * `siblings` that have the same vCPU and holder. */
void vt_writer_merge_holders(struct vt_writer *writer, const int *ids);

void vt_writer_add_stream(struct vt_writer *writer, unsigned vcpu);
void vt_writer_add_gap(struct vt_writer *writer, unsigned vcpu, const char *cause,
                       uint64_t begin_tsc, uint64_t end_tsc);

/* Warnings are stored, and kept for the caller to show too. */
void vt_writer_warn(struct vt_writer *writer, const char *format, ...) G_GNUC_PRINTF(2, 3);
GPtrArray *vt_writer_warnings(struct vt_writer *writer);

bool vt_writer_has_failed(struct vt_writer *writer);

/* When the last gap in any vCPU's trace ends; 0 if there is none. */
uint64_t vt_writer_lost_tsc(struct vt_writer *writer);

/* A CPU's sieve knows only its own losses. Once all chunks and gaps are in, this breaks the flow
 * where a vCPU moved between CPUs across a gap, or outside the time in which all were traced. */
void vt_writer_mark_broken_moves(struct vt_writer *writer, uint64_t begin_tsc, uint64_t end_tsc);

/* Turns a vCPU's trace between the two times into a gap, with the rest of the chunks that hold it.
 * `cause` is one of our own constants. */
void vt_writer_drop_trace(struct vt_writer *writer, unsigned vcpu, const char *cause,
                          uint64_t begin_tsc, uint64_t end_tsc);

/* Reads back a vCPU's chunks, once no other thread adds any. */
void vt_writer_read_chunks(struct vt_writer *writer, unsigned vcpu, vt_chunk_fn *fn, void *context);

/* A chunk without its bytes. Its id may go to another once it has been dropped. */
struct vt_listed_chunk {
    struct vt_chunk chunk;
    int64_t id;
};

/* These two may be called while chunks are added. The first gives the struct vt_listed_chunk whose
 * ids are above `after_id`, by id. The second gives a frame as it is stored, or an empty one. */
GArray *vt_writer_list_chunks(struct vt_writer *writer, int64_t after_id);
GBytes *vt_writer_read_frame(struct vt_writer *writer, int64_t id);

/* Drops the rows that describe code, other than warnings. */
void vt_writer_forget_code(struct vt_writer *writer);

/* Returns the packed profile of the capture that a descriptor holds; or NULL. */
typedef GBytes *vt_profile_fn(void *context, int capture_fd);

/* Has the commit add a profile, if there is one and it fits. `fn` sees all the rest. */
void vt_writer_want_profile(struct vt_writer *writer, vt_profile_fn *fn, void *context);

/* Has the commit compress the whole file. */
void vt_writer_want_packing(struct vt_writer *writer);

bool vt_writer_commit(struct vt_writer *writer, const struct vt_capture_info *info, GError **error);

/* Copies a capture of our own making, with another description. The other rows keep their
 * checksums, so a reader of the copy finds any damage that the original had. */
bool vt_capture_copy(const char *from, const char *to, const struct vt_capture_info *info,
                     GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_writer, vt_writer_free)
