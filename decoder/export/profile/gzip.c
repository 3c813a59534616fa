#include "decoder/export/profile/gzip.h"

#include <errno.h>
#include <zlib.h>

#define BUFFER_BYTES 65536
/* The largest window, with gzip's header in place of zlib's; and zlib's usual use of memory. */
#define WINDOW_BITS (MAX_WBITS + 16)
#define MEMORY_LEVEL 8

struct vt_gzip {
    struct vt_output *output;
    z_stream stream;
    GByteArray *pending; /* zlib is slow with small pieces */
};

struct vt_gzip *vt_gzip_new(struct vt_output *output)
{
    struct vt_gzip *gzip = g_new0(struct vt_gzip, 1);

    gzip->output = output;
    gzip->pending = g_byte_array_new();
    if (deflateInit2(&gzip->stream, Z_BEST_SPEED, Z_DEFLATED, WINDOW_BITS, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        vt_output_fail(output, ENOMEM);
    return gzip;
}

static void drain(struct vt_gzip *gzip, int flush)
{
    z_stream *stream = &gzip->stream;
    uint8_t buffer[BUFFER_BYTES];

    stream->next_in = gzip->pending->data;
    stream->avail_in = gzip->pending->len;
    for (stream->avail_out = 0; !stream->avail_out && !vt_output_has_failed(gzip->output);) {
        stream->next_out = buffer;
        stream->avail_out = sizeof buffer;
        deflate(stream, flush);
        vt_output_write(gzip->output, buffer, sizeof buffer - stream->avail_out);
    }
    g_byte_array_set_size(gzip->pending, 0);
}

void vt_gzip_write(struct vt_gzip *gzip, const void *bytes, size_t size_bytes)
{
    if (g_byte_array_append(gzip->pending, bytes, size_bytes)->len >= BUFFER_BYTES)
        drain(gzip, Z_NO_FLUSH);
}

void vt_gzip_finish(struct vt_gzip *gzip)
{
    drain(gzip, Z_FINISH);
    deflateEnd(&gzip->stream);
    g_byte_array_unref(gzip->pending);
    g_free(gzip);
}
