#pragma once

/* A request as its author writes it. docs/fleet.md describes the keys. */

#include "host/fleet/message.h"

struct vt_document {
    json_object *source; /* which holds the texts */
    const char *id;      /* may be NULL, as may these two */
    const char *scope, *reason;
    GArray *selector;
    bool is_profile, is_snapshot;
    int64_t window_ns, deadline_ns;
    unsigned max_vms; /* 0 if there is none, or if it is given as */
    double max_share;
};

typedef struct vt_document vt_document;

/* A key that is unknown is an error for an author. In a stored one, it is a newer peer's. */
struct vt_document *vt_document_read(json_object *source, bool is_stored, GError **error);
void vt_document_free(struct vt_document *document);

/* The JSON object in a file, or with "-" on the standard input. */
json_object *vt_document_load(const char *path, GError **error);

/* How many of those that match it may trace. An anomaly has all or none. */
unsigned vt_document_limit(const struct vt_document *document, unsigned n_matches);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_document, vt_document_free)
