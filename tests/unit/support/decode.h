#pragma once

#include "decoder/flow/feeder.h"

/* What a stream decodes to. */
struct decoded {
    GArray *ips;
    GArray *times;  /* of each instruction; only from our engines */
    GArray *breaks; /* unsigned: how many instructions came before each error; likewise */
    unsigned errors, gaps, resumes, runs;
};

typedef struct decoded decoded;

/* By stock libipt's instruction decoder, with nothing of ours but the bytes of code. */
struct decoded *decode_with_stock_libipt(const uint8_t *bytes, size_t size, struct vt_image *image);

struct decoded *decode_with_engine(enum vt_engine engine, const struct vt_pt_params *params,
                                   const GByteArray *stream, struct vt_image *image);

/* Cuts the stream at the first PSB after each `chunk_bytes`. */
struct decoded *decode_in_chunks(enum vt_engine engine, struct vt_codebook *book,
                                 const GByteArray *stream, size_t chunk_bytes);

/* Cuts it into VT_FLOW_MAX_TOGETHER chunks at most, and reads those together. */
struct decoded *decode_together(struct vt_codebook *book, const GByteArray *stream);

void decoded_free(struct decoded *flow);

bool same_ips(const struct decoded *a, const struct decoded *b);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(decoded, decoded_free)
