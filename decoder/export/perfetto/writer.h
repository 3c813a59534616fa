#pragma once

/* Private to this folder: writes Perfetto's packets, all on one sequence, and interns their texts.
 *
 * Perfetto sorts packets by time, and those of one time as they are in the file. So only each
 * track's own events need be in order. */

#include "decoder/export/output.h"

/* Of a text that is interned, or of a track with its names: the bytes besides the text. */
#define VT_PERFETTO_TEXT_BYTES 20
#define VT_PERFETTO_TRACK_BYTES 96

/* Perfetto drops the beginning of a slice that lies deeper, and takes its end for another's. */
#define VT_PERFETTO_MAX_DEPTH 512

#define VT_PERFETTO_MAX_ARGUMENTS 32

/* These numbers are Perfetto's. */
enum vt_perfetto_type {
    VT_PERFETTO_BEGIN = 1,
    VT_PERFETTO_END = 2,
    VT_PERFETTO_INSTANT = 3,
};

/* It is a thread if it has a tid, and else a process if it has a pid. 0 is none, of any number. */
struct vt_perfetto_track {
    const char *name;
    uint64_t parent;
    int32_t pid;
    int64_t tid;
    int32_t rank; /* among the children of a track that is neither */
};

struct vt_perfetto_event {
    enum vt_perfetto_type type;
    uint64_t track, ns;
    const char *name, *category; /* may be NULL */
    unsigned n_arguments;
    struct vt_perfetto_argument {
        const char *key, *text;
        uint64_t number;
    } arguments[VT_PERFETTO_MAX_ARGUMENTS];
};

static inline void vt_perfetto_add(struct vt_perfetto_event *event, const char *key,
                                   const char *text, uint64_t number)
{
    g_assert(event->n_arguments < VT_PERFETTO_MAX_ARGUMENTS);
    event->arguments[event->n_arguments++] = (struct vt_perfetto_argument){key, text, number};
}

static inline void vt_perfetto_add_number(struct vt_perfetto_event *event, const char *key,
                                          uint64_t number)
{
    vt_perfetto_add(event, key, NULL, number);
}

/* Adds nothing for a NULL text. */
static inline void vt_perfetto_add_text(struct vt_perfetto_event *event, const char *key,
                                        const char *text)
{
    if (text)
        vt_perfetto_add(event, key, text, 0);
}

typedef struct vt_perfetto vt_perfetto;

/* With no output, it only counts. `unix_ns`, unless it is 0, is the wall-clock time at `ns`. */
struct vt_perfetto *vt_perfetto_new(struct vt_output *output, uint64_t ns, uint64_t unix_ns);
void vt_perfetto_free(struct vt_perfetto *writer);

/* Returns its id; they rise from 1. `ns` is no later than its first event. */
uint64_t vt_perfetto_track(struct vt_perfetto *writer, const struct vt_perfetto_track *track,
                           uint64_t ns);
void vt_perfetto_event(struct vt_perfetto *writer, const struct vt_perfetto_event *event);

uint64_t vt_perfetto_bytes(const struct vt_perfetto *writer);

/* The most that an event like this takes, without its texts, in a file with so many of them. */
uint64_t vt_perfetto_event_bytes(const struct vt_perfetto_event *event, uint64_t n_texts);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_perfetto, vt_perfetto_free)
