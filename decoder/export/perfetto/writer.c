#include "decoder/export/perfetto/writer.h"

#include "perfetto.pb-c.h"

#define SEQUENCE 1
#define SEQ_INCREMENTAL_STATE_CLEARED 1
#define SEQ_NEEDS_INCREMENTAL_STATE 2
#define BUILTIN_CLOCK_REALTIME 1
#define BUILTIN_CLOCK_BOOTTIME 6 /* that of a packet which names none */
#define CHILD_ORDERING_EXPLICIT 3
#define SIBLING_MERGE_BEHAVIOR_NONE 2

/* The texts of one field of InternedData. */
struct lexicon {
    GHashTable *iids;
    size_t n_fresh; /* those that the next packet must bring */
    Vt__Perfetto__InternedString fresh[VT_PERFETTO_MAX_ARGUMENTS],
        *pointers[VT_PERFETTO_MAX_ARGUMENTS];
};

enum {
    CATEGORIES,
    NAMES,
    KEYS,
    VALUES,
    N_LEXICONS
};

struct vt_perfetto {
    struct vt_output *output;
    GByteArray *buffer;
    uint64_t size_bytes, n_tracks;
    struct lexicon lexicons[N_LEXICONS];
    Vt__Perfetto__DebugAnnotation arguments[VT_PERFETTO_MAX_ARGUMENTS]; /* of the next packet */
    uint64_t model_iid; /* if it is not 0, every text has it */
};

static void write_packet(struct vt_perfetto *writer, Vt__Perfetto__TracePacket *packet)
{
    Vt__Perfetto__Trace trace = VT__PERFETTO__TRACE__INIT;

    packet->trusted_packet_sequence_id = SEQUENCE;
    trace.n_packet = 1;
    trace.packet = &packet;

    size_t size_bytes = vt__perfetto__trace__get_packed_size(&trace);

    writer->size_bytes += size_bytes;
    if (!writer->output)
        return;
    vt__perfetto__trace__pack(&trace, g_byte_array_set_size(writer->buffer, size_bytes)->data);
    vt_output_write(writer->output, writer->buffer->data, size_bytes);
}

static Vt__Perfetto__TracePacket packet_at(uint64_t ns)
{
    Vt__Perfetto__TracePacket packet = VT__PERFETTO__TRACE_PACKET__INIT;

    packet.has_timestamp = true;
    packet.timestamp = ns;
    return packet;
}

static void begin_sequence(struct vt_perfetto *writer, uint64_t ns, uint64_t unix_ns)
{
    Vt__Perfetto__TracePacket packet = VT__PERFETTO__TRACE_PACKET__INIT;
    Vt__Perfetto__ClockSnapshot snapshot = VT__PERFETTO__CLOCK_SNAPSHOT__INIT;
    Vt__Perfetto__Clock ours = VT__PERFETTO__CLOCK__INIT, wall = VT__PERFETTO__CLOCK__INIT;

    ours.clock_id = snapshot.primary_trace_clock = BUILTIN_CLOCK_BOOTTIME;
    ours.timestamp = ns;
    wall.clock_id = BUILTIN_CLOCK_REALTIME;
    wall.timestamp = unix_ns;
    snapshot.n_clocks = unix_ns ? 2 : 1;
    snapshot.clocks = (Vt__Perfetto__Clock *[]){&ours, &wall};
    packet.clock_snapshot = &snapshot;
    packet.has_first_packet_on_sequence = packet.first_packet_on_sequence = true;
    packet.has_sequence_flags = true;
    packet.sequence_flags = SEQ_INCREMENTAL_STATE_CLEARED;
    write_packet(writer, &packet);
}

struct vt_perfetto *vt_perfetto_new(struct vt_output *output, uint64_t ns, uint64_t unix_ns)
{
    struct vt_perfetto *writer = g_new0(struct vt_perfetto, 1);

    writer->output = output;
    writer->buffer = g_byte_array_new();
    for (int i = 0; i < N_LEXICONS; i++)
        writer->lexicons[i].iids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    begin_sequence(writer, ns, unix_ns);
    return writer;
}

void vt_perfetto_free(struct vt_perfetto *writer)
{
    for (int i = 0; i < N_LEXICONS; i++)
        g_hash_table_unref(writer->lexicons[i].iids);
    g_byte_array_unref(writer->buffer);
    g_free(writer);
}

uint64_t vt_perfetto_track(struct vt_perfetto *writer, const struct vt_perfetto_track *track,
                           uint64_t ns)
{
    Vt__Perfetto__TracePacket packet = packet_at(ns);
    Vt__Perfetto__TrackDescriptor descriptor = VT__PERFETTO__TRACK_DESCRIPTOR__INIT;
    Vt__Perfetto__ProcessDescriptor process = VT__PERFETTO__PROCESS_DESCRIPTOR__INIT;
    Vt__Perfetto__ThreadDescriptor thread = VT__PERFETTO__THREAD_DESCRIPTOR__INIT;

    descriptor.uuid = ++writer->n_tracks;
    if (track->tid) {
        thread.pid = track->pid;
        thread.tid = track->tid;
        thread.thread_name = (char *)track->name;
        descriptor.thread = &thread;
    } else if (track->pid) {
        process.pid = track->pid;
        process.process_name = (char *)track->name;
        descriptor.process = &process;
    } else {
        descriptor.name = (char *)track->name;
        descriptor.has_parent_uuid = track->parent != 0;
        descriptor.parent_uuid = track->parent;
        descriptor.has_sibling_order_rank = track->rank != 0;
        descriptor.sibling_order_rank = track->rank;
        descriptor.has_child_ordering = descriptor.has_sibling_merge_behavior = true;
        descriptor.child_ordering = CHILD_ORDERING_EXPLICIT;
        descriptor.sibling_merge_behavior = SIBLING_MERGE_BEHAVIOR_NONE;
    }
    packet.track_descriptor = &descriptor;
    write_packet(writer, &packet);
    return descriptor.uuid;
}

static uint64_t intern(struct vt_perfetto *writer, int which, const char *text)
{
    struct lexicon *lexicon = &writer->lexicons[which];
    uintptr_t iid = writer->model_iid ?: (uintptr_t)g_hash_table_lookup(lexicon->iids, text);

    if (iid)
        return iid;

    Vt__Perfetto__InternedString *fresh = &lexicon->fresh[lexicon->n_fresh];

    vt__perfetto__interned_string__init(fresh);
    fresh->iid = iid = g_hash_table_size(lexicon->iids) + 1;
    fresh->str = g_strdup(text);
    g_hash_table_insert(lexicon->iids, fresh->str, (void *)iid);
    lexicon->pointers[lexicon->n_fresh++] = fresh;
    return iid;
}

/* Returns whether there are any. */
static bool take_fresh_texts(struct vt_perfetto *writer, Vt__Perfetto__InternedData *data)
{
    struct lexicon *lexicons = writer->lexicons;
    bool any = false;

    data->event_categories = lexicons[CATEGORIES].pointers;
    data->n_event_categories = lexicons[CATEGORIES].n_fresh;
    data->event_names = lexicons[NAMES].pointers;
    data->n_event_names = lexicons[NAMES].n_fresh;
    data->debug_annotation_names = lexicons[KEYS].pointers;
    data->n_debug_annotation_names = lexicons[KEYS].n_fresh;
    data->debug_annotation_string_values = lexicons[VALUES].pointers;
    data->n_debug_annotation_string_values = lexicons[VALUES].n_fresh;
    for (int i = 0; i < N_LEXICONS; i++) {
        any |= lexicons[i].n_fresh != 0;
        lexicons[i].n_fresh = 0;
    }
    return any;
}

void vt_perfetto_event(struct vt_perfetto *writer, const struct vt_perfetto_event *event)
{
    Vt__Perfetto__TracePacket packet = packet_at(event->ns);
    Vt__Perfetto__TrackEvent message = VT__PERFETTO__TRACK_EVENT__INIT;
    Vt__Perfetto__InternedData data = VT__PERFETTO__INTERNED_DATA__INIT;
    Vt__Perfetto__DebugAnnotation *arguments = writer->arguments;
    Vt__Perfetto__DebugAnnotation *pointers[VT_PERFETTO_MAX_ARGUMENTS];
    uint64_t category = event->category ? intern(writer, CATEGORIES, event->category) : 0;

    for (unsigned i = 0; i < event->n_arguments; i++) {
        const char *text = event->arguments[i].text;

        vt__perfetto__debug_annotation__init(pointers[i] = &arguments[i]);
        /* There are too few keys for a second byte. */
        arguments[i].name_iid =
            writer->model_iid ? 1 : intern(writer, KEYS, event->arguments[i].key);
        arguments[i].has_uint_value = !text;
        arguments[i].uint_value = event->arguments[i].number;
        arguments[i].has_string_value_iid = text != NULL;
        arguments[i].string_value_iid = text ? intern(writer, VALUES, text) : 0;
    }
    message.type = event->type;
    message.track_uuid = event->track;
    message.has_name_iid = event->name != NULL;
    message.name_iid = event->name ? intern(writer, NAMES, event->name) : 0;
    message.n_category_iids = category != 0;
    message.category_iids = &category;
    message.n_debug_annotations = event->n_arguments;
    message.debug_annotations = pointers;
    packet.track_event = &message;
    packet.interned_data = take_fresh_texts(writer, &data) ? &data : NULL;
    packet.has_sequence_flags = true;
    packet.sequence_flags = SEQ_NEEDS_INCREMENTAL_STATE;
    write_packet(writer, &packet);
}

uint64_t vt_perfetto_bytes(const struct vt_perfetto *writer)
{
    return writer->size_bytes;
}

uint64_t vt_perfetto_event_bytes(const struct vt_perfetto_event *event, uint64_t n_texts)
{
    struct vt_perfetto model = {.model_iid = MAX(n_texts, 1)};

    vt_perfetto_event(&model, event);
    return model.size_bytes;
}
