#include "host/cli/top/hottest.h"

#include "decoder/analysis/samples/samples.h"
#include "decoder/profile/filter.h"
#include "host/cli/read/round-file.h"
#include "host/gauge/frame.h"

/* Of the instructions, or of the samples. */
#define HOT_SHARE 0.01

/* The thread has it from when it is ordered until it is in `done`. */
struct round_fetch {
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
    struct round_fetch *job = pointer;

    g_free(job->key);
    g_free(job->id);
    json_object_put(job->profile);
    g_free(job);
}

static void list_functions(json_object *object, const struct vt_round_profile *round)
{
    const struct vt_profile *profile = round->profile;
    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(profile, VT_BY_FUNCTION);
    enum vt_column column = vt_profile_main_column(profile);
    json_object *list = vt_json_array(object, "functions");
    double sum[VT_N_COLUMNS];

    vt_rows_sum(rows, sum);
    vt_rows_sort(rows, column);

    double n_samples = sum[VT_COLUMN_TIME] * round->sample_hz / 1e9;

    if (round->sample_hz)
        vt_json_number(object, "samples", vt_profile_count(n_samples));
    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];
        double share = row->own[column] / sum[column];

        if (!(share >= HOT_SHARE))
            break;

        json_object *item = vt_json_item(list);

        vt_json_text(item, "name", row->function->name);
        vt_json_text(item, "module", row->function->module);
        vt_json_text(item, "process", row->thread->process->name);
        vt_json_real(item, "share", share);
        vt_json_real_if(item, "share_error", round->sample_hz,
                        vt_samples_share_error(share * n_samples, n_samples));
    }
}

/* Filtering drops only pointers to threads, so putting those back undoes it. */
static void list_vcpus(json_object *list, const struct vt_round_profile *round)
{
    GPtrArray *threads = round->profile->threads;
    g_autoptr(GPtrArray) all = g_ptr_array_copy(threads, NULL, NULL);

    for (unsigned i = 0; i < round->vcpus->len; i++) {
        unsigned vcpu = g_array_index(round->vcpus, struct vt_round_vcpu, i).vcpu;
        g_autoptr(GArray) only = g_array_append_val(g_array_new(false, false, sizeof vcpu), vcpu);
        json_object *item = vt_json_item(list);

        vt_json_number(item, "vcpu", vcpu);
        vt_profile_keep_threads(round->profile, NULL, only);
        list_functions(item, round);
        g_ptr_array_set_size(threads, 0);
        g_ptr_array_extend(threads, all, NULL, NULL);
    }
}

static bool fetch(struct vt_round_file *result, const char *id, GError **error)
{
    json_object *request = vt_message_new("op", "get");

    vt_json_text(request, "id", id);

    g_autoptr(vt_client) client = vt_client_ask(request, NULL, error);
    g_autoptr(json_object) reply = client ? vt_client_next(client, false, -1, error) : NULL;
    g_autoptr(GMappedFile) file = reply ? vt_client_map(client, id, error) : NULL;

    struct vt_stored_round stored =
        vt_stored_round_of(vt_json_get(reply, "capture", json_type_object));
    struct vt_round_query all = {.reading = &(struct vt_reading){0}, .until_ns = INT64_MAX};

    return file && vt_round_file_read(result, file, &stored, &all, error);
}

static void read_round(void *pointer, G_GNUC_UNUSED void *context)
{
    struct round_fetch *job = pointer;
    g_autoptr(GAsyncQueue) done = job->done;
    g_autoptr(GError) error = NULL;
    VT_AUTO_ROUND_FILE read = {0};
    json_object *vcpus = vt_json_array(job->profile, "vcpus");

    vt_json_array(job->profile, "functions");
    vt_json_text(job->profile, "method", NULL);
    vt_json_text(job->profile, "samples", NULL);
    if (fetch(&read, job->id, &error) && read.round) {
        vt_json_text(job->profile, "method", read.round->sample_hz ? "sample" : "pt");
        list_functions(job->profile, read.round);
        if (vt_round_profile_knows_vcpus(read.round))
            list_vcpus(vcpus, read.round);
    }
    vt_json_text(job->profile, "trouble", error ? g_strdelimit(error->message, "\n", ' ') : NULL);
    g_async_queue_push(done, job);
}

static void drop_job(void *pointer)
{
    g_async_queue_unref(((struct round_fetch *)pointer)->done);
    job_free(pointer);
}

struct vt_hottest *vt_hottest_new(void)
{
    struct vt_hottest *hottest = g_new(struct vt_hottest, 1);

    *hottest =
        (struct vt_hottest){g_thread_pool_new_full(read_round, NULL, drop_job, 1, false, NULL),
                            g_async_queue_new_full(job_free),
                            g_hash_table_new(g_str_hash, g_str_equal), json_object_new_object()};
    return hottest;
}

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

    struct round_fetch *job = g_new(struct round_fetch, 1);

    *job =
        (struct round_fetch){g_strdup(key), g_strdup(id), NULL, g_async_queue_ref(hottest->done)};
    json_object_deep_copy(round, &job->profile, NULL);
    g_hash_table_add(hottest->ordered, job->key);
    g_thread_pool_push(hottest->thread, job, NULL);
}

static void collect(struct vt_hottest *hottest, bool waits)
{
    struct round_fetch *job;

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
