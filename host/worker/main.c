#include "host/worker/main.h"

#include "decoder/stack/functions.h"
#include "host/worker/confine.h"
#include "host/worker/guest/guest.h"
#include "host/worker/link.h"
#include "host/worker/sample/kernel-root.h"
#include "host/worker/sample/stacks.h"
#include "host/worker/trace.h"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

static const struct vt_agent_limits agent_limits = {
    .hello_ms = 4000, .reply_ms = 30000, .total_ms = 100000};

/* Of that, before a window for which no symbols are needed. */
#define PREPARATION_MS 15000

/* How soon new chunks are asked for while the window is open, and how soon if some are waiting. */
#define POLL_US 20000
#define HASTY_POLL_US 1000

/* The jobs read pages, while the first thread fetches chunks. */
static GRecMutex link_lock;

static void tell(unsigned kind, GVariant *body)
{
    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locker = g_rec_mutex_locker_new(&link_lock);

    if (!vt_link_send(VT_WORKER_LINK_FD, kind, body))
        _exit(1);
}

static GVariant *hear(void)
{
    unsigned kind;
    GVariant *body = vt_link_receive(VT_WORKER_LINK_FD, UINT32_MAX, &kind);

    if (!body)
        _exit(1);
    return body;
}

static GVariant *ask(unsigned kind, GVariant *body)
{
    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locker = g_rec_mutex_locker_new(&link_lock);

    tell(kind, body);
    return hear();
}

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gpa, void *page)
{
    g_autoptr(GVariant) bytes = ask(VT_MESSAGE_READ, g_variant_new_uint64(gpa));

    g_variant_store(bytes, page);
    return g_variant_get_size(bytes);
}

static void read_pages(const uint64_t *gpas, size_t count, uint8_t *pages)
{
    g_autoptr(GVariant) bytes =
        ask(VT_MESSAGE_READ_PAGES,
            g_variant_new_fixed_array(G_VARIANT_TYPE_UINT64, gpas, count, sizeof *gpas));

    g_variant_store(bytes, pages);
}

static void read_row(uint64_t gpa, size_t n_pages, uint8_t *pages)
{
    g_autoptr(GVariant) bytes =
        ask(VT_MESSAGE_READ_ROW, g_variant_new("(tu)", gpa, (uint32_t)n_pages));

    g_variant_store(bytes, pages);
}

static void digest_pages(G_GNUC_UNUSED void *context, const uint64_t *gpas, size_t count,
                         struct vt_digest *digests)
{
    g_autoptr(GVariant) bytes =
        ask(VT_MESSAGE_DIGEST,
            g_variant_new_fixed_array(G_VARIANT_TYPE_UINT64, gpas, count, sizeof *gpas));

    g_variant_store(bytes, digests);
}

static GArray *list_chunks(int64_t after_id)
{
    g_autoptr(GVariant) bytes = ask(VT_MESSAGE_LIST, g_variant_new_int64(after_id));

    return g_array_append_vals(g_array_new(false, false, sizeof(struct vt_listed_chunk)),
                               g_variant_get_data(bytes),
                               g_variant_get_size(bytes) / sizeof(struct vt_listed_chunk));
}

static GBytes *fetch_chunk(int64_t id)
{
    g_autoptr(GVariant) frame = ask(VT_MESSAGE_FETCH, g_variant_new_int64(id));

    return g_variant_get_data_as_bytes(frame);
}

static char *recall(const char *key)
{
    g_autoptr(GVariant) text = ask(VT_MESSAGE_RECALL, g_variant_new_string(key));

    return g_strndup(g_variant_get_data(text), g_variant_get_size(text));
}

static void keep(const char *key, const GString *text)
{
    for (size_t at = 0, size = 1; size; at += size) {
        size = MIN(text->len - at, VT_LINK_MAX_BYTES / 2);
        tell(VT_MESSAGE_KEEP, g_variant_new("(s@ay)", key, vt_link_bytes(text->str + at, size)));
    }
}

static void send_row(G_GNUC_UNUSED void *context, enum vt_table table, GVariant *row)
{
    tell(table, row);
}

static void warn(const char *text)
{
    if (text)
        tell(VT_TABLE_WARNINGS, g_variant_new(VT_ROW_WARNINGS, text));
}

/* A busy guest's answers can together take longer than the parent waits for a message. */
static void say_alive(void)
{
    tell(VT_MESSAGE_ALIVE, NULL);
}

static void list_functions(struct vt_guest *guest)
{
    G_GNUC_UNUSED g_autoptr(GArray) maps = vt_guest_all_maps(guest);
    GPtrArray *modules = vt_guest_image(guest)->modules;

    for (unsigned i = 0; i < modules->len; i++) {
        const struct vt_module *module = modules->pdata[i];

        send_row(NULL, VT_TABLE_MODULES,
                 g_variant_new(VT_ROW_MODULES, module->id, module->path, module->build_id));
        for (unsigned j = 0; j < module->symbols->len; j++) {
            const struct vt_symbol *symbol = &g_array_index(module->symbols, struct vt_symbol, j);
            g_autofree char *name = vt_demangle(symbol->name);

            if (*name && !vt_symbol_pads(symbol))
                send_row(NULL, VT_TABLE_SYMBOLS,
                         g_variant_new(VT_ROW_SYMBOLS, module->id, symbol->address,
                                       symbol->size_bytes, name));
        }
    }
}

static bool is_called(const struct vt_symbol *symbol, const char *wanted)
{
    g_autofree char *demangled = symbol->name[0] == '_' ? vt_demangle(symbol->name) : NULL;

    return g_str_equal(symbol->name, wanted) || !g_strcmp0(demangled, wanted);
}

static GVariant *find_function(struct vt_guest *guest, const char *name,
                               struct vt_pt_params *params)
{
    g_autoptr(GArray) maps = name ? vt_guest_all_maps(guest) : NULL;
    g_autoptr(GHashTable) found = g_hash_table_new(NULL, NULL);
    GVariantBuilder ranges;

    g_variant_builder_init(&ranges, G_VARIANT_TYPE("a(tt)"));
    for (unsigned i = 0; maps && i < maps->len; i++) {
        const struct vt_map *map = &g_array_index(maps, struct vt_map, i);

        for (unsigned j = 0; j < map->module->symbols->len; j++) {
            const struct vt_symbol *symbol =
                &g_array_index(map->module->symbols, struct vt_symbol, j);
            uint64_t gva = symbol->address + map->bias;

            if (gva >= map->start && gva < map->end && is_called(symbol, name) &&
                g_hash_table_add(found, (void *)gva)) {
                unsigned index = MIN(g_hash_table_size(found), VT_PT_MAX_FILTERS) - 1;
                /* Calls can land there, and a CPU need not notice straight code entering a range.
                 */
                uint64_t padding_bytes = vt_module_padding_bytes(map->module, symbol);

                params->filters[index] =
                    (struct vt_pt_filter){gva - padding_bytes, gva + symbol->size_bytes - 1};
                g_variant_builder_add(&ranges, "(tt)", gva - padding_bytes,
                                      padding_bytes + symbol->size_bytes);
            }
        }
    }
    return g_variant_builder_end(&ranges);
}

static void tell_kernel_root(struct vt_guest *guest)
{
    struct vt_kernel_root root = vt_kernel_root_find(vt_guest_modules(guest)->tables);

    tell(VT_MESSAGE_KERNEL_ROOT, g_variant_new("(tb)", root.gpa, root.has_five_levels));
}

/* Returns whether there were any. */
static bool see_roots(struct vt_guest *guest, GVariant *roots)
{
    GVariantIter iter;
    uint64_t root, tsc;

    for (g_variant_iter_init(&iter, roots); g_variant_iter_next(&iter, "(tt)", &root, &tsc);)
        vt_guest_see_root(guest, root, tsc);
    return g_variant_n_children(roots);
}

static void follow_roots(struct vt_guest *guest)
{
    for (bool is_open = true; is_open;) {
        g_autoptr(GVariant) roots = ask(VT_MESSAGE_WAIT, NULL);

        is_open = see_roots(guest, roots);
    }
}

static void follow_roots_and_trace(struct vt_guest *guest, struct vt_trace *trace)
{
    for (uint32_t timeout_us = POLL_US;;) {
        g_autoptr(GVariant) news = ask(VT_MESSAGE_POLL, g_variant_new_uint32(timeout_us));
        g_autoptr(GVariant) roots = NULL;
        gboolean has_closed, puts_off_copying;

        g_variant_get(news, "(bb@a(tt))", &has_closed, &puts_off_copying, &roots);
        if (has_closed)
            return;
        see_roots(guest, roots);
        timeout_us = vt_trace_follow(trace) ? HASTY_POLL_US : POLL_US;

        int64_t due_us = vt_guest_keep_up(guest, !puts_off_copying);

        timeout_us = MIN(timeout_us, due_us);
    }
}

/* Returns the sites. */
static GVariant *end_window(struct vt_guest *guest)
{
    g_autoptr(GVariant) message = ask(VT_MESSAGE_WHEN, NULL);
    g_autoptr(GVariant) clocks = NULL;
    struct vt_window window;
    GVariant *sites;

    g_variant_get(message, "(tt@ay@at)", &window.begin_tsc, &window.end_tsc, &clocks, &sites);
    window.clocks = g_variant_get_data(clocks);
    window.n_clocks = g_variant_get_size(clocks) / sizeof *window.clocks;
    vt_guest_end_window(guest, &window);
    return sites;
}

static bool was_reset(const struct vt_guest *guest)
{
    g_autoptr(GVariant) answer =
        ask(VT_MESSAGE_RESET, g_variant_new_boolean(vt_guest_was_reset(guest)));

    return g_variant_get_boolean(answer);
}

/* Returns false if the guest was reset, which is then the cause of all that is missing. */
static bool keep_what_ran(struct vt_guest *guest, struct vt_trace *trace,
                          const struct vt_worker_job *job, GVariant *sites, bool has_switches)
{
    struct vt_image *image = vt_guest_image(guest);

    vt_trace_survey(trace);
    if (was_reset(guest))
        return false;

    g_autoptr(GVariant) lost = ask(VT_MESSAGE_LOST, g_variant_new_uint64(0));

    vt_guest_settle(guest, g_variant_get_uint64(lost));

    g_autoptr(vt_executed_code) executed = vt_executed_code_new(image, &job->params);
    struct vt_log *log =
        has_switches && vt_landmarks_find(image).switch_ip ? vt_guest_log(guest) : NULL;

    vt_executed_code_want_sites(executed, g_variant_get_data(sites), g_variant_n_children(sites));
    vt_trace_decode(trace, executed, log);
    vt_executed_code_store(executed, send_row, NULL);
    if (was_reset(guest))
        return false;
    if (log)
        vt_log_store_turns(log, job->tsc_hz, send_row, NULL);
    vt_guest_warn(guest, warn);
    return true;
}

/* Returns whether there were any. */
static bool take_samples(struct vt_stacks *stacks)
{
    g_autoptr(GVariant) samples = ask(VT_MESSAGE_TAKE, NULL);

    vt_stacks_add(stacks, g_variant_get_data(samples), g_variant_get_size(samples));
    return g_variant_get_size(samples);
}

/* Follows the window. Returns false if the guest was reset. */
static bool keep_stacks(struct vt_guest *guest, const struct vt_worker_job *job)
{
    g_autoptr(vt_stacks) stacks = vt_stacks_new(guest, job);

    for (gboolean has_closed = false; !has_closed; take_samples(stacks)) {
        g_autoptr(GVariant) news = ask(VT_MESSAGE_POLL, g_variant_new_uint32(UINT32_MAX));
        g_autoptr(GVariantIter) roots = NULL;
        uint64_t root, tsc;

        g_variant_get(news, "(bba(tt))", &has_closed, NULL, &roots);
        while (g_variant_iter_next(roots, "(tt)", &root, &tsc))
            vt_stacks_see_root(stacks, root, tsc);
    }
    while (take_samples(stacks))
        continue;

    g_autoptr(GVariant) sites = end_window(guest);

    if (was_reset(guest))
        return false;
    vt_stacks_store(stacks, g_variant_get_data(sites), g_variant_n_children(sites), send_row, NULL);
    return !was_reset(guest);
}

static bool keep_flow(struct vt_guest *guest, struct vt_chunk_pool *pool,
                      const struct vt_worker_job *job, bool has_kernel_flow)
{
    g_autoptr(vt_trace) trace = vt_trace_new(&(struct vt_trace_source){list_chunks, fetch_chunk},
                                             pool, guest, &job->params);

    if (vt_guest_works_in_window(guest))
        follow_roots_and_trace(guest, trace);
    else
        follow_roots(guest);

    g_autoptr(GVariant) sites = end_window(guest);

    /* Without all of the kernel's flow, there are no switches to match a log with. */
    return keep_what_ran(guest, trace, job, sites, has_kernel_flow && !job->is_round);
}

static unsigned count_jobs(const struct vt_worker_job *job)
{
    cpu_set_t cpus;

    if (job->n_jobs < 2)
        return 1;
    /* That fails on a host with more CPUs than a set can hold. */
    if (sched_getaffinity(0, sizeof cpus, &cpus))
        return job->n_jobs;
    return MIN((unsigned)CPU_COUNT(&cpus), job->n_jobs);
}

struct jobs {
    unsigned count;
    struct vt_chunk_pool *pool;
};

static void start_jobs(void *context)
{
    struct jobs *jobs = context;

    jobs->pool = vt_chunk_pool_new(jobs->count);
}

/* NULL if it fails. */
static struct vt_chunk_pool *confine(const struct vt_worker_job *job)
{
    struct jobs jobs = {count_jobs(job), NULL};

    if (vt_confine_with_threads((jobs.count - 1) * VT_EXECUTED_CODE_JOB_BYTES, start_jobs, &jobs))
        return jobs.pool;
    warn("the worker could not confine itself, so it did not start. Use a kernel with seccomp.");
    return NULL;
}

/* The job comes from the parent, and nothing of the guest's is read before the confinement. */
int vt_worker_main(void)
{
    prctl(PR_SET_NAME, "vt-worker");

    g_autoptr(GVariant) message = hear();
    g_autoptr(GVariant) bytes = NULL;
    g_autoptr(GVariant) vcpus = NULL;
    const char *function, *kallsyms;
    struct vt_worker_job job;

    g_variant_get(message, "(@ay@a(uix)m&sm&s)", &bytes, &vcpus, &function, &kallsyms);
    g_variant_store(bytes, &job);

    g_autoptr(vt_chunk_pool) pool = confine(&job);

    if (!pool)
        return 1;

    g_autoptr(vt_agent) agent =
        vt_agent_new(job.has_agent ? VT_WORKER_AGENT_FD : -1, &agent_limits);
    bool wants_all_maps = job.list_functions || function;
    bool has_kernel_flow = job.scope != VT_SCOPE_USER && !function && !job.is_sampled;

    vt_agent_call_before_requests(agent, say_alive);
    if (!wants_all_maps)
        vt_agent_allow(agent, PREPARATION_MS);

    g_autoptr(vt_guest) guest =
        vt_guest_new(&(struct vt_guest_options){.agent = agent,
                                                .job = &job,
                                                .vcpus = g_variant_get_data(vcpus),
                                                .n_vcpus = g_variant_n_children(vcpus),
                                                .wants_all_maps = wants_all_maps,
                                                .has_kernel_flow = has_kernel_flow,
                                                .kallsyms = kallsyms,
                                                .read = read_page,
                                                .read_row = read_row,
                                                .read_pages = read_pages,
                                                .digest = digest_pages,
                                                .shelf = {recall, keep}});
    bool tells_trouble = true;

    if (job.list_functions) {
        list_functions(guest);
    } else {
        GVariant *ranges = find_function(guest, function, &job.params);

        warn(vt_agent_trouble(agent));
        tells_trouble = !vt_agent_trouble(agent);
        if (job.wants_root)
            tell_kernel_root(guest);
        tell(VT_MESSAGE_READY, ranges);
        vt_agent_allow(agent, agent_limits.total_ms);
        tells_trouble &= job.is_sampled ? keep_stacks(guest, &job)
                                        : keep_flow(guest, pool, &job, has_kernel_flow);
    }
    if (tells_trouble)
        warn(vt_agent_trouble(agent));
    tell(VT_MESSAGE_DONE, NULL);
    return 0;
}
