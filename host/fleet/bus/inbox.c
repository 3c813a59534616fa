#include "host/fleet/bus/inbox.h"

#include "host/fleet/bus/private.h"

/* A profile's later rounds count until they have run, which may be a day from now. */
#define MAX_UNFINISHED 8192

#define REDELIVERY_S 300
#define MAX_BACKLOG_BYTES (64 << 20)

static void on_order(G_GNUC_UNUSED natsConnection *connection,
                     G_GNUC_UNUSED natsSubscription *subscription, natsMsg *message, void *pointer)
{
    struct vt_inbox *inbox = pointer;
    struct vt_letter letter = vt_letter_of(message);

    if (letter.sequence)
        inbox->take_order(inbox->order_context, &letter, vt_nats.natsMsg_GetReply(message));
    vt_nats.natsMsg_Destroy(message);
}

/* A reply goes only to an operator's inbox, so that nobody can have this host publish elsewhere. */
static void on_fetch(natsConnection *connection, G_GNUC_UNUSED natsSubscription *subscription,
                     natsMsg *message, void *pointer)
{
    struct vt_inbox *inbox = pointer;
    struct vt_letter letter = vt_letter_of(message);
    const char *address = vt_nats.natsMsg_GetReply(message);
    g_autoptr(GString) reply = g_string_new(NULL);

    if (address && g_str_has_prefix(address, "_INBOX.")) {
        inbox->answer_fetch(inbox->fetch_context, &letter, reply);
        vt_nats.natsConnection_Publish(connection, address, reply->str, reply->len);
    }
    vt_nats.natsMsg_Destroy(message);
}

static natsStatus listen_to(struct vt_inbox *inbox, unsigned index, const char *subject,
                            natsMsgHandler handler)
{
    natsSubscription *subscription = NULL;

    if (inbox->subscriptions[index])
        return NATS_OK;

    natsStatus status = vt_nats.natsConnection_Subscribe(&subscription, inbox->bus->connection,
                                                         subject, handler, inbox);

    inbox->subscriptions[index] = subscription;
    return status
               ?: vt_nats.natsSubscription_SetPendingLimits(subscription, 4 * MAX_UNFINISHED,
                                                            MAX_BACKLOG_BYTES);
}

/* The stream is a work queue, which keeps its messages when their consumer is replaced. The new one
 * starts at once, where the old one would wait for each acknowledgement to be overdue. */
bool vt_inbox_open(struct vt_inbox *inbox, GError **error)
{
    struct vt_bus *bus = inbox->bus;
    const char *stream = vt_stream_name(VT_STREAM_ORDERS);
    g_autofree char *orders = g_strdup_printf("vt.order.%s", inbox->host);
    g_autofree char *slot = g_strdup_printf("vt.inbox.%s.orders", inbox->host);
    g_autofree char *fetches = g_strdup_printf("vt.fetch.%s", inbox->host);
    natsStatus status =
        listen_to(inbox, 0, slot, on_order) ?: listen_to(inbox, 1, fetches, on_fetch);
    jsConsumerConfig config;
    jsErrCode code = 0;

    status = status ?: vt_nats.js_DeleteConsumer(bus->streams, stream, inbox->host, NULL, &code);
    if (code == JSStreamNotFoundErr && !vt_bus_prepare(bus, NULL))
        return vt_fail(error, VT_EXIT_FAILED,
                       "the fleet's streams are missing, and this host cannot make them.\nRun "
                       "'virt-trace fleet list' once, as an operator.");
    if (code == JSStreamNotFoundErr || code == JSConsumerNotFoundErr)
        status = NATS_OK;
    vt_nats.jsConsumerConfig_Init(&config);
    config.Name = config.Durable = inbox->host;
    config.FilterSubject = orders;
    config.DeliverSubject = slot;
    config.AckPolicy = js_AckExplicit;
    config.AckWait = REDELIVERY_S * VT_SECOND_NS;
    config.MemoryStorage = true;
    config.MaxAckPending = MAX_UNFINISHED;
    config.InactiveThreshold = 2 * VT_FLEET_MAX_DEADLINE_S * VT_SECOND_NS;
    status = status ?: vt_nats.js_AddConsumer(NULL, bus->streams, stream, &config, NULL, NULL);
    return vt_bus_check(bus, status, "take orders", error);
}

bool vt_inbox_is_open(struct vt_inbox *inbox)
{
    jsConsumerInfo *info = NULL;
    natsStatus status = vt_nats.js_GetConsumerInfo(
        &info, inbox->bus->streams, vt_stream_name(VT_STREAM_ORDERS), inbox->host, NULL, NULL);

    vt_nats.jsConsumerInfo_Destroy(info);
    return !status;
}

void vt_inbox_finish(struct vt_inbox *inbox, const char *receipt)
{
    vt_nats.natsConnection_Publish(inbox->bus->connection, receipt, NULL, 0);
}
