#include "host/worker/trace.h"

/* While the window is open, the buffers have all that was counted. So the surveys make do with the
 * first job's memory: half for those that wait for the window's end, after which later chunks are
 * surveyed, and half for those that are being made. */
#define MAX_EARLY_BYTES (VT_EXECUTED_CODE_JOB_BYTES / 2)
#define MAX_EARLY_TASKS 4

struct order {
    struct vt_trace *trace;
    struct vt_listed_chunk listed;
    const struct vt_watched *watched;
    struct vt_survey *survey; /* NULL until it is made */
};

struct vt_trace {
    struct vt_trace_source source;
    struct vt_chunk_pool *pool;
    struct vt_guest *guest;
    const struct vt_pt_params *params;

    /* While the window is open. */
    GArray *backlog; /* struct vt_listed_chunk */
    unsigned n_taken, n_tasks;
    int64_t last_id;
    GAsyncQueue *made; /* struct order */
    GHashTable *early; /* struct order, by id */
    size_t early_bytes;

    GArray *chunks; /* after it: struct vt_listed_chunk, in the order of their streams */
};

static void order_free(void *pointer)
{
    struct order *order = pointer;

    g_clear_pointer(&order->survey, vt_survey_free);
    g_free(order);
}

struct vt_trace *vt_trace_new(const struct vt_trace_source *source, struct vt_chunk_pool *pool,
                              struct vt_guest *guest, const struct vt_pt_params *params)
{
    struct vt_trace *trace = g_new(struct vt_trace, 1);

    *trace = (struct vt_trace){.source = *source,
                               .pool = pool,
                               .guest = guest,
                               .params = params,
                               .backlog = g_array_new(false, false, sizeof(struct vt_listed_chunk)),
                               .made = g_async_queue_new_full(order_free),
                               .early = g_hash_table_new_full(NULL, NULL, NULL, order_free)};
    return trace;
}

void vt_trace_free(struct vt_trace *trace)
{
    vt_chunk_pool_drain(trace->pool);
    g_array_unref(trace->backlog);
    g_async_queue_unref(trace->made);
    g_hash_table_unref(trace->early);
    g_clear_pointer(&trace->chunks, g_array_unref);
    g_free(trace);
}

static struct vt_packed_chunk fetch(const struct vt_trace *trace,
                                    const struct vt_listed_chunk *listed)
{
    return (struct vt_packed_chunk){listed->chunk, trace->source.fetch(listed->id)};
}

static void survey_early(void *context, const struct vt_chunk_task *task)
{
    struct order *order = context;

    order->survey = vt_survey_new(&task->chunk, order->trace->params, order->watched);
    g_async_queue_push(order->trace->made, order);
}

static void start_survey(struct vt_trace *trace, const struct vt_listed_chunk *listed,
                         vt_chunk_task_fn *fn)
{
    struct order order = {trace, *listed, vt_guest_watched(trace->guest), NULL};
    struct vt_packed_chunk packed = fetch(trace, listed);

    vt_chunk_pool_add(trace->pool, &packed, NULL, fn, g_memdup2(&order, sizeof order));
    g_bytes_unref(packed.frame);
}

static void keep(struct vt_trace *trace, struct order *order)
{
    trace->n_tasks--;
    trace->early_bytes += sizeof *order + vt_survey_bytes(order->survey);
    g_hash_table_insert(trace->early, (void *)order->listed.id, order);
}

static bool is_behind(const struct vt_trace *trace)
{
    return trace->n_taken < trace->backlog->len && trace->early_bytes < MAX_EARLY_BYTES;
}

bool vt_trace_follow(struct vt_trace *trace)
{
    if (!vt_guest_wants_early_surveys(trace->guest))
        return false;
    if (trace->n_taken == trace->backlog->len && trace->early_bytes < MAX_EARLY_BYTES) {
        g_array_unref(trace->backlog);
        trace->backlog = trace->source.list(trace->last_id);
        trace->n_taken = 0;
    }
    while (is_behind(trace) && trace->n_tasks < MAX_EARLY_TASKS &&
           vt_chunk_pool_has_room(trace->pool)) {
        const struct vt_listed_chunk *listed =
            &g_array_index(trace->backlog, struct vt_listed_chunk, trace->n_taken++);

        trace->last_id = listed->id;
        trace->n_tasks++;
        start_survey(trace, listed, survey_early);
    }
    for (struct order *order; (order = g_async_queue_try_pop(trace->made)); keep(trace, order))
        vt_guest_see_survey(trace->guest, order->survey);
    return is_behind(trace);
}

static int compare_chunks(const void *left, const void *right)
{
    const struct vt_listed_chunk *a = left, *b = right;

    if (a->chunk.vcpu != b->chunk.vcpu)
        return a->chunk.vcpu < b->chunk.vcpu ? -1 : 1;
    if (a->chunk.turn != b->chunk.turn)
        return (int64_t)a->chunk.turn < (int64_t)b->chunk.turn ? -1 : 1;
    return a->id < b->id ? -1 : a->id > b->id;
}

static void add_survey(void *context, const struct vt_chunk_task *task)
{
    struct order *order = context;

    if (!order->survey)
        order->survey = vt_survey_new(&task->chunk, order->trace->params, order->watched);
    /* The joint may have changed since an early one was made. */
    order->survey->chunk.joint = task->chunk.joint;
    vt_chunk_task_await_turn(task);
    vt_guest_add_survey(order->trace->guest, order->survey);
    order_free(order);
}

/* A chunk that was dropped can leave its id to another. */
static bool is_valid(const struct order *early, const struct vt_listed_chunk *listed,
                     const struct vt_watched *watched)
{
    const struct vt_chunk *a = &early->listed.chunk, *b = &listed->chunk;

    return early->watched == watched && a->vcpu == b->vcpu && a->begin_tsc == b->begin_tsc &&
           a->end_tsc == b->end_tsc;
}

void vt_trace_survey(struct vt_trace *trace)
{
    trace->chunks = trace->source.list(0);
    g_array_sort(trace->chunks, compare_chunks);
    vt_chunk_pool_drain(trace->pool);
    for (struct order *order; (order = g_async_queue_try_pop(trace->made));)
        keep(trace, order);
    for (unsigned i = 0; vt_guest_wants_surveys(trace->guest) && i < trace->chunks->len; i++) {
        const struct vt_listed_chunk *listed =
            &g_array_index(trace->chunks, struct vt_listed_chunk, i);
        struct order *early = g_hash_table_lookup(trace->early, (void *)listed->id);

        if (early && is_valid(early, listed, vt_guest_watched(trace->guest))) {
            g_hash_table_steal(trace->early, (void *)listed->id);
            vt_chunk_pool_add(trace->pool, &(struct vt_packed_chunk){listed->chunk, NULL}, NULL,
                              add_survey, early);
        } else {
            start_survey(trace, listed, add_survey);
        }
    }
    vt_chunk_pool_drain(trace->pool);
    g_hash_table_remove_all(trace->early);
}

void vt_trace_decode(struct vt_trace *trace, struct vt_executed_code *executed, struct vt_log *log)
{
    const struct vt_listed_chunk *all = (const void *)trace->chunks->data;
    struct vt_packed_chunk next = {0};
    struct vt_marks *marks = NULL;

    for (unsigned i = 0; i < trace->chunks->len; i++) {
        bool is_first = !next.frame;
        bool is_last = i + 1 == trace->chunks->len || all[i + 1].chunk.vcpu != all[i].chunk.vcpu;
        struct vt_packed_chunk chunk = is_first ? fetch(trace, &all[i]) : next;

        if (is_first && log)
            marks = vt_log_marks(log, chunk.chunk.vcpu);
        next = is_last ? (struct vt_packed_chunk){0} : fetch(trace, &all[i + 1]);
        vt_executed_code_add(executed, trace->pool, &chunk, is_last ? NULL : &next, marks);
        g_bytes_unref(chunk.frame);
    }
    vt_chunk_pool_drain(trace->pool);
}
