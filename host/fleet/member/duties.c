/* A duty is one round of one request. One thread keeps the list of them and starts each when it is
 * due; then each of its VMs has a thread from a pool. */

#include "host/fleet/member/private.h"

#include "host/service/line.h"

/* As many as the daemon has sessions for. */
#define MAX_THREADS 128

#define RETRY_US G_USEC_PER_SEC
#define IDLE_NS (60 * VT_SECOND_NS)

/* After a restart, a later round's order comes just before the one that has called it off. */
#define CATCH_UP_NS (VT_SECOND_NS / 4)

struct duties {
    struct vt_member *member;
    GAsyncQueue *events;
    GThreadPool *pool;
    GPtrArray *all;
};

struct duty {
    struct vt_order *order;
    GHashTable *receipts; /* by the sequence of the message, which may come again */
    int64_t start_unix_ns;
    bool is_skipped, has_begun;
    unsigned n_left;
};

/* An order that has come, or a VM of a duty. */
struct event {
    struct vt_order *order;
    uint64_t sequence;
    char *receipt;

    struct duty *duty;
    const char *vm;
    struct duties *duties;
};

static json_object *new_status(const char *state, const char *const *vms)
{
    json_object *status = vt_fleet_message(), *list = vms ? vt_json_array(status, "vms") : NULL;

    vt_json_text(status, "state", state);
    for (; vms && *vms; vms++)
        vt_json_append_text(list, *vms);
    return status;
}

/* Takes over the message. */
static bool tell(const struct vt_member *member, const char *request, const char *kind,
                 json_object *message)
{
    return vt_bus_store(member->inbox.bus, message, NULL, "vt.result.%s.%s.%s", request, kind,
                        member->inbox.host);
}

static void insist(const struct event *job, const char *kind, json_object *message)
{
    while (!tell(job->duties->member, job->duty->order->request, kind, json_object_get(message)))
        g_usleep(RETRY_US);
}

static void on_opened(void *pointer)
{
    const struct event *job = pointer;

    tell(job->duties->member, job->duty->order->request, "status",
         new_status(VT_STATE_RECORDING, (const char *[]){job->vm, NULL}));
}

static void work(void *pointer, G_GNUC_UNUSED void *context)
{
    struct event *job = pointer;
    const struct vt_backend *backend = job->duties->member->backend;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) result =
        job->duty->is_skipped
            ? NULL
            : backend->trace(backend->context, job->duty->order, job->vm, on_opened, job, &error);
    g_autoptr(json_object) summary = vt_fleet_message();
    g_autoptr(json_object) status = new_status(result                          ? VT_STATE_DONE
                                               : !error                        ? VT_STATE_SKIPPED
                                               : error->code == VT_EXIT_FAILED ? VT_STATE_FAILED
                                                                               : VT_STATE_REFUSED,
                                               (const char *[]){job->vm, NULL});

    vt_json_copy(status, "capture", result);
    vt_json_copy(status, "error", result);
    if (error)
        vt_message_set_error(status, error);
    vt_json_text(summary, "vm", job->vm);
    vt_json_merge(summary, vt_json_get(result, "summary", json_type_object));
    if (vt_json_get(result, "summary", json_type_object))
        insist(job, "summary", summary);
    insist(job, "status", status);
    g_async_queue_push(job->duties->events, job);
}

static void begin(struct duties *duties, struct duty *duty)
{
    duty->has_begun = true;
    duty->n_left = g_strv_length(duty->order->vms);
    for (char **vm = duty->order->vms; *vm; vm++) {
        struct event job = {.duty = duty, .vm = *vm, .duties = duties};

        g_thread_pool_push(duties->pool, g_memdup2(&job, sizeof job), NULL);
    }
}

static void finish_receipt(G_GNUC_UNUSED void *sequence, void *receipt, void *inbox)
{
    vt_inbox_finish(inbox, receipt);
}

static void end(struct duties *duties, struct duty *duty)
{
    g_hash_table_foreach(duty->receipts, finish_receipt, &duties->member->inbox);
    g_ptr_array_remove(duties->all, duty);
    g_hash_table_unref(duty->receipts);
    vt_order_free(duty->order);
    g_free(duty);
}

static gboolean is_for(const void *duty, const void *pointer)
{
    const struct vt_order *own = ((const struct duty *)duty)->order, *order = pointer;

    return own->round == order->round && g_str_equal(own->request, order->request);
}

static void file(struct duties *duties, struct event *event)
{
    struct vt_order *order = event->order;
    unsigned index;
    bool is_known = g_ptr_array_find_with_equal_func(duties->all, order, is_for, &index);
    struct duty *duty = is_known ? duties->all->pdata[index] : g_new(struct duty, 1);
    int64_t start_ns = order->is_skip ? 0 : order->start_unix_ns;

    if (!is_known) {
        *duty = (struct duty){
            .order = order,
            .receipts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free),
            .start_unix_ns = MAX(start_ns, order->round ? vt_unix_ns() + CATCH_UP_NS : 0)};
        g_ptr_array_add(duties->all, duty);
    } else {
        duty->start_unix_ns = MIN(duty->start_unix_ns, start_ns);
    }
    if (!duty->has_begun)
        duty->is_skipped |= order->is_skip;
    g_hash_table_insert(duty->receipts, g_memdup2(&event->sequence, sizeof event->sequence),
                        event->receipt);
    if (is_known)
        vt_order_free(order);
}

/* Returns how long it is until the next is due. */
static int64_t begin_those_due(struct duties *duties)
{
    int64_t wait_ns = IDLE_NS, now_ns = vt_unix_ns();

    for (unsigned i = 0; i < duties->all->len; i++) {
        struct duty *duty = duties->all->pdata[i];

        if (!duty->has_begun && duty->start_unix_ns <= now_ns)
            begin(duties, duty);
        else if (!duty->has_begun)
            wait_ns = MIN(wait_ns, duty->start_unix_ns - now_ns);
    }
    return wait_ns;
}

G_NORETURN static void *keep_list(void *pointer)
{
    struct duties *duties = pointer;

    for (;;) {
        g_autofree struct event *event =
            g_async_queue_timeout_pop(duties->events, begin_those_due(duties) / 1000 + 1);

        if (event && event->order)
            file(duties, event);
        else if (event && !--event->duty->n_left)
            end(duties, event->duty);
    }
}

static void refuse(struct vt_member *member, const struct vt_letter *letter, const char *receipt,
                   const GError *error)
{
    g_autofree char *request = vt_order_guess_request(letter);
    g_autoptr(json_object) status = new_status(VT_STATE_REFUSED, NULL);

    vt_member_log(member, "an order of request %s is refused: %s", request ?: "?", error->message);
    vt_message_set_error(status, error);
    if (!request || tell(member, request, "status", json_object_get(status)))
        vt_inbox_finish(&member->inbox, receipt);
}

static void take_order(void *pointer, const struct vt_letter *letter, const char *receipt)
{
    struct duties *duties = pointer;
    g_autoptr(GError) error = NULL;
    struct vt_order *order = vt_order_read(letter, duties->member->inbox.host, &error);

    if (!order) {
        refuse(duties->member, letter, receipt, error);
        return;
    }

    struct event event = {
        .order = order, .sequence = letter->sequence, .receipt = g_strdup(receipt)};
    g_autofree char *request = g_strdup(order->request);
    json_object *status =
        order->is_skip ? NULL : new_status(VT_STATE_ACCEPTED, (const char *const *)order->vms);

    g_async_queue_push(duties->events, g_memdup2(&event, sizeof event));
    if (status)
        tell(duties->member, request, "status", status);
}

void vt_duties_start(struct vt_member *member)
{
    struct duties *duties = g_new(struct duties, 1);

    *duties =
        (struct duties){member, g_async_queue_new(),
                        g_thread_pool_new(work, NULL, MAX_THREADS, false, NULL), g_ptr_array_new()};
    member->inbox.take_order = take_order;
    member->inbox.order_context = duties;
    g_thread_unref(g_thread_new("duties", keep_list, duties));
}
