#include "decoder/capture/reader.h"

#include "decoder/capture/chunks.h"
#include "decoder/capture/database.h"

/* For the batches that are being decoded, or are not yet taken by all. That room is in shares: one
 * for each job to fill, and one for the consumers to empty meanwhile. */
#define AHEAD_BYTES (60u << 20)

/* In the batches that the streams hold, together. */
#define HELD_RUNS (1u << 20)

/* Streams that are read side by side each hold a chunk. */
#define HELD_BYTES (1u << 30)

/* A chunk stays in memory until its last rest is decoded. While the chunks there have so much, no
 * more is opened before a consumer asks for it. */
#define OPEN_BYTES (512u << 20)

enum state {
    UNTOUCHED,
    BUSY,
    DONE,
};

/* One chunk; or what is left of one that has filled a batch. */
struct chunk_task {
    struct vt_stored_chunk stored;
    struct reader_stream *stream;
    struct chunk_task *next; /* in its stream */
    uint64_t urgency;

    enum state loading, decoding;
    uint8_t *bytes;
    /* A copy of the next chunk's start, if this one runs on into it. */
    struct vt_chunk seam;
    struct chunk_task *runs_on_from;

    struct vt_flow *flow;
    struct vt_batch *batch;
    bool is_rest;
    unsigned n_started, n_finished; /* consumers */
};

struct reader_stream {
    unsigned vcpu;
    GArray *residents;
    struct chunk_task *first;
};

struct consumer {
    struct chunk_task **held; /* for each stream; NULL before its first */
    size_t n_taken;
};

struct vt_reader {
    struct vt_capture *capture;
    struct vt_codebook *book;
    struct vt_decoding decoding;
    struct reader_stream *streams;
    struct consumer *consumers;
    unsigned n_streams, n_consumers;
    GPtrArray *tasks; /* in the order in which they will be wanted */
    GPtrArray *threads;
    size_t n_shown; /* as done, by the progress */

    GMutex lock; /* for the tasks' states, and all below */
    GCond changed;
    size_t first_untouched, first_rest, n_ahead, ahead_bytes;
    size_t open_bytes; /* of the chunks in memory; one that is being loaded counts as the largest */
    size_t n_added;    /* tasks that jobs are decoding besides their first */
    /* The largest so far. A batch can be ten times its chunk, so they tell what more would need. */
    size_t batch_bytes, chunk_bytes;
    GPtrArray *spare_batches, *rests;
    const char *fault;
    _Atomic bool has_mismatch; /* a chunk is whole, but is not the one that was written there */
    bool closing;
};

static void batch_free(void *batch)
{
    vt_batch_finish(batch);
    g_free(batch);
}

static void task_free(void *pointer)
{
    struct chunk_task *task = pointer;

    g_clear_pointer(&task->flow, vt_flow_free);
    g_clear_pointer(&task->batch, batch_free);
    g_free((void *)task->seam.bytes);
    g_free(task->bytes);
    g_free(task);
}

/* This and those that decode are called with the lock held, and let go of it while they work. */
static void load(struct vt_reader *reader, struct chunk_task *task)
{
    struct vt_chunk *chunk = &task->stored.chunk;

    while (task->loading == BUSY)
        g_cond_wait(&reader->changed, &reader->lock);
    if (task->loading == DONE)
        return;
    task->loading = BUSY;
    reader->open_bytes += VT_CHUNK_MAX_BYTES;
    g_mutex_unlock(&reader->lock);

    const char *fault =
        vt_chunk_load(reader->capture->db, &task->stored, VT_SEAM_MAX_BYTES, &task->bytes);

    if (!fault && !vt_chunk_is_in_place(reader->capture, &task->stored))
        reader->has_mismatch = true;
    if (task->runs_on_from) {
        struct vt_chunk *seam = &task->runs_on_from->seam;

        *seam = *chunk;
        seam->size_bytes = MIN(chunk->size_bytes, VT_PSB_PLUS_MAX_BYTES);
        seam->bytes = g_memdup2(chunk->bytes, seam->size_bytes);
    }
    g_mutex_lock(&reader->lock);
    reader->fault = reader->fault ?: fault;
    reader->open_bytes -= VT_CHUNK_MAX_BYTES - chunk->size_bytes;
    task->loading = DONE;
    g_cond_broadcast(&reader->changed);
}

static void open_flow(const struct vt_reader *reader, struct chunk_task *task)
{
    const GArray *residents = task->stream->residents;
    const struct vt_chunk *chunk = &task->stored.chunk;

    task->flow =
        vt_flow_new(&(struct vt_flow_options){reader->decoding.engine, reader->book,
                                              (const void *)residents->data, residents->len,
                                              HELD_RUNS / reader->n_streams + 1},
                    chunk, task->bytes + chunk->size_bytes, task->seam.bytes ? &task->seam : NULL);
}

static size_t bytes_of(const struct vt_batch *batch)
{
    return batch->runs_capacity * sizeof(void *) +
           batch->stretches_capacity * sizeof *batch->stretches;
}

static void leave_rest(struct vt_reader *reader, struct chunk_task *task)
{
    struct chunk_task *rest = g_new(struct chunk_task, 1);

    *rest = (struct chunk_task){.stored.chunk.size_bytes = task->stored.chunk.size_bytes,
                                .next = task->next,
                                .bytes = g_steal_pointer(&task->bytes),
                                .flow = g_steal_pointer(&task->flow),
                                .is_rest = true};
    g_ptr_array_add(reader->rests, task->next = rest);
}

static unsigned jobs_of(const struct vt_reader *reader)
{
    return MAX(reader->decoding.jobs, 1);
}

static size_t n_shares(const struct vt_reader *reader)
{
    return jobs_of(reader) > 1 ? jobs_of(reader) + 1 : 1;
}

static bool has_room_for(const struct vt_reader *reader, size_t n_tasks, size_t size_bytes)
{
    return reader->n_ahead + n_tasks <= VT_FLOW_MAX_TOGETHER * n_shares(reader) &&
           reader->ahead_bytes + reader->n_added * reader->batch_bytes + size_bytes <= AHEAD_BYTES;
}

/* A chunk alone decodes slowly, so a job waits until most of a share is free. */
static bool has_room(const struct vt_reader *reader)
{
    return has_room_for(reader, VT_FLOW_MAX_TOGETHER * 2 / 3,
                        AHEAD_BYTES / n_shares(reader) * 2 / 3);
}

static struct chunk_task *first_untouched(const GPtrArray *tasks, size_t *first)
{
    while (*first < tasks->len &&
           ((struct chunk_task *)tasks->pdata[*first])->decoding != UNTOUCHED)
        ++*first;
    return *first < tasks->len ? tasks->pdata[*first] : NULL;
}

/* NULL if nothing is left to decode, or to open more would take too much memory. */
static struct chunk_task *next_ahead(struct vt_reader *reader)
{
    struct chunk_task *rest = first_untouched(reader->rests, &reader->first_rest);

    if (rest || reader->open_bytes + VT_CHUNK_MAX_BYTES > OPEN_BYTES)
        return rest;
    return first_untouched(reader->tasks, &reader->first_untouched);
}

static void begin_task(struct vt_reader *reader, struct chunk_task *task)
{
    GPtrArray *spares = reader->spare_batches;

    task->decoding = BUSY;
    task->batch =
        spares->len ? g_ptr_array_steal_index(spares, spares->len - 1) : g_new0(struct vt_batch, 1);
    reader->n_ahead++;
    if (!task->is_rest)
        load(reader, task);
    if (!task->is_rest && task->next && task->next->runs_on_from)
        load(reader, task->next);
}

static void end_task(struct vt_reader *reader, struct chunk_task *task)
{
    if (task->flow)
        leave_rest(reader, task);
    else
        reader->open_bytes -= task->stored.chunk.size_bytes;
    reader->batch_bytes = MAX(reader->batch_bytes, bytes_of(task->batch));
    reader->chunk_bytes = MAX(reader->chunk_bytes, task->stored.chunk.size_bytes);
    reader->ahead_bytes += bytes_of(task->batch);
    task->decoding = DONE;
}

/* Whether a job that has begun `count` tasks may take one more. Near the end it takes fewer, so
 * that no other job is left idle. A rest is in memory already. */
static bool may_take_more(const struct vt_reader *reader, const struct chunk_task *task,
                          unsigned count, size_t trace_bytes)
{
    size_t n_left = reader->tasks->len - reader->first_untouched;

    return count < VT_FLOW_MAX_TOGETHER &&
           (task->is_rest ||
            trace_bytes < VT_FLOW_MAX_TOGETHER * MIN(reader->chunk_bytes, VT_CHUNK_USUAL_BYTES)) &&
           (size_t)count * (jobs_of(reader) - 1) <= n_left &&
           (count + 1) * reader->batch_bytes * n_shares(reader) <= AHEAD_BYTES &&
           has_room_for(reader, 1, reader->batch_bytes);
}

/* This alone is called without the lock. */
static void read_flows(const struct vt_reader *reader, struct chunk_task *const *tasks,
                       unsigned count)
{
    struct vt_flow *flows[VT_FLOW_MAX_TOGETHER];
    struct vt_batch *batches[VT_FLOW_MAX_TOGETHER];
    bool more[VT_FLOW_MAX_TOGETHER];

    for (unsigned i = 0; i < count; i++) {
        if (!tasks[i]->is_rest)
            open_flow(reader, tasks[i]);
        flows[i] = tasks[i]->flow;
        batches[i] = tasks[i]->batch;
    }
    vt_flow_read_together(flows, batches, more, count);
    for (unsigned i = 0; i < count; i++) {
        if (!more[i]) {
            g_clear_pointer(&tasks[i]->flow, vt_flow_free);
            g_clear_pointer(&tasks[i]->bytes, g_free);
        }
        g_free((void *)g_steal_pointer(&tasks[i]->seam.bytes));
    }
}

/* Decodes the task, and with it some that will be wanted next. */
static void decode(struct vt_reader *reader, struct chunk_task *task)
{
    struct chunk_task *tasks[VT_FLOW_MAX_TOGETHER];
    unsigned count = 0;
    size_t trace_bytes = 0;

    do {
        reader->n_added += count > 0;
        begin_task(reader, tasks[count++] = task);
        trace_bytes += task->stored.chunk.size_bytes;
    } while ((task = next_ahead(reader)) && may_take_more(reader, task, count, trace_bytes));
    if (!reader->fault) {
        g_mutex_unlock(&reader->lock);
        read_flows(reader, tasks, count);
        g_mutex_lock(&reader->lock);
    }
    reader->n_added -= count - 1;
    for (unsigned i = 0; i < count; i++)
        end_task(reader, tasks[i]);
    g_cond_broadcast(&reader->changed);
}

/* Returns whether there was room, and anything to decode. */
static bool decode_ahead(struct vt_reader *reader)
{
    struct chunk_task *task = has_room(reader) ? next_ahead(reader) : NULL;

    if (task)
        decode(reader, task);
    return task;
}

static void decode_ahead_or_wait(struct vt_reader *reader)
{
    if (!decode_ahead(reader))
        g_cond_wait(&reader->changed, &reader->lock);
}

static void *work(void *context)
{
    struct vt_reader *reader = context;

    g_mutex_lock(&reader->lock);
    while (!reader->closing)
        decode_ahead_or_wait(reader);
    g_mutex_unlock(&reader->lock);
    return NULL;
}

static bool add_stream(struct vt_reader *reader, struct reader_stream *stream, unsigned vcpu,
                       bool interleaved, GError **error)
{
    g_autoptr(GArray) chunks = vt_chunks_list(reader->capture, vcpu, error);
    struct chunk_task *last = NULL;

    stream->vcpu = vcpu;
    for (unsigned i = 0; chunks && i < chunks->len; i++) {
        struct chunk_task *task = g_new0(struct chunk_task, 1);

        task->stored = g_array_index(chunks, struct vt_stored_chunk, i);
        task->stream = stream;
        task->urgency = interleaved && last ? MAX(last->urgency, task->stored.chunk.begin_tsc) : 0;
        task->runs_on_from = task->stored.chunk.joint == VT_CHUNK_CONTINUES ? last : NULL;
        *(last ? &last->next : &stream->first) = task;
        g_ptr_array_add(reader->tasks, last = task);
    }
    return chunks && (stream->residents = vt_capture_read_residents(reader->capture, vcpu, error));
}

static bool check_held_bytes(const struct vt_reader *reader, GError **error)
{
    uint64_t held_bytes = 0;

    if (reader->n_streams <= HELD_BYTES / VT_CHUNK_MAX_BYTES)
        return true;
    for (unsigned i = 0; i < reader->n_streams; i++) {
        size_t most = 0;

        for (const struct chunk_task *task = reader->streams[i].first; task; task = task->next) {
            size_t size = vt_chunk_peek_bytes(reader->capture->db, &task->stored);

            most = MAX(most, size);
        }
        held_bytes += most;
    }
    return held_bytes <= HELD_BYTES ||
           vt_decoder_fail(error,
                           "%s has too much trace to read at once: a chunk from each of %u vCPUs "
                           "passes the limit of 1 GiB.\nChoose fewer with --vcpu.",
                           reader->capture->path, reader->n_streams);
}

static int compare_urgencies(const void *left, const void *right)
{
    const struct chunk_task *a = *(struct chunk_task *const *)left,
                            *b = *(struct chunk_task *const *)right;

    return a->urgency < b->urgency ? -1 : a->urgency > b->urgency;
}

struct vt_reader *vt_reader_new(struct vt_capture *capture, struct vt_codebook *book,
                                const GArray *vcpus, bool interleaved, unsigned n_consumers,
                                const struct vt_decoding *decoding, GError **error)
{
    g_autoptr(vt_reader) reader = g_new0(struct vt_reader, 1);

    reader->capture = capture;
    reader->book = book;
    reader->decoding = *decoding;
    reader->streams = g_new0(struct reader_stream, vcpus->len);
    reader->n_streams = vcpus->len;
    reader->consumers = g_new0(struct consumer, n_consumers);
    reader->n_consumers = n_consumers;
    for (unsigned i = 0; i < n_consumers; i++)
        reader->consumers[i].held = g_new0(struct chunk_task *, vcpus->len);
    reader->rests = g_ptr_array_new_with_free_func(task_free);
    reader->tasks = g_ptr_array_new_with_free_func(task_free);
    reader->threads = g_ptr_array_new();
    reader->spare_batches = g_ptr_array_new_with_free_func(batch_free);
    g_mutex_init(&reader->lock);
    g_cond_init(&reader->changed);
    for (unsigned i = 0; i < vcpus->len; i++)
        if (!add_stream(reader, &reader->streams[i], g_array_index(vcpus, unsigned, i), interleaved,
                        error))
            return NULL;
    if (interleaved && !check_held_bytes(reader, error))
        return NULL;
    g_ptr_array_sort(reader->tasks, compare_urgencies);

    /* With fewer threads than were asked for, it only takes longer. */
    for (unsigned i = n_consumers; i < MIN(decoding->jobs, reader->tasks->len); i++) {
        GThread *thread = g_thread_try_new("vt-decode", work, reader, NULL);

        if (thread)
            g_ptr_array_add(reader->threads, thread);
    }
    return g_steal_pointer(&reader);
}

void vt_reader_free(struct vt_reader *reader)
{
    g_mutex_lock(&reader->lock);
    reader->closing = true;
    g_cond_broadcast(&reader->changed);
    g_mutex_unlock(&reader->lock);
    for (unsigned i = 0; i < reader->threads->len; i++)
        g_thread_join(reader->threads->pdata[i]);

    for (unsigned i = 0; i < reader->n_streams; i++)
        g_clear_pointer(&reader->streams[i].residents, g_array_unref);
    for (unsigned i = 0; i < reader->n_consumers; i++)
        g_free(reader->consumers[i].held);
    g_free(reader->consumers);
    g_ptr_array_unref(reader->rests);
    g_ptr_array_unref(reader->threads);
    g_ptr_array_unref(reader->tasks);
    g_ptr_array_unref(reader->spare_batches);
    g_mutex_clear(&reader->lock);
    g_cond_clear(&reader->changed);
    g_free(reader->streams);
    g_free(reader);
}

static bool is_slowest(const struct vt_reader *reader, const struct consumer *consumer)
{
    for (unsigned i = 0; i < reader->n_consumers; i++)
        if (reader->consumers[i].n_taken < consumer->n_taken)
            return false;
    return true;
}

static struct chunk_task *take(struct vt_reader *reader, struct consumer *consumer, unsigned stream)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reader->lock);
    struct chunk_task *held = consumer->held[stream];
    struct chunk_task *task = held ? held->next : reader->streams[stream].first;

    bool starved = task && task->decoding == UNTOUCHED;

    if (held && ++held->n_finished == reader->n_consumers)
        g_ptr_array_add(reader->spare_batches, g_steal_pointer(&held->batch));
    while (task && task->decoding != DONE && !reader->fault) {
        if (task->decoding == UNTOUCHED && (has_room(reader) || is_slowest(reader, consumer)))
            decode(reader, task);
        else
            decode_ahead_or_wait(reader);
    }
    /* Decoding and following each have their own working set, so neither is left for one chunk. */
    while (starved && reader->decoding.jobs <= 1 && decode_ahead(reader))
        ;
    if (!task || reader->fault)
        return NULL;
    if (++task->n_started == reader->n_consumers) {
        reader->n_ahead--;
        reader->ahead_bytes -= bytes_of(task->batch);
    }
    consumer->n_taken++;
    g_cond_broadcast(&reader->changed);
    return consumer->held[stream] = task;
}

const struct vt_batch *vt_reader_next(struct vt_reader *reader, unsigned consumer, unsigned stream)
{
    const struct chunk_task *task = take(reader, &reader->consumers[consumer], stream);

    if (!consumer && task && !task->is_rest && reader->decoding.progress)
        reader->decoding.progress(reader->decoding.context, ++reader->n_shown, reader->tasks->len);
    if (!consumer && task && reader->decoding.tap)
        reader->decoding.tap(reader->decoding.tap_context, reader->streams[stream].vcpu,
                             task->batch);
    return task ? task->batch : NULL;
}

bool vt_reader_check(const struct vt_reader *reader, GError **error)
{
    if (reader->fault)
        return vt_capture_fail_damaged(reader->capture, reader->fault, error);
    return !reader->has_mismatch || vt_database_mismatch(reader->capture, VT_TABLE_CHUNKS, error);
}

bool vt_reader_each(struct vt_capture *capture, struct vt_codebook *book, unsigned vcpu,
                    const struct vt_decoding *decoding, vt_stretch_fn *fn, void *context,
                    GError **error)
{
    g_autoptr(GArray) vcpus = g_array_append_val(g_array_new(false, false, sizeof vcpu), vcpu);
    g_autoptr(vt_reader) reader = vt_reader_new(capture, book, vcpus, false, 1, decoding, error);

    for (const struct vt_batch *batch; reader && (batch = vt_reader_next(reader, 0, 0));)
        for (size_t i = 0; i < batch->n_stretches; i++)
            fn(context, &batch->stretches[i]);
    return reader && vt_reader_check(reader, error);
}
