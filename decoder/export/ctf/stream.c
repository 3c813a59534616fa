#include "decoder/export/ctf/stream.h"

#define MAGIC 0xc1fc1fc1
#define HEAD_BYTES 44

/* Readers seek by packets. */
#define PACKET_BYTES (64 << 10)

struct vt_ctf_stream *vt_ctf_stream_new(struct vt_ctf_streams *streams, const char *part,
                                        unsigned number)
{
    struct vt_ctf_stream *stream = g_new0(struct vt_ctf_stream, 1);
    g_autofree char *name = g_strdup_printf("%s_%u", part, number);

    stream->file = vt_output_add(streams->folder, name);
    stream->id = streams->count++;
    stream->events = g_string_new(NULL);
    return stream;
}

static void write_packet(struct vt_ctf_stream *stream)
{
    g_autoptr(GString) head = g_string_sized_new(HEAD_BYTES);
    uint64_t size_bits = 8 * (HEAD_BYTES + stream->events->len);

    vt_ctf_put(head, MAGIC, 4);
    vt_ctf_put(head, 0, 4);
    vt_ctf_put(head, stream->id, 4);
    vt_ctf_put(head, stream->begin_ns, 8);
    vt_ctf_put(head, stream->end_ns, 8);
    vt_ctf_put(head, size_bits, 8);
    vt_ctf_put(head, size_bits, 8);
    vt_output_write(stream->file, head->str, head->len);
    vt_output_write(stream->file, stream->events->str, stream->events->len);
    g_string_truncate(stream->events, 0);
}

void vt_ctf_stream_close(struct vt_ctf_stream *stream)
{
    write_packet(stream);
    vt_output_close(stream->file);
    g_string_free(stream->events, true);
    g_free(stream);
}

void vt_ctf_stream_add(struct vt_ctf_stream *stream, uint64_t ns, const void *bytes,
                       size_t size_bytes)
{
    if (stream->events->len >= PACKET_BYTES)
        write_packet(stream);
    if (!stream->events->len)
        stream->begin_ns = ns;
    stream->end_ns = ns;
    vt_ctf_put(stream->events, ns, 8);
    g_string_append_len(stream->events, bytes, (gssize)size_bytes);
}
