/* The fleet's streams, and single messages to and from them. */

#include "host/fleet/bus/private.h"

#define GIB (INT64_C(1) << 30)

/* A host that has been silent for a day is forgotten. */
static const struct {
    const char *name, *subjects[3];
    int64_t age_s, max_bytes;
    bool keeps_last; /* of each subject */
} streams[VT_N_STREAMS] = {
    [VT_STREAM_HOSTS] = {"VT_HOSTS", {"vt.host.*"}, VT_FLEET_DAY_S, -1, true},
    [VT_STREAM_LABELS] = {"VT_LABELS", {"vt.label.*.*"}, 2 * VT_FLEET_DAY_S, -1, true},
    [VT_STREAM_REQUESTS] = {"VT_REQUESTS",
                            {"vt.request.>", "vt.alert.*", "vt.cooldown.*"},
                            VT_FLEET_MEMORY_S,
                            -1,
                            false},
    [VT_STREAM_ORDERS] = {"VT_ORDERS", {"vt.order.*"}, 2 * VT_FLEET_MAX_DEADLINE_S, -1, false},
    [VT_STREAM_RESULTS] = {"VT_RESULTS", {"vt.result.*.*.*"}, VT_FLEET_MEMORY_S, GIB, false},
};

const char *vt_stream_name(enum vt_stream stream)
{
    return streams[stream].name;
}

static natsStatus online(struct vt_bus *bus)
{
    return vt_bus_epoch(bus) ? NATS_OK : NATS_CONNECTION_DISCONNECTED;
}

/* A cluster gets three copies, and a lone server one. */
static natsStatus add_stream(struct vt_bus *bus, enum vt_stream stream)
{
    jsStreamConfig config;
    jsErrCode code = 0;

    vt_nats.jsStreamConfig_Init(&config);
    config.Name = streams[stream].name;
    config.Subjects = (const char **)streams[stream].subjects;
    while (config.SubjectsLen < (int)G_N_ELEMENTS(streams->subjects) &&
           config.Subjects[config.SubjectsLen])
        config.SubjectsLen++;
    config.Retention = stream == VT_STREAM_ORDERS ? js_WorkQueuePolicy : js_LimitsPolicy;
    config.MaxAge = streams[stream].age_s * VT_SECOND_NS;
    config.MaxBytes = streams[stream].max_bytes;
    config.MaxMsgsPerSubject = streams[stream].keeps_last ? 1 : -1;
    config.Replicas = bus->n_replicas ?: 3;

    natsStatus status = vt_nats.js_AddStream(NULL, bus->streams, &config, NULL, &code);

    if (code == JSStreamReplicasNotSupportedErr && !bus->n_replicas) {
        config.Replicas = 1;
        status = vt_nats.js_AddStream(NULL, bus->streams, &config, NULL, &code);
    }
    return code == JSStreamNameExistErr ? NATS_OK : status;
}

/* One that exists is left as its operator has set it. */
bool vt_bus_prepare(struct vt_bus *bus, GError **error)
{
    natsStatus status = online(bus);

    for (int stream = 0; !status && stream < VT_N_STREAMS; stream++) {
        jsStreamInfo *info = NULL;

        status = vt_nats.js_GetStreamInfo(&info, bus->streams, streams[stream].name, NULL, NULL);
        vt_nats.jsStreamInfo_Destroy(info);
        status = status == NATS_NOT_FOUND ? add_stream(bus, stream) : status;
    }
    return vt_bus_check(bus, status, "set up the fleet's streams", error);
}

static bool store(struct vt_bus *bus, json_object *message, const char *subject, bool only_first,
                  GError **error)
{
    g_autoptr(json_object) owned = message;
    const char *text = vt_json_string(owned);
    jsPubOptions options;
    jsErrCode code = 0;

    vt_nats.jsPubOptions_Init(&options);
    options.ExpectNoMessage = only_first;

    natsStatus status =
        online(bus)
            ?: vt_nats.js_Publish(NULL, bus->streams, subject, text, strlen(text), &options, &code);

    return code == JSStreamWrongLastSequenceErr ||
           vt_bus_check(bus, status, "store a message", error);
}

bool vt_bus_store(struct vt_bus *bus, json_object *message, GError **error, const char *subject,
                  ...)
{
    va_list args;

    va_start(args, subject);
    g_autofree char *whole = g_strdup_vprintf(subject, args);
    va_end(args);

    return store(bus, message, whole, false, error);
}

bool vt_bus_store_first(struct vt_bus *bus, json_object *message, const char *subject,
                        GError **error)
{
    return store(bus, message, subject, true, error);
}

/* After one is lost the rest are not tried, since each could wait for seconds. */
void vt_bus_post(struct vt_bus *bus, json_object *message, const char *subject, ...)
{
    g_autoptr(json_object) owned = message;
    const char *text = vt_json_string(owned);
    va_list args;

    va_start(args, subject);
    g_autofree char *whole = g_strdup_vprintf(subject, args);
    va_end(args);

    if (g_atomic_int_get(&bus->n_lost_posts) || online(bus) ||
        vt_nats.js_PublishAsync(bus->streams, whole, text, strlen(text), NULL))
        g_atomic_int_inc(&bus->n_lost_posts);
}

bool vt_bus_settle(struct vt_bus *bus, GError **error)
{
    jsPubOptions options;
    natsMsgList unanswered;

    vt_nats.jsPubOptions_Init(&options);
    options.MaxWait = 2 * VT_BUS_WAIT_MS;

    natsStatus status = online(bus) ?: vt_nats.js_PublishAsyncComplete(bus->streams, &options);
    bool is_whole = vt_bus_check(bus, status, "store messages", error);

    if (!is_whole && !vt_nats.js_PublishAsyncGetPendingList(&unanswered, bus->streams))
        vt_nats.natsMsgList_Destroy(&unanswered);
    if (g_atomic_int_and(&bus->n_lost_posts, 0) && is_whole)
        return vt_fail(error, VT_EXIT_FAILED,
                       "NATS at %s has not stored all messages.\nSee its log, and try again.",
                       bus->servers);
    return is_whole;
}

static void deliver(natsMsg *message, vt_letter_fn *fn, void *context)
{
    struct vt_letter letter = vt_letter_of(message);

    fn(context, &letter);
    vt_nats.natsMsg_Destroy(message);
}

bool vt_bus_last(struct vt_bus *bus, enum vt_stream stream, const char *subject, vt_letter_fn *fn,
                 void *context, GError **error)
{
    natsMsg *message = NULL;
    natsStatus status = online(bus)
                            ?: vt_nats.js_GetLastMsg(&message, bus->streams, streams[stream].name,
                                                     subject, NULL, NULL);

    if (!status)
        deliver(message, fn, context);
    return status == NATS_NOT_FOUND || vt_bus_check(bus, status, "read a message", error);
}

struct memory {
    json_object *message;
    int64_t stored_unix_ns;
    GError **error;
};

static void remember(void *pointer, const struct vt_letter *letter)
{
    struct memory *memory = pointer;

    memory->message = vt_letter_open(letter, VT_FLEET_MAX_BYTES, memory->error);
    memory->stored_unix_ns = letter->stored_unix_ns;
}

json_object *vt_bus_recall(struct vt_bus *bus, enum vt_stream stream, const char *subject,
                           int64_t *stored_unix_ns, GError **error)
{
    struct memory memory = {.error = error};

    vt_bus_last(bus, stream, subject, remember, &memory, error);
    if (stored_unix_ns)
        *stored_unix_ns = memory.stored_unix_ns;
    return memory.message;
}

bool vt_bus_ask(struct vt_bus *bus, const char *subject, json_object *request, vt_letter_fn *fn,
                void *context, GError **error)
{
    g_autoptr(json_object) owned = request;
    const char *text = vt_json_string(owned);
    natsMsg *reply = NULL;
    natsStatus status =
        online(bus)
            ?: vt_nats.natsConnection_Request(&reply, bus->connection, subject, text, strlen(text),
                                              2 * VT_BUS_WAIT_MS);

    if (!status)
        deliver(reply, fn, context);
    if (status == NATS_NO_RESPONDERS)
        return vt_fail(error, VT_EXIT_FAILED,
                       "its host is not connected to the fleet.\nTry again when that is back.");
    return vt_bus_check(bus, status, "get the host's answer", error);
}
