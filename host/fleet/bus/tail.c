#include "host/fleet/bus/tail.h"

#include "host/fleet/bus/private.h"

/* The consumer lives in one server's memory, and can vanish with that unnoticed. */
#define SILENCE_US (5 * G_USEC_PER_SEC)

struct vt_tail {
    struct vt_bus *bus;
    enum vt_stream stream;
    char *filter;
    uint64_t sequence; /* of the last that was given */

    natsSubscription *subscription; /* may be NULL */
    uint64_t goal;                  /* the sequence of the last that was there when that began */
    unsigned epoch;
    int64_t heard_us;
};

struct vt_tail *vt_tail_new(struct vt_bus *bus, enum vt_stream stream, const char *filter, ...)
{
    struct vt_tail *tail = g_new(struct vt_tail, 1);
    va_list args;

    va_start(args, filter);
    *tail =
        (struct vt_tail){.bus = bus, .stream = stream, .filter = g_strdup_vprintf(filter, args)};
    va_end(args);
    return tail;
}

/* In libnats 3.4, natsConn_processMsg() uses a subscription without holding a reference. A flush is
 * answered through the same thread, which has then let go of it. */
static void unsubscribe(struct vt_tail *tail)
{
    if (tail->subscription && vt_bus_epoch(tail->bus)) {
        vt_nats.natsSubscription_Unsubscribe(tail->subscription);
        vt_nats.natsConnection_FlushTimeout(tail->bus->connection, VT_BUS_WAIT_MS);
    }
    g_clear_pointer(&tail->subscription, vt_nats.natsSubscription_Destroy);
}

void vt_tail_free(struct vt_tail *tail)
{
    unsubscribe(tail);
    g_free(tail->filter);
    g_free(tail);
}

/* The server's count of what is pending can be off by one, so the end is known by its sequence. */
static natsStatus subscribe(struct vt_tail *tail)
{
    jsSubOptions options;
    natsMsg *last = NULL;

    vt_nats.jsSubOptions_Init(&options);
    options.Stream = vt_stream_name(tail->stream);
    options.Ordered = true;
    options.Config.OptStartSeq = tail->sequence ? tail->sequence + 1 : 0;
    unsubscribe(tail);
    tail->heard_us = g_get_monotonic_time();
    if (!(tail->epoch = vt_bus_epoch(tail->bus)))
        return NATS_CONNECTION_DISCONNECTED;

    natsStatus status =
        vt_nats.js_GetLastMsg(&last, tail->bus->streams, options.Stream, tail->filter, NULL, NULL);

    tail->goal = last ? vt_nats.natsMsg_GetSequence(last) : 0;
    vt_nats.natsMsg_Destroy(last);
    if (status && status != NATS_NOT_FOUND)
        return status;
    return vt_nats.js_SubscribeSync(&tail->subscription, tail->bus->streams, tail->filter, NULL,
                                    &options, NULL);
}

static natsStatus drain(struct vt_tail *tail, int wait_ms, vt_letter_fn *fn, void *context)
{
    natsStatus status;
    natsMsg *message;

    while (!(status = vt_nats.natsSubscription_NextMsg(&message, tail->subscription,
                                                       tail->sequence < tail->goal ? VT_BUS_WAIT_MS
                                                                                   : wait_ms))) {
        struct vt_letter letter = vt_letter_of(message);

        if (letter.sequence > tail->sequence)
            fn(context, &letter);
        tail->sequence = MAX(tail->sequence, letter.sequence);
        tail->heard_us = g_get_monotonic_time();
        vt_nats.natsMsg_Destroy(message);
        wait_ms = 0;
    }
    return status == NATS_TIMEOUT && tail->sequence >= tail->goal ? NATS_OK : status;
}

/* The last message may have expired since, so a second try looks anew. */
bool vt_tail_read(struct vt_tail *tail, int wait_ms, vt_letter_fn *fn, void *context,
                  GError **error)
{
    bool is_stale = !tail->subscription || tail->epoch != vt_bus_epoch(tail->bus) ||
                    g_get_monotonic_time() - tail->heard_us > SILENCE_US;
    natsStatus status = is_stale ? subscribe(tail) : NATS_OK;

    if (!status && drain(tail, wait_ms, fn, context))
        status = subscribe(tail) ?: drain(tail, 0, fn, context);
    if (status)
        tail->heard_us = 0;
    return vt_bus_check(tail->bus, status, "read messages", error);
}

/* A consumer that nobody pulls from, and that soon ends by itself. */
bool vt_tail_count(struct vt_tail *tail, uint64_t *count, GError **error)
{
    jsConsumerConfig config;
    jsConsumerInfo *info = NULL;

    vt_nats.jsConsumerConfig_Init(&config);
    config.FilterSubject = tail->filter;
    config.AckPolicy = js_AckExplicit;
    config.MemoryStorage = true;
    config.Replicas = 1;

    natsStatus status = vt_nats.js_AddConsumer(&info, tail->bus->streams,
                                               vt_stream_name(tail->stream), &config, NULL, NULL);

    *count = info ? info->NumPending : 0;
    vt_nats.jsConsumerInfo_Destroy(info);
    return vt_bus_check(tail->bus, status, "count messages", error);
}
