#include "host/worker/supervisor.h"

#include "decoder/image/digest.h"
#include "host/spawn.h"
#include "host/worker/cache.h"
#include "hv/perf/clock.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define TRIES 3
#define SILENCE_S 45
#define BASE_TIME_US (180 * G_USEC_PER_SEC)
#define TIME_PER_CHUNK_US (4 * G_USEC_PER_SEC)
#define TIME_PER_SAMPLE_US 200
#define MAX_ROWS_BYTES (UINT64_C(1) << 30)
#define MAX_ROOTS (1u << 20)

/* A root is shown to the worker again after this long, in case it has been reused. */
#define ROOT_INTERVAL_TICKS 50000000

struct seen_root {
    uint64_t root, tsc;
};

struct vt_supervisor {
    struct vt_supervisor_options options;
    GThread *thread;
    int done_fd;
    struct vt_cache *cache;
    _Atomic uint64_t ram_bytes;
    uint64_t started_tsc;
    bool was_reset, told_slow, has_read_slowly;

    GMutex lock;
    GCond changed;
    bool ready, window_closed, cancelled;
    GArray *ranges;
    struct vt_kernel_root kernel_root;
    GVariant *window;
    GHashTable *last_seen; /* times, by root */
    GArray *pending;       /* struct seen_root */
    GQueue samples;        /* that the worker has yet to take: a GByteArray for each message */
    int64_t n_samples;     /* that were ever queued */
    int link;              /* -1 between workers */

    /* Of the worker at work. */
    bool broken, done, told_closed, has_listed;
    int64_t deadline_us;
    uint64_t rows_bytes;
};

G_GNUC_PRINTF(2, 3) static void warn(const struct vt_supervisor *sv, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);

    g_autofree char *valid = g_utf8_make_valid(g_strdelimit(text, "\n", ' '), -1);

    sv->options.row(sv->options.context, VT_TABLE_WARNINGS, g_variant_new(VT_ROW_WARNINGS, valid));
}

static void answer(struct vt_supervisor *sv, unsigned kind, GVariant *body)
{
    sv->broken |= !vt_link_send(sv->link, kind, body);
}

/* A region that is still empty has not been checked, and may yet be read directly. */
static void note_read(struct vt_supervisor *sv, uint64_t gpa, const uint8_t *page)
{
    static const uint8_t zeros[VT_PAGE_BYTES];

    sv->ram_bytes += VT_PAGE_BYTES;
    if (!sv->has_read_slowly && memcmp(page, zeros, sizeof zeros) != 0)
        sv->has_read_slowly = vt_ram_is_slow(sv->options.ram, gpa, 1);
}

static void answer_read(struct vt_supervisor *sv, uint64_t gpa)
{
    uint8_t page[VT_RAM_PAGE_BYTES];
    bool found = sv->options.ram && vt_ram_read_page(sv->options.ram, gpa, page) == VT_RAM_OK;

    if (found)
        note_read(sv, gpa, page);
    answer(sv, VT_MESSAGE_PAGE, vt_link_bytes(page, found ? sizeof page : 0));
}

static void answer_read_pages(struct vt_supervisor *sv, GVariant *body)
{
    size_t count;
    const uint64_t *gpas = g_variant_get_fixed_array(body, &count, sizeof *gpas);
    g_autofree uint8_t *pages = g_malloc(count * VT_PAGE_BYTES);

    for (size_t i = 0; i < count; i++) {
        if (vt_ram_read_page(sv->options.ram, gpas[i], pages + i * VT_PAGE_BYTES) == VT_RAM_OK)
            note_read(sv, gpas[i], pages + i * VT_PAGE_BYTES);
        else
            memset(pages + i * VT_PAGE_BYTES, 0, VT_PAGE_BYTES);
    }
    answer(sv, VT_MESSAGE_PAGE, vt_link_bytes(pages, count * VT_PAGE_BYTES));
}

static void answer_read_row(struct vt_supervisor *sv, GVariant *body)
{
    G_STATIC_ASSERT(VT_LINK_MAX_PAGES <= VT_RAM_MAX_PAGES);
    uint64_t gpa;
    uint32_t count;

    g_variant_get(body, "(tu)", &gpa, &count);
    count = CLAMP(count, 1, VT_LINK_MAX_PAGES);

    size_t size_bytes = (size_t)count * VT_PAGE_BYTES;
    g_autofree uint8_t *pages = g_malloc(size_bytes);

    /* Rows are read again and again, and a read through the hypervisor holds up the VM. */
    bool is_slow = vt_ram_is_slow(sv->options.ram, gpa, count);
    bool whole = !is_slow && vt_ram_read_pages(sv->options.ram, gpa, count, pages) == VT_RAM_OK;

    if (is_slow && !sv->told_slow) {
        sv->told_slow = true;
        warn(sv, "some of the guest's RAM can be read only through the hypervisor, which would "
                 "slow the VM, so code that ran there as it booted is a gap. Record again once it "
                 "is up.");
    }
    for (size_t at = 0; at < size_bytes; at += VT_PAGE_BYTES) {
        if (whole ||
            (!is_slow && vt_ram_read_page(sv->options.ram, gpa + at, pages + at) == VT_RAM_OK))
            sv->ram_bytes += VT_PAGE_BYTES;
        else
            memset(pages + at, 0, VT_PAGE_BYTES);
    }
    answer(sv, VT_MESSAGE_PAGE, vt_link_bytes(pages, size_bytes));
}

/* Pages that lie in a row are read at once, unless one of them is missing. */
static void digest_row(struct vt_supervisor *sv, uint64_t gpa, size_t count, uint8_t *pages,
                       struct vt_digest *digests)
{
    bool whole = vt_ram_read_pages(sv->options.ram, gpa, count, pages) == VT_RAM_OK;

    for (size_t i = 0; i < count; i++, gpa += VT_PAGE_BYTES, pages += VT_PAGE_BYTES) {
        if (!whole && vt_ram_read_page(sv->options.ram, gpa, pages) != VT_RAM_OK)
            continue;
        vt_digest_page(&digests[i], pages);
        sv->ram_bytes += VT_PAGE_BYTES;
    }
}

static void answer_digest(struct vt_supervisor *sv, GVariant *body)
{
    size_t count;
    const uint64_t *gpas = g_variant_get_fixed_array(body, &count, sizeof *gpas);
    g_autofree struct vt_digest *digests = g_new0(struct vt_digest, count);
    g_autofree uint8_t *pages = g_malloc((size_t)VT_RAM_MAX_PAGES * VT_PAGE_BYTES);

    for (size_t i = 0, n; sv->options.ram && i < count; i += n) {
        n = 1;
        /* Page tables that loop map one page all over. */
        if (i && gpas[i] == gpas[i - 1]) {
            digests[i] = digests[i - 1];
            continue;
        }
        while (n < MIN(count - i, VT_RAM_MAX_PAGES) && gpas[i + n] == gpas[i] + n * VT_PAGE_BYTES)
            n++;
        digest_row(sv, gpas[i], n, pages, digests + i);
    }
    answer(sv, VT_MESSAGE_DIGESTS, vt_link_bytes(digests, count * sizeof *digests));
}

/* Any root is safe, since the BPF program reads only this guest's RAM. */
static void take_kernel_root(struct vt_supervisor *sv, GVariant *body)
{
    if (!sv->ready)
        g_variant_get(body, "(tb)", &sv->kernel_root.gpa, &sv->kernel_root.has_five_levels);
}

static void become_ready(struct vt_supervisor *sv, GVariant *ranges)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sv->lock);
    struct vt_pt_range range;

    for (size_t i = 0; !sv->ready && ranges && i < g_variant_n_children(ranges); i++) {
        g_variant_get_child(ranges, i, "(tt)", &range.start, &range.size_bytes);
        g_array_append_val(sv->ranges, range);
    }
    sv->ready = true;
    g_cond_broadcast(&sv->changed);
}

static GVariant *await_roots(struct vt_supervisor *sv, int64_t until_us)
{
    g_mutex_lock(&sv->lock);
    while (!sv->pending->len && !sv->samples.length && !sv->window_closed && !sv->cancelled &&
           g_cond_wait_until(&sv->changed, &sv->lock, until_us))
        ;

    GVariant *roots = g_variant_new_fixed_array(G_VARIANT_TYPE("(tt)"), sv->pending->data,
                                                sv->pending->len, sizeof(struct seen_root));

    sv->told_closed = sv->window_closed && !sv->pending->len;
    g_array_set_size(sv->pending, 0);
    sv->deadline_us = g_get_monotonic_time() + BASE_TIME_US + sv->n_samples * TIME_PER_SAMPLE_US;
    g_mutex_unlock(&sv->lock);
    return roots;
}

static void answer_wait(struct vt_supervisor *sv)
{
    answer(sv, VT_MESSAGE_ROOTS, await_roots(sv, INT64_MAX));
}

static bool is_behind(const struct vt_supervisor *sv)
{
    return sv->options.is_behind && sv->options.is_behind(sv->options.worker_context);
}

/* Copying reads pages again and again, and a read through the hypervisor holds up the VM. */
static void answer_poll(struct vt_supervisor *sv, uint32_t timeout_us)
{
    GVariant *roots = await_roots(sv, g_get_monotonic_time() + timeout_us);

    answer(
        sv, VT_MESSAGE_NEWS,
        g_variant_new("(bb@a(tt))", sv->told_closed, is_behind(sv) || sv->has_read_slowly, roots));
}

static void answer_list(struct vt_supervisor *sv, int64_t after_id)
{
    if (!sv->told_closed && is_behind(sv)) {
        answer(sv, VT_MESSAGE_CHUNKS, vt_link_bytes("", 0));
        return;
    }

    g_autoptr(GArray) chunks = vt_writer_list_chunks(sv->options.writer, after_id);

    if (sv->told_closed && !sv->has_listed)
        sv->deadline_us += (int64_t)chunks->len * TIME_PER_CHUNK_US;
    sv->has_listed = sv->told_closed;
    answer(sv, VT_MESSAGE_CHUNKS,
           vt_link_bytes(chunks->data, chunks->len * sizeof(struct vt_listed_chunk)));
}

static void answer_fetch(struct vt_supervisor *sv, int64_t id)
{
    g_autoptr(GBytes) frame = vt_writer_read_frame(sv->options.writer, id);

    answer(sv, VT_MESSAGE_FRAME, g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING, frame, true));
}

static void answer_take(struct vt_supervisor *sv)
{
    g_mutex_lock(&sv->lock);

    g_autoptr(GBytes) samples =
        g_byte_array_free_to_bytes(g_queue_pop_head(&sv->samples) ?: g_byte_array_new());

    g_mutex_unlock(&sv->lock);
    answer(sv, VT_MESSAGE_SAMPLES,
           g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING, samples, true));
}

static void answer_recall(struct vt_supervisor *sv, const char *key)
{
    g_autoptr(GBytes) text = vt_cache_get(sv->cache, key);

    answer(sv, VT_MESSAGE_TEXT, g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING, text, true));
}

static void keep(struct vt_supervisor *sv, GVariant *body)
{
    g_autoptr(GVariant) piece = NULL;
    const char *key;

    g_variant_get(body, "(&s@ay)", &key, &piece);
    vt_cache_add(sv->cache, key, g_variant_get_data(piece), g_variant_get_size(piece));
}

/* After a reset, RAM no longer holds what ran, and nothing says which pages are still the same. */
static void answer_reset(struct vt_supervisor *sv, bool has_seen_one)
{
    sv->was_reset |=
        has_seen_one || vt_vm_was_reset(sv->options.vm, sv->started_tsc, vt_clock_now_tsc());
    answer(sv, VT_MESSAGE_RESET, g_variant_new_boolean(sv->was_reset));
}

static void declare_reset(struct vt_supervisor *sv)
{
    const struct vt_vm *vm = sv->options.vm;
    uint64_t begin_tsc, end_tsc;

    g_variant_get(sv->window, "(tt@ay@at)", &begin_tsc, &end_tsc, NULL, NULL);
    vt_writer_forget_code(sv->options.writer);
    for (unsigned i = 0; i < vm->n_vcpus && !sv->options.job.without_pt; i++)
        vt_writer_add_gap(sv->options.writer, vm->vcpus[i].index, VT_GAP_RESET, begin_tsc, end_tsc);
    warn(sv, "the guest was reset (it rebooted) before its code was read, so its flow has no code "
             "and no names. Record again once it is up.");
}

/* Serves the worker until it ends. */
static void serve(struct vt_supervisor *sv)
{
    while (!sv->broken && !sv->done) {
        unsigned kind;
        g_autoptr(GVariant) body = vt_link_receive(sv->link, VT_LINK_MAX_BYTES, &kind);

        if (!body || g_get_monotonic_time() > sv->deadline_us || sv->rows_bytes > MAX_ROWS_BYTES) {
            sv->broken = true;
        } else if (kind < VT_N_CODE_TABLES) {
            sv->rows_bytes += g_variant_get_size(body) + 64;
            sv->options.row(sv->options.context, kind, body);
        } else if (kind == VT_MESSAGE_READ) {
            answer_read(sv, g_variant_get_uint64(body));
        } else if (kind == VT_MESSAGE_READ_PAGES && sv->options.ram &&
                   g_variant_n_children(body) <= VT_LINK_MAX_PAGES) {
            answer_read_pages(sv, body);
        } else if (kind == VT_MESSAGE_READ_ROW && sv->options.ram) {
            answer_read_row(sv, body);
        } else if (kind == VT_MESSAGE_DIGEST && g_variant_n_children(body) <= VT_LINK_MAX_DIGESTS) {
            answer_digest(sv, body);
        } else if (kind == VT_MESSAGE_KERNEL_ROOT) {
            take_kernel_root(sv, body);
        } else if (kind == VT_MESSAGE_READY) {
            become_ready(sv, body);
        } else if (kind == VT_MESSAGE_WAIT && !sv->told_closed && sv->options.writer) {
            answer_wait(sv);
        } else if (kind == VT_MESSAGE_POLL && !sv->told_closed && sv->options.writer) {
            answer_poll(sv, g_variant_get_uint32(body));
        } else if (kind == VT_MESSAGE_LIST && sv->options.writer) {
            answer_list(sv, g_variant_get_int64(body));
        } else if (kind == VT_MESSAGE_FETCH && sv->options.writer) {
            answer_fetch(sv, g_variant_get_int64(body));
        } else if (kind == VT_MESSAGE_WHEN && sv->told_closed) {
            answer(sv, VT_MESSAGE_WINDOW, sv->window);
        } else if (kind == VT_MESSAGE_RESET && sv->told_closed) {
            answer_reset(sv, g_variant_get_boolean(body));
        } else if (kind == VT_MESSAGE_LOST && sv->told_closed) {
            answer(sv, kind, g_variant_new_uint64(vt_writer_lost_tsc(sv->options.writer)));
        } else if (kind == VT_MESSAGE_TAKE) {
            answer_take(sv);
        } else if (kind == VT_MESSAGE_RECALL) {
            answer_recall(sv, g_variant_get_string(body, NULL));
        } else if (kind == VT_MESSAGE_KEEP) {
            keep(sv, body);
        } else if (kind != VT_MESSAGE_ALIVE) {
            sv->done = kind == VT_MESSAGE_DONE;
            sv->broken = !sv->done;
        }
    }
}

static GVariant *describe_vcpus(const struct vt_vm *vm)
{
    g_autofree int64_t *apic_ids = g_new(int64_t, vm->n_vcpus);
    GVariantBuilder vcpus;

    vt_vm_read_apic_ids(vm, apic_ids);
    g_variant_builder_init(&vcpus, G_VARIANT_TYPE("a(uix)"));
    for (unsigned i = 0; i < vm->n_vcpus; i++)
        g_variant_builder_add(&vcpus, "(uix)", vm->vcpus[i].index, vm->vcpus[i].tid, apic_ids[i]);
    return g_variant_builder_end(&vcpus);
}

static void converse(struct vt_supervisor *sv, const struct vt_worker_job *job)
{
    const struct vt_vm *vm = sv->options.vm;

    sv->broken = sv->done = sv->has_listed = sv->told_closed = false;
    sv->rows_bytes = 0;
    vt_cache_abandon(sv->cache);
    sv->deadline_us = g_get_monotonic_time() + BASE_TIME_US;
    answer(sv, VT_MESSAGE_JOB,
           g_variant_new("(@ay@a(uix)msms)", vt_link_bytes(job, sizeof *job), describe_vcpus(vm),
                         sv->options.only_function, sv->options.kallsyms));
    serve(sv);
}

/* Returns false if the work was cancelled. A new worker has to hear of every root again. */
static bool set_link(struct vt_supervisor *sv, int link)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sv->lock);
    GHashTableIter iter;
    void *root, *tsc;

    sv->link = link;
    g_array_set_size(sv->pending, 0);
    g_hash_table_iter_init(&iter, sv->last_seen);
    while (g_hash_table_iter_next(&iter, &root, &tsc))
        g_array_append_vals(sv->pending, &(struct seen_root){(uintptr_t)root, (uintptr_t)tsc}, 1);
    return !sv->cancelled;
}

static void tell_of_worker(const struct vt_supervisor *sv, pid_t pid)
{
    if (sv->options.see_worker)
        sv->options.see_worker(sv->options.worker_context, pid);
}

/* Returns whether to try again. */
static bool run_worker(struct vt_supervisor *sv, int try)
{
    g_autoptr(GError) error = NULL;
    struct timeval silence = {SILENCE_S, 0};
    struct vt_worker_job job = sv->options.job;
    int agent = try < TRIES ? vt_vm_connect_agent(sv->options.vm, &error) : -1;
    int pair[2] = {-1, -1};
    GPid pid;

    if (error && try == 1)
        warn(sv, "programs are not named: %s", error->message);
    g_clear_error(&error);
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof silence);
    setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &silence, sizeof silence);
    job.has_agent = agent >= 0;

    bool started = set_link(sv, pair[0]) && vt_spawn_self(VT_WORKER_NAME, (int[]){pair[1], agent},
                                                          agent < 0 ? 1 : 2, false, &pid, &error);

    close(pair[1]);
    close(agent);
    if (started) {
        tell_of_worker(sv, pid);
        converse(sv, &job);
        tell_of_worker(sv, 0);
        vt_child_kill(pid);
    }

    bool wanted = set_link(sv, -1);

    close(pair[0]);
    if (error)
        warn(sv, "%s", error->message);
    else if (wanted && !sv->done)
        warn(sv, "the worker that reads the guest's code died or hung; %s",
             try < TRIES - 1 ? "it was started again"
             : try < TRIES   ? "it was started again without the agent, so programs are not named"
                             : "the trace is kept, with what code it had sent");
    return wanted && !sv->done && sv->options.writer;
}

static void *supervise(void *context)
{
    struct vt_supervisor *sv = context;

    for (int try = 1; run_worker(sv, try) && try < TRIES; try++)
        vt_writer_forget_code(sv->options.writer);
    if (sv->was_reset)
        declare_reset(sv);
    become_ready(sv, NULL);
    eventfd_write(sv->done_fd, 1);
    return NULL;
}

/* Without a UUID, a VM is known only for as long as its QEMU runs. */
static struct vt_cache *open_cache(const struct vt_vm *vm)
{
    g_autofree char *parent =
        g_build_filename(geteuid() ? g_get_user_cache_dir() : "/var/cache", "virt-trace", NULL);
    g_autofree char *folder = g_build_filename(parent, "symbols", NULL);
    g_autoptr(vt_wall_clock) clock = vt_wall_clock_new(parent);
    g_autofree char *owner =
        g_strdup_printf("%s %s %d", vm->uuid ?: "", vm->name, vm->uuid ? 0 : vm->pid);

    return vt_cache_open(folder, owner, vt_wall_clock_range(clock));
}

struct vt_supervisor *vt_supervisor_start(const struct vt_supervisor_options *options)
{
    struct vt_supervisor *sv = g_new0(struct vt_supervisor, 1);

    sv->options = *options;
    sv->link = -1;
    sv->started_tsc = vt_clock_now_tsc();
    sv->cache = open_cache(options->vm);
    sv->done_fd = eventfd(0, EFD_CLOEXEC);
    g_mutex_init(&sv->lock);
    g_cond_init(&sv->changed);
    sv->ranges = g_array_new(false, false, sizeof(struct vt_pt_range));
    sv->pending = g_array_new(false, false, sizeof(struct seen_root));
    sv->last_seen = g_hash_table_new(NULL, NULL);
    sv->thread = g_thread_new("vt-supervisor", supervise, sv);
    return sv;
}

void vt_supervisor_free(struct vt_supervisor *sv)
{
    g_mutex_lock(&sv->lock);
    sv->cancelled = true;
    shutdown(sv->link, SHUT_RDWR);
    g_cond_broadcast(&sv->changed);
    g_mutex_unlock(&sv->lock);
    g_thread_join(sv->thread);

    close(sv->done_fd);
    g_mutex_clear(&sv->lock);
    g_cond_clear(&sv->changed);
    vt_cache_close(sv->cache);
    g_clear_pointer(&sv->window, g_variant_unref);
    g_array_unref(sv->ranges);
    g_array_unref(sv->pending);
    g_queue_clear_full(&sv->samples, (GDestroyNotify)g_byte_array_unref);
    g_hash_table_unref(sv->last_seen);
    g_free(sv);
}

const GArray *vt_supervisor_wait_ready(struct vt_supervisor *sv, int64_t timeout_us)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sv->lock);

    if (!sv->ready)
        g_cond_wait_until(&sv->changed, &sv->lock, g_get_monotonic_time() + timeout_us);
    return sv->ready ? sv->ranges : NULL;
}

struct vt_kernel_root vt_supervisor_kernel_root(const struct vt_supervisor *sv)
{
    return sv->kernel_root;
}

void vt_supervisor_see_root(struct vt_supervisor *sv, uint64_t cr3, uint64_t tsc)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sv->lock);
    uint64_t root = vt_page_floor(cr3);
    void *last;
    bool known = g_hash_table_lookup_extended(sv->last_seen, (void *)root, NULL, &last);

    if ((known && tsc < (uintptr_t)last + ROOT_INTERVAL_TICKS) ||
        MAX(g_hash_table_size(sv->last_seen), sv->pending->len) >= MAX_ROOTS)
        return;
    g_hash_table_insert(sv->last_seen, (void *)root, (void *)tsc);
    g_array_append_vals(sv->pending, &(struct seen_root){root, tsc}, 1);
    g_cond_broadcast(&sv->changed);
}

void vt_supervisor_add_sample(struct vt_supervisor *sv, const struct vt_sample *sample)
{
    vt_supervisor_see_root(sv, sample->cr3, sample->tsc);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sv->lock);
    GByteArray *message = g_queue_peek_tail(&sv->samples);

    if (!message || message->len + sample->size_bytes > VT_LINK_SAMPLES_BYTES) {
        if (sv->samples.length >= sv->options.job.queue_bytes / VT_LINK_SAMPLES_BYTES)
            return;
        message = g_byte_array_new();
        g_queue_push_tail(&sv->samples, message);
    }
    g_byte_array_append(message, (const void *)sample, sample->size_bytes);
    sv->n_samples++;
    g_cond_broadcast(&sv->changed);
}

void vt_supervisor_close_window(struct vt_supervisor *sv, const struct vt_window *window,
                                GHashTable *sites)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sv->lock);
    unsigned n_sites;
    g_autofree void **gvas = g_hash_table_get_keys_as_array(sites, &n_sites);

    sv->window = g_variant_ref_sink(g_variant_new(
        "(tt@ay@at)", window->begin_tsc, window->end_tsc,
        vt_link_bytes(window->clocks, window->n_clocks * sizeof *window->clocks),
        g_variant_new_fixed_array(G_VARIANT_TYPE_UINT64, gvas, n_sites, sizeof *gvas)));
    sv->window_closed = true;
    g_cond_broadcast(&sv->changed);
}

uint64_t vt_supervisor_ram_bytes(const struct vt_supervisor *sv)
{
    return sv->ram_bytes;
}

int vt_supervisor_fd(const struct vt_supervisor *sv)
{
    return sv->done_fd;
}
