#pragma once

/* A connection to NATS. It renews itself, and any thread may use it. Each call blocks for a few
 * seconds at most, and fails at once while the servers are away. */

#include "host/fleet/message.h"

/* Of a file with a password, credentials or a token. */
#define VT_MAX_SECRET_BYTES (64u << 10)

enum vt_stream {
    VT_STREAM_HOSTS,
    VT_STREAM_LABELS,
    VT_STREAM_REQUESTS,
    VT_STREAM_ORDERS,
    VT_STREAM_RESULTS,
    VT_N_STREAMS,
};

typedef struct vt_bus vt_bus;

/* `settings` are as from vt_config_fleet(). `host` is NULL for an operator. All the files that they
 * name are read now. */
struct vt_bus *vt_bus_new(json_object *settings, const char *host, GError **error);
void vt_bus_free(struct vt_bus *bus);

/* May be tried again. */
bool vt_bus_connect(struct vt_bus *bus, GError **error);

/* Fails once the servers have turned it away for good. */
bool vt_bus_is_alive(struct vt_bus *bus, GError **error);

/* Changes with each reconnection. It is 0 while there is no connection. */
unsigned vt_bus_epoch(struct vt_bus *bus);

/* Makes those of the fleet's streams that are missing. */
bool vt_bus_prepare(struct vt_bus *bus, GError **error);

/* Returns once the message, which it takes over, is in its stream. */
bool vt_bus_store(struct vt_bus *bus, json_object *message, GError **error, const char *subject,
                  ...) G_GNUC_PRINTF(4, 5);

/* The same, but leaves alone a subject that has a message already. */
bool vt_bus_store_first(struct vt_bus *bus, json_object *message, const char *subject,
                        GError **error);

/* Stores many without waiting for each; then waits, and fails if any was lost. For one thread. */
void vt_bus_post(struct vt_bus *bus, json_object *message, const char *subject, ...)
    G_GNUC_PRINTF(3, 4);
bool vt_bus_settle(struct vt_bus *bus, GError **error);

typedef void vt_letter_fn(void *context, const struct vt_letter *letter);

/* Calls `fn` with the subject's last message, if it has one. */
bool vt_bus_last(struct vt_bus *bus, enum vt_stream stream, const char *subject, vt_letter_fn *fn,
                 void *context, GError **error);

/* The same, opened; NULL without an error if there is none. `stored_unix_ns` may be NULL. */
json_object *vt_bus_recall(struct vt_bus *bus, enum vt_stream stream, const char *subject,
                           int64_t *stored_unix_ns, GError **error);

/* Sends a request, which it takes over, and calls `fn` with the reply. */
bool vt_bus_ask(struct vt_bus *bus, const char *subject, json_object *request, vt_letter_fn *fn,
                void *context, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_bus, vt_bus_free)
