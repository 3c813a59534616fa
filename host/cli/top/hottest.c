#include "host/cli/top/hottest.h"

#include "decoder/analysis/merge.h"
#include "host/cli/read/reading.h"
#include "host/gauge/frame.h"

/* Of the instructions. */
#define HOT_SHARE 0.01

/* The thread has it from when it is ordered until it is in `done`. */
struct job {
    char *key, *id;
    json_object *profile;
    GAsyncQueue *done;
};

struct vt_hottest {
    GThreadPool *thread;
    GAsyncQueue *done;
    GHashTable *ordered;   /* the keys of VMs that have a job */
    json_object *profiles; /* by key */
};

static void job_free(void *pointer)
{
    struct job *job = pointer;

    g_free(job->key);
    g_free(job->id);
    json_object_put(job->profile);
    g_free(job);
}

static void list_functions(json_object *object, struct vt_merge *merge)
{
    const GPtrArray *estimates = vt_merge_finish(merge);
    json_object *list = vt_json_array(object, "functions");

    for (unsigned i = 0; i < estimates->len; i++) {
        const struct vt_estimate *it = estimates->pdata[i];

        if (!(it->share >= HOT_SHARE))
            break;

        json_object *item = vt_json_item(list);

        vt_json_text(item, "name", it->name);
        vt_json_text(item, "module", it->module);
        vt_json_text(item, "process", it->process);
        vt_json_real(item, "share", it->share);
    }
}

static bool add_vcpu(struct vt_capture *capture, unsigned vcpu, struct vt_merge *all,
                     json_object *list, GError **error)
{
    g_autoptr(GArray) vcpus = g_array_new(false, false, sizeof vcpu);
    struct vt_selection selection = {g_array_append_val(vcpus, vcpu), NULL, 0, UINT64_MAX};
    g_autoptr(vt_calls) calls =
        vt_calls_follow(capture, &selection, &(struct vt_decoding){0}, NULL, error);

    if (!calls)
        return false;

    g_autoptr(GPtrArray) rows = vt_profile_rows(calls, VT_BY_FUNCTION);
    g_autoptr(vt_merge) own = vt_merge_new(VT_BY_FUNCTION);
    json_object *item = vt_json_item(list);

    vt_merge_add(own, rows, 1, capture->info.tsc_hz, 1);
    vt_merge_add(all, rows, 1, capture->info.tsc_hz, 1);
    vt_json_number(item, "vcpu", vcpu);
    list_functions(item, own);
    return true;
}

static void decode(void *pointer, G_GNUC_UNUSED void *context)
{
    struct job *job = pointer;
    g_autoptr(GAsyncQueue) done = job->done;
    g_autoptr(GError) error = NULL;
    g_autoptr(vt_capture) capture = vt_reading_open_stored(job->id, &error);
    g_autoptr(vt_merge) all = vt_merge_new(VT_BY_FUNCTION);
    json_object *vcpus = vt_json_array(job->profile, "vcpus");

    for (unsigned i = 0; capture && i < capture->vcpus->len; i++)
        if (!add_vcpu(capture, g_array_index(capture->vcpus, unsigned, i), all, vcpus, &error))
            break;
    list_functions(job->profile, all);
    vt_json_text(job->profile, "trouble", error ? g_strdelimit(error->message, "\n", ' ') : NULL);
    g_async_queue_push(done, job);
}

static void drop_job(void *pointer)
{
    g_async_queue_unref(((struct job *)pointer)->done);
    job_free(pointer);
}

struct vt_hottest *vt_hottest_new(void)
{
    struct vt_hottest *hottest = g_new(struct vt_hottest, 1);

    *hottest =
        (struct vt_hottest){g_thread_pool_new_full(decode, NULL, drop_job, 1, false, NULL),
                            g_async_queue_new_full(job_free),
                            g_hash_table_new(g_str_hash, g_str_equal), json_object_new_object()};
    return hottest;
}

/* It waits for the job in hand, whose copy of a capture must not be left behind. */
void vt_hottest_free(struct vt_hottest *hottest)
{
    g_thread_pool_free(hottest->thread, true, true);
    g_async_queue_unref(hottest->done);
    g_hash_table_unref(hottest->ordered);
    json_object_put(hottest->profiles);
    g_free(hottest);
}

static void order(struct vt_hottest *hottest, const char *key, json_object *round)
{
    const char *id = vt_json_get_text(round, "capture");
    json_object *known = vt_json_get(hottest->profiles, key, json_type_object);

    if (!id || !g_strcmp0(id, vt_json_get_text(known, "capture")) ||
        g_hash_table_contains(hottest->ordered, key))
        return;

    struct job *job = g_new(struct job, 1);

    *job = (struct job){g_strdup(key), g_strdup(id), NULL, g_async_queue_ref(hottest->done)};
    json_object_deep_copy(round, &job->profile, NULL);
    g_hash_table_add(hottest->ordered, job->key);
    g_thread_pool_push(hottest->thread, job, NULL);
}

static void collect(struct vt_hottest *hottest, bool waits)
{
    struct job *job;

    while (g_hash_table_size(hottest->ordered) &&
           (job = (waits ? g_async_queue_pop : g_async_queue_try_pop)(hottest->done))) {
        g_hash_table_remove(hottest->ordered, job->key);
        json_object_object_add(hottest->profiles, job->key, g_steal_pointer(&job->profile));
        job_free(job);
    }
}

void vt_hottest_fill(struct vt_hottest *hottest, json_object *frame, bool waits)
{
    json_object *kept = json_object_new_object(), *vm;

    for (size_t i = 0; (vm = vt_json_get_item(frame, "vms", i)); i++)
        order(hottest, vt_frame_key(vm), vt_json_get(vm, "profile", json_type_object));
    collect(hottest, waits);
    for (size_t i = 0; (vm = vt_json_get_item(frame, "vms", i)); i++) {
        json_object *profile = vt_json_get(hottest->profiles, vt_frame_key(vm), json_type_object);

        if (!vt_json_get(vm, "profile", json_type_object))
            continue;
        json_object_object_add(kept, vt_frame_key(vm), json_object_get(profile));
        json_object_object_add(vm, "profile", json_object_get(profile));
    }
    json_object_put(hottest->profiles);
    hottest->profiles = kept;
}
