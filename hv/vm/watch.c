#include "hv/vm/watch.h"

#include "hv/vm/origin.h"

#include <stdatomic.h>

#define RETRY_US (3 * G_USEC_PER_SEC)
#define QMP_THREADS 64

struct vt_watch {
    struct vt_hv *hv;
    vt_news_fn *fn;
    void *context;
    GAsyncQueue *errands;
    _Atomic bool is_refresh_due, is_closed;
    GThreadPool *qmp_threads;
    GHashTable *busy_sockets; /* the main context's */
};

struct errand {
    struct vt_watch *watch;
    struct vt_news news;
    char *key, *name, *trouble;
};

static struct errand *errand_new(struct vt_watch *watch, enum vt_news_kind kind, const char *key,
                                 const char *name)
{
    struct errand *errand = g_new(struct errand, 1);

    *errand = (struct errand){watch, {.kind = kind}, g_strdup(key), g_strdup(name), NULL};
    return errand;
}

static gboolean tell(void *pointer)
{
    struct errand *errand = pointer;
    struct vt_watch *watch = errand->watch;

    errand->news.key = errand->key;
    errand->news.trouble = errand->trouble;
    if (errand->key)
        g_hash_table_remove(watch->busy_sockets, errand->key);
    if (errand->news.kind == VT_NEWS_ALL || errand->news.alarm || (errand->key && errand->news.vms))
        watch->fn(watch->context, &errand->news);
    g_clear_pointer(&errand->news.vms, g_ptr_array_unref);
    g_free(errand->key);
    g_free(errand->name);
    g_free(errand->trouble);
    g_free(errand);
    return G_SOURCE_REMOVE;
}

static void deliver(struct errand *errand)
{
    for (unsigned i = 0; errand->news.vms && i < errand->news.vms->len; i++) {
        struct vt_vm *vm = errand->news.vms->pdata[i];

        g_clear_pointer(&vm->origin->domain, vt_libvirt.virDomainFree);
    }
    g_idle_add_full(G_PRIORITY_DEFAULT, tell, errand, NULL);
}

/* `vm` may be NULL. */
static GPtrArray *list_of(struct vt_vm *vm)
{
    GPtrArray *vms = g_ptr_array_new_with_free_func((GDestroyNotify)vt_vm_free);

    if (vm)
        g_ptr_array_add(vms, vm);
    return vms;
}

static void note_change(virDomainPtr domain, struct vt_watch *watch, enum vt_news_kind kind)
{
    char uuid[VIR_UUID_STRING_BUFLEN];

    if (!vt_libvirt.virDomainGetUUIDString(domain, uuid))
        g_async_queue_push(watch->errands, errand_new(watch, kind, uuid, NULL));
}

/* It does not queue behind the errands: a ring holds only moments. */
static void raise_alarm(virDomainPtr domain, struct vt_watch *watch, const char *alarm)
{
    char uuid[VIR_UUID_STRING_BUFLEN];

    if (vt_libvirt.virDomainGetUUIDString(domain, uuid))
        return;

    struct errand *errand = errand_new(watch, VT_NEWS_ALARM, uuid, NULL);

    errand->news.alarm = alarm;
    deliver(errand);
}

static void on_watchdog(G_GNUC_UNUSED virConnectPtr connection, virDomainPtr domain,
                        G_GNUC_UNUSED int action, void *watch)
{
    raise_alarm(domain, watch, VT_ALARM_WATCHDOG);
}

static int on_lifecycle(G_GNUC_UNUSED virConnectPtr connection, virDomainPtr domain, int event,
                        int detail, void *watch)
{
    bool leaves =
        event == VIR_DOMAIN_EVENT_SUSPENDED && (detail == VIR_DOMAIN_EVENT_SUSPENDED_MIGRATED ||
                                                detail == VIR_DOMAIN_EVENT_SUSPENDED_POSTCOPY);

    if (event == VIR_DOMAIN_EVENT_CRASHED)
        raise_alarm(domain, watch, VT_ALARM_PANIC);
    note_change(domain, watch,
                event == VIR_DOMAIN_EVENT_STARTED ? VT_NEWS_STARTED
                : leaves                          ? VT_NEWS_LEAVING
                                                  : VT_NEWS_CHANGED);
    return 0;
}

static void on_metadata(G_GNUC_UNUSED virConnectPtr connection, virDomainPtr domain,
                        G_GNUC_UNUSED int type, G_GNUC_UNUSED const char *uri, void *watch)
{
    note_change(domain, watch, VT_NEWS_CHANGED);
}

static void on_close(G_GNUC_UNUSED virConnectPtr connection, G_GNUC_UNUSED int reason,
                     void *pointer)
{
    struct vt_watch *watch = pointer;

    watch->is_closed = true;
    vt_watch_refresh(watch);
}

/* Each registration holds a reference to the connection. */
struct subscription {
    virConnectPtr connection;
    int ids[3];
};

static void unsubscribe(struct vt_watch *watch, struct subscription *it)
{
    for (size_t i = 0; it->connection && i < G_N_ELEMENTS(it->ids); i++)
        vt_libvirt.virConnectDomainEventDeregisterAny(it->connection, it->ids[i]);
    if (it->connection)
        vt_libvirt.virConnectUnregisterCloseCallback(it->connection, on_close);
    it->connection = NULL;
    watch->is_closed = false;
    vt_hv_disconnect(watch->hv);
}

static bool subscribe(struct vt_watch *watch, struct subscription *it, GError **error)
{
    if (!vt_hv_connect(watch->hv, error))
        return false;
    it->connection = vt_hv_connection(watch->hv);
    it->ids[0] = vt_libvirt.virConnectDomainEventRegisterAny(
        it->connection, NULL, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
        VIR_DOMAIN_EVENT_CALLBACK(on_lifecycle), watch, NULL);
    it->ids[1] = vt_libvirt.virConnectDomainEventRegisterAny(
        it->connection, NULL, VIR_DOMAIN_EVENT_ID_METADATA_CHANGE,
        VIR_DOMAIN_EVENT_CALLBACK(on_metadata), watch, NULL);
    it->ids[2] = vt_libvirt.virConnectDomainEventRegisterAny(
        it->connection, NULL, VIR_DOMAIN_EVENT_ID_WATCHDOG, VIR_DOMAIN_EVENT_CALLBACK(on_watchdog),
        watch, NULL);
    vt_libvirt.virConnectRegisterCloseCallback(it->connection, on_close, watch, NULL);
    return true;
}

static void look_at_all(struct vt_watch *watch, struct subscription *subscription,
                        struct errand *errand)
{
    g_autoptr(GError) error = NULL;

    watch->is_refresh_due = false;
    if (watch->is_closed)
        unsubscribe(watch, subscription);
    if (subscription->connection || subscribe(watch, subscription, &error))
        errand->news.vms = vt_hv_list(watch->hv, &error);
    if (error) {
        errand->trouble = g_strdup(error->message);
        unsubscribe(watch, subscription);
    }
    deliver(errand);
}

static void look_at_domain(virConnectPtr connection, struct errand *errand)
{
    virDomainPtr domain = errand->key
                              ? vt_libvirt.virDomainLookupByUUIDString(connection, errand->key)
                              : vt_libvirt.virDomainLookupByName(connection, errand->name);
    struct vt_vm *vm = domain ? vt_vm_from_domain(domain, "", NULL) : NULL;

    if (vm || vt_libvirt.virGetLastErrorCode() == VIR_ERR_NO_DOMAIN)
        errand->news.vms = list_of(vm);
    if (vm && !errand->key)
        errand->key = g_strdup(vm->uuid);
    if (domain)
        vt_libvirt.virDomainFree(domain);
}

/* Since 6.1, libvirt's events are in GLib's main context, and this then only waits for that. */
static void *run_events(G_GNUC_UNUSED void *context)
{
    while (!vt_libvirt.virEventRunDefaultImpl())
        ;
    return NULL;
}

static void *run_errands(void *pointer)
{
    struct vt_watch *watch = pointer;
    struct subscription subscription = {0};
    bool has_libvirt = vt_libvirt_load(NULL) && !vt_libvirt.virEventRegisterDefaultImpl();

    if (has_libvirt)
        g_thread_unref(g_thread_new("vt-events", run_events, NULL));
    for (;;) {
        struct errand *errand = subscription.connection || !has_libvirt
                                    ? g_async_queue_pop(watch->errands)
                                    : g_async_queue_timeout_pop(watch->errands, RETRY_US);

        if (!errand || errand->news.kind == VT_NEWS_ALL) {
            look_at_all(watch, &subscription, errand ?: errand_new(watch, VT_NEWS_ALL, NULL, NULL));
            continue;
        }
        if (!subscription.connection || watch->is_closed)
            look_at_all(watch, &subscription, errand_new(watch, VT_NEWS_ALL, NULL, NULL));
        if (subscription.connection)
            look_at_domain(subscription.connection, errand);
        deliver(errand);
    }
    return NULL;
}

static void look_at_socket(void *pointer, G_GNUC_UNUSED void *context)
{
    struct errand *errand = pointer;

    errand->news.vms = list_of(vt_vm_from_qmp(errand->name, "", NULL));
    deliver(errand);
}

struct vt_watch *vt_watch_start(const char *uri, vt_news_fn *fn, void *context)
{
    struct vt_watch *watch = g_new0(struct vt_watch, 1);

    /* For good, or else run_events() would call the caller's sources before and after its loop. */
    g_main_context_acquire(NULL);
    watch->hv = vt_hv_new(uri, "", NULL);
    watch->fn = fn;
    watch->context = context;
    watch->errands = g_async_queue_new();
    watch->qmp_threads = g_thread_pool_new(look_at_socket, NULL, QMP_THREADS, false, NULL);
    watch->busy_sockets = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    vt_watch_refresh(watch);
    g_thread_unref(g_thread_new("vt-libvirt", run_errands, watch));
    return watch;
}

void vt_watch_refresh(struct vt_watch *watch)
{
    if (!atomic_exchange(&watch->is_refresh_due, true))
        g_async_queue_push(watch->errands, errand_new(watch, VT_NEWS_ALL, NULL, NULL));
}

void vt_watch_look_at(struct vt_watch *watch, const char *name, bool has_started)
{
    g_async_queue_push(
        watch->errands,
        errand_new(watch, has_started ? VT_NEWS_STARTED : VT_NEWS_CHANGED, NULL, name));
}

void vt_watch_look_at_socket(struct vt_watch *watch, const char *path, bool has_started)
{
    g_autofree char *key = g_strconcat("qmp:", path, NULL);

    if (g_hash_table_add(watch->busy_sockets, g_strdup(key)))
        g_thread_pool_push(
            watch->qmp_threads,
            errand_new(watch, has_started ? VT_NEWS_STARTED : VT_NEWS_CHANGED, key, path), NULL);
}
