#include "decoder/analysis/calls/threads.h"

#include <inttypes.h>

struct numbered_process {
    struct vt_process process;
    unsigned number;
};

struct stand_in_key {
    const struct vt_process *process;
    unsigned vcpu;
};

static guint hash_stand_in(const void *pointer)
{
    const struct stand_in_key *key = pointer;

    return vt_hash_pair((uintptr_t)key->process, key->vcpu);
}

static gboolean is_same_stand_in(const void *left, const void *right)
{
    const struct stand_in_key *a = left, *b = right;

    return a->process == b->process && a->vcpu == b->vcpu;
}

static void thread_free(void *pointer)
{
    struct vt_thread *thread = pointer;

    vt_tree_free(thread->tree ?: vt_stack_finish(&thread->stack));
    g_aligned_free(thread);
}

static struct vt_process *find_process(struct vt_threads *threads, struct vt_process model,
                                       const struct vt_space *space)
{
    g_autofree char *identity =
        model.pid == -1 && space ? g_strdup_printf("space %" PRId64, space->id)
                                 : g_strdup_printf("%" PRId64 " %s", model.pid, model.name ?: "");
    struct vt_process *process = g_hash_table_lookup(threads->processes, identity);

    if (!process) {
        struct numbered_process it = {model, g_hash_table_size(threads->processes)};

        it.process.pid = MAX(model.pid, -1);
        process = g_memdup2(&it, sizeof it);
        g_hash_table_insert(threads->processes, g_steal_pointer(&identity), process);
    }
    return process;
}

/* With page-table isolation, a process has two spaces. */
static struct vt_process *process_of(struct vt_threads *threads, struct vt_space *space)
{
    struct vt_process *process = g_hash_table_lookup(threads->by_space, space);

    if (!process) {
        process = find_process(
            threads, (struct vt_process){space->pid, space->name, space->root, space->cgroup},
            space);
        g_hash_table_insert(threads->by_space, space, process);
    }
    return process;
}

void vt_threads_init(struct vt_threads *threads, const struct vt_capture *capture,
                     struct vt_functions *functions, const struct vt_selection *selection,
                     const struct vt_watcher *watcher)
{
    const GPtrArray *spaces = capture->image->spaces;

    *threads = (struct vt_threads){
        .all = g_ptr_array_new_with_free_func(thread_free),
        .forest = {.functions = functions,
                   .watcher = watcher ? *watcher : (struct vt_watcher){0},
                   .is_watched = watcher,
                   .hints = g_new0(struct vt_hints, 1)},
        .capture = capture,
        .selection = selection,
        .facts = vt_owner_facts_of(capture),
        .processes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .by_space = g_hash_table_new(NULL, NULL),
        .stand_ins = g_hash_table_new_full(hash_stand_in, is_same_stand_in, g_free, NULL),
        .known = g_new0(struct vt_thread *, capture->threads->len)};
    for (unsigned i = 0; i < spaces->len; i++)
        process_of(threads, spaces->pdata[i]);
}

void vt_threads_finish(struct vt_threads *threads)
{
    g_ptr_array_unref(threads->all);

    g_hash_table_unref(threads->processes);
    g_hash_table_unref(threads->by_space);
    g_hash_table_unref(threads->stand_ins);
    g_free(threads->known);
    g_free(threads->forest.hints);
}

static struct vt_thread *add_thread(struct vt_threads *threads, struct vt_process *process,
                                    int64_t tid, const char *name, unsigned worker)
{
    struct vt_thread *thread = g_aligned_alloc(1, sizeof *thread, _Alignof(struct vt_thread));

    *thread = (struct vt_thread){
        .process = process,
        .number = threads->all->len,
        .process_number = ((struct numbered_process *)process)->number,
        .tid = tid,
        .name = name,
        .only_vcpu = -1,
        .is_selected = vt_selection_has_process(threads->selection, process->pid, process->name),
        .is_ours = worker == threads->worker};
    vt_stack_init(&thread->stack, &threads->forest);
    thread->stack.owner = thread;
    thread->stack.is_per_vcpu = tid < 0 && !threads->facts.shows_switches;
    thread->stack.is_narrow = threads->capture->info.only_function;
    g_ptr_array_add(threads->all, thread);
    return thread;
}

struct vt_thread *vt_threads_known(struct vt_threads *threads, unsigned index)
{
    const struct vt_guest_thread *row =
        &g_array_index(threads->capture->threads, struct vt_guest_thread, index);

    if (!threads->known[index])
        threads->known[index] = add_thread(
            threads,
            find_process(threads, (struct vt_process){row->pid, row->process, 0, NULL}, NULL),
            row->tid, row->name, threads->workers[index]);
    return threads->known[index];
}

struct vt_thread *vt_threads_stand_in(struct vt_threads *threads, struct vt_space *space,
                                      unsigned vcpu)
{
    struct vt_process *process = process_of(threads, space);
    struct stand_in_key key = {process, vcpu};
    struct vt_thread *thread = g_hash_table_lookup(threads->stand_ins, &key);

    if (!thread) {
        thread = add_thread(threads, process, -1, NULL,
                            g_hash_table_size(threads->stand_ins) % threads->n_workers);
        thread->only_vcpu = vcpu;
        g_hash_table_insert(threads->stand_ins, g_memdup2(&key, sizeof key), thread);
    }
    return thread;
}
