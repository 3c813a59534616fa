#pragma once

/* Reads a capture. The file may come from anywhere, and is treated as hostile. Rows are checked
 * against their checksums as they are read, so a function that passes rows on can fail after the
 * last one, and its caller must then drop what it has made of them. */

#include "decoder/capture/format.h"
#include "decoder/error.h"
#include "decoder/flow/flow.h"

struct vt_gap {
    unsigned vcpu;
    const char *cause; /* interned */
    uint64_t begin_tsc, end_tsc;
};

/* A guest's thread, for as long as it runs one program. */
struct vt_guest_thread {
    int64_t pid, tid;
    char *process, *name; /* may be NULL */
};

struct vt_turn {
    uint64_t tsc;
    int64_t number; /* among the thread's turns, those that were not traced included */
    int32_t thread; /* an index; -1 if unknown */
    uint8_t kind;
};

struct vt_gap_range {
    const struct vt_gap *begin, *end;
};

/* Told how far a pass over the host events of `vcpus` has come. It ends with `done` at `total`. */
struct vt_capture_progress {
    void (*fn)(void *context, size_t done, size_t total); /* may be NULL */
    void *context;
    const GArray *vcpus; /* unsigned, rising */
};

struct sqlite3_stmt;

/* Returns false if the row makes no sense. */
typedef bool vt_capture_row_fn(void *context, struct sqlite3_stmt *row);

struct vt_capture {
    char *path;
    struct vt_capture_info info;
    GArray *vcpus;        /* unsigned, rising */
    GArray *gaps;         /* struct vt_gap */
    GArray *gaps_by_vcpu; /* the same, for vt_gaps_of_vcpu() */
    GPtrArray *warnings;
    char *damage;    /* the warning that an edited file has failed a checksum; or NULL */
    GArray *threads; /* struct vt_guest_thread */
    struct vt_image *image;
    struct vt_capture_progress progress; /* the caller may set it */

    struct sqlite3 *db;
    GBytes *unpacked;               /* what `db` reads, if the file is packed; otherwise NULL */
    struct vt_checksums *checksums; /* NULL in format 1 */
    bool was_rewritten;             /* by SQLite, so a checksum that fails is only a warning */
    GMutex damage_lock, grouping_lock;
    struct vt_vcpu_rows *grouped[VT_N_TABLES]; /* NULL until one vCPU's rows are read */
    GHashTable *spaces, *thread_indexes;       /* by their ids in the file */
};

typedef struct vt_capture vt_capture;

struct vt_capture *vt_capture_open(const char *path, GError **error);

/* For a process that may open no file. The bytes must be of our own writing, and outlast it.
 * Such a process shows no warnings, so a checksum that fails is always an error. */
struct vt_capture *vt_capture_open_bytes(const void *bytes, size_t size_bytes, GError **error);
void vt_capture_close(struct vt_capture *capture);

bool vt_capture_read_chunks(struct vt_capture *capture, unsigned vcpu, vt_chunk_fn *fn,
                            void *context, GError **error);

/* A vCPU's struct vt_chunk in order, without their bytes. */
GArray *vt_capture_list_chunks(struct vt_capture *capture, unsigned vcpu, GError **error);

/* In the order of time, from blocks and rows alike. */
bool vt_capture_read_events(struct vt_capture *capture, unsigned vcpu, vt_capture_event_fn *fn,
                            void *context, GError **error);

/* A vCPU's struct vt_space_switch, and its struct vt_turn, in order. */
GArray *vt_capture_read_residents(struct vt_capture *capture, unsigned vcpu, GError **error);
GArray *vt_capture_read_turns(struct vt_capture *capture, unsigned vcpu, GError **error);

/* The rows of a table as they are, in order: one vCPU's, or with a negative `vcpu` all. */
bool vt_capture_read_rows(struct vt_capture *capture, enum vt_table table, int64_t vcpu,
                          vt_capture_row_fn *fn, void *context, GError **error);

/* Of vCPUs (unsigned) that rise. So it is also the place of one that is among them. */
unsigned vt_vcpus_count_below(const GArray *vcpus, unsigned vcpu);

/* A copy in the order of vCPU and time; and one vCPU's part of such a copy. */
GArray *vt_gaps_sort_by_vcpu(const GArray *gaps);
struct vt_gap_range vt_gaps_of_vcpu(const GArray *sorted, unsigned vcpu);

/* Sets an error that says why, and is false. */
bool vt_capture_fail_damaged(const struct vt_capture *capture, const char *why, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_capture, vt_capture_close)
