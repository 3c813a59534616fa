#pragma once

/* Compresses into an output, which keeps any failure. */

#include "decoder/export/output.h"

struct vt_gzip *vt_gzip_new(struct vt_output *output);
void vt_gzip_write(struct vt_gzip *gzip, const void *bytes, size_t size_bytes);

/* Ends the stream, and frees it. */
void vt_gzip_finish(struct vt_gzip *gzip);
