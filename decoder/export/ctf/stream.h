#pragma once

/* Private to this folder: a file of CTF packets. Their layout is that of metadata.c: little-endian,
 * with no padding. Babeltrace's writer library takes some ten times as long for an event as
 * decoding and writing it does here. */

#include "decoder/export/output.h"

/* Those of one trace, each of which needs an id of its own. */
struct vt_ctf_streams {
    struct vt_output *folder;
    uint32_t count;
};

struct vt_ctf_stream {
    struct vt_output *file;
    uint32_t id;
    GString *events; /* of the next packet */
    uint64_t begin_ns, end_ns;
};

/* Its file is PART_NUMBER. */
struct vt_ctf_stream *vt_ctf_stream_new(struct vt_ctf_streams *streams, const char *part,
                                        unsigned number);

/* Writes the last packet. */
void vt_ctf_stream_close(struct vt_ctf_stream *stream);

/* The bytes are those that follow an event's time. That may not be before the stream's `end_ns`. */
void vt_ctf_stream_add(struct vt_ctf_stream *stream, uint64_t ns, const void *bytes,
                       size_t size_bytes);

static inline void vt_ctf_put(GString *bytes, uint64_t number, size_t size_bytes)
{
    uint64_t little = GUINT64_TO_LE(number);

    g_string_append_len(bytes, (const char *)&little, (gssize)size_bytes);
}

/* No text is empty: for one that is, Babeltrace 2.0.4 prints that of an earlier event. */
static inline void vt_ctf_put_text(GString *bytes, const char *text)
{
    g_string_append_c(g_string_append(bytes, text && *text ? text : "-"), '\0');
}
