#pragma once

#include "decoder/flow/flow.h"

/* What a stream decodes to. */
struct decoded {
    GArray *ips;
    GArray *times; /* of each instruction; only from our engines */
    unsigned errors, gaps;
};

typedef struct decoded decoded;

/* By stock libipt's instruction decoder, with nothing of ours but the bytes of code. */
struct decoded *decode_with_stock_libipt(const uint8_t *bytes, size_t size, struct vt_image *image);

struct decoded *decode_with_engine(enum vt_engine engine, const struct vt_pt_params *params,
                                   const GByteArray *stream, struct vt_image *image);

void decoded_free(struct decoded *flow);

bool same_ips(const struct decoded *a, const struct decoded *b);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(decoded, decoded_free)
