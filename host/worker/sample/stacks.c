#include "host/worker/sample/stacks.h"

#include "decoder/capture/executed-code.h"
#include "decoder/sideband/kernel-events.h"
#include "host/worker/link.h"
#include "host/worker/sample/backlog.h"
#include "host/worker/sample/places.h"
#include "host/worker/sample/turns.h"

#include <string.h>

/* Where a sample has no root, each program of the log gets one that lies beyond all RAM. */
#define FIRST_NOMINAL_ROOT (UINT64_C(1) << 52)

G_STATIC_ASSERT((int)VT_SAMPLE_N_REGISTERS == VT_N_REGISTERS && (int)VT_SAMPLE_RSP == VT_RSP);

struct sampled_visit {
    unsigned vcpu;
    uint64_t root, tsc;
};

/* Its array grows by doubling. */
G_STATIC_ASSERT(2 * sizeof(struct sampled_visit) <= VT_BACKLOG_READER_BYTES);

struct vt_stacks {
    struct vt_guest *guest;
    const struct vt_worker_job *job;
    struct vt_modules *modules;
    struct vt_backlog *backlog;
    bool isolates_tables;
    GHashTable *nominal_roots; /* by program */

    /* After the window. */
    GArray *visits; /* struct sampled_visit */
    struct vt_sample_rows *rows;
    struct vt_places *places;
    struct vt_unwinder *unwinder;
    struct vt_stack_frame coarse_frames[VT_STACK_MAX_FRAMES + 1];
    vt_row_fn *fn;
    void *context;
};

struct vt_stacks *vt_stacks_new(struct vt_guest *guest, const struct vt_worker_job *job)
{
    struct vt_stacks *stacks = g_new(struct vt_stacks, 1);

    *stacks = (struct vt_stacks){.guest = guest,
                                 .job = job,
                                 .modules = vt_guest_modules(guest),
                                 .backlog = vt_backlog_new(job->backlog_bytes),
                                 .nominal_roots = g_hash_table_new(NULL, NULL)};
    return stacks;
}

void vt_stacks_free(struct vt_stacks *stacks)
{
    g_clear_pointer(&stacks->unwinder, vt_unwinder_free);
    g_clear_pointer(&stacks->places, vt_places_free);
    vt_backlog_free(stacks->backlog);
    g_hash_table_unref(stacks->nominal_roots);
    g_free(stacks);
}

/* With page-table isolation a process has two roots, of which the kernel's maps all. */
static uint64_t whole_root(const struct vt_stacks *stacks, uint64_t cr3)
{
    return vt_page_floor(cr3) & ~(stacks->isolates_tables ? VT_USER_ROOT_BIT : 0);
}

static bool has_twin(const struct vt_tables *tables, uint64_t root)
{
    uint64_t user[VT_PAGE_ENTRIES], kernel[VT_PAGE_ENTRIES];

    return root & VT_USER_ROOT_BIT && tables->read(tables->context, root, user) &&
           tables->read(tables->context, root ^ VT_USER_ROOT_BIT, kernel) &&
           vt_tables_same_space(user, kernel);
}

void vt_stacks_see_root(struct vt_stacks *stacks, uint64_t root, uint64_t tsc)
{
    if (!root)
        return;
    stacks->isolates_tables = stacks->isolates_tables || has_twin(stacks->modules->tables, root);
    vt_guest_see_root(stacks->guest, whole_root(stacks, root), tsc);
}

void vt_stacks_add(struct vt_stacks *stacks, const uint8_t *bytes, size_t size_bytes)
{
    vt_backlog_add(stacks->backlog, bytes, size_bytes);
}

static bool has_state(const struct vt_sample *sample)
{
    return sample->flags & VT_SAMPLE_HAS_STATE;
}

/* The root of the process that a sample is of; or 0. A kernel's thread borrows any root, and has no
 * stack in user space. */
static uint64_t root_of(struct vt_stacks *stacks, const struct vt_sample *sample,
                        const struct vt_sample_turn *turn)
{
    const struct vt_program *program = turn->programs[0];
    bool has_user_stack = sample->cpl;

    if (stacks->job->scope == VT_SCOPE_KERNEL)
        return 0;
    for (unsigned i = 0; i < sample->n_ranges; i++)
        has_user_stack |= !(sample->ranges[i].gva >> 63);
    if (has_state(sample))
        return has_user_stack ? whole_root(stacks, sample->cr3) : 0;
    if (!sample->cpl || !program || !program->pid || program != turn->programs[1])
        return 0;
    if (!g_hash_table_contains(stacks->nominal_roots, program))
        g_hash_table_insert(stacks->nominal_roots, (void *)program,
                            (void *)(FIRST_NOMINAL_ROOT + g_hash_table_size(stacks->nominal_roots) *
                                                              2 * VT_USER_ROOT_BIT));
    return (uintptr_t)g_hash_table_lookup(stacks->nominal_roots, program);
}

/* Within a switch, the kernel runs on one thread's stack and the other's root. */
static bool is_switching_programs(const struct vt_sample *sample, const struct vt_sample_turn *turn)
{
    return !sample->cpl && turn->is_in_log &&
           (!turn->programs[0] || turn->programs[0] != turn->programs[1]);
}

static void list_visit(void *context, const struct vt_sample *sample,
                       G_GNUC_UNUSED const uint8_t *bytes)
{
    struct vt_stacks *stacks = context;
    struct vt_sample_turn turn =
        vt_sample_turn_at(vt_guest_log(stacks->guest), sample->vcpu, sample->tsc);
    uint64_t root = root_of(stacks, sample, &turn);

    if (root && !is_switching_programs(sample, &turn))
        g_array_append_vals(stacks->visits,
                            (&(struct sampled_visit){sample->vcpu, root, sample->tsc}), 1);
}

static int compare_visits(const void *left, const void *right)
{
    const struct sampled_visit *a = left, *b = right;

    if (a->vcpu != b->vcpu)
        return a->vcpu < b->vcpu ? -1 : 1;
    return a->tsc < b->tsc ? -1 : a->tsc > b->tsc;
}

static void add_visits(struct vt_stacks *stacks)
{
    stacks->visits = g_array_new(false, false, sizeof(struct sampled_visit));
    vt_backlog_read(stacks->backlog, list_visit, stacks);
    g_array_sort(stacks->visits, compare_visits);
    for (unsigned i = 0; i < stacks->visits->len; i++) {
        const struct sampled_visit *it = &g_array_index(stacks->visits, struct sampled_visit, i);

        vt_guest_add_visit(stacks->guest, it->vcpu,
                           &(struct vt_visit){it->root, it->tsc, it->tsc, it->tsc});
    }
    g_clear_pointer(&stacks->visits, g_array_unref);
}

static bool may_be_of(const struct vt_space *space, const struct vt_sample_turn *turn)
{
    for (size_t i = 0; i < G_N_ELEMENTS(turn->programs); i++)
        if (turn->programs[i] && turn->programs[i]->pid == space->pid)
            return true;
    return false;
}

/* NULL if it is unknown. */
static struct vt_space *space_of(struct vt_stacks *stacks, const struct vt_sample *sample,
                                 const struct vt_sample_turn *turn)
{
    struct vt_image *image = stacks->modules->image;
    uint64_t root = root_of(stacks, sample, turn);

    if (!root || !g_hash_table_contains(image->roots, (void *)root))
        return NULL;

    struct vt_space *space = vt_image_space_at(image, root, sample->tsc);

    return !is_switching_programs(sample, turn) || may_be_of(space, turn) ? space : NULL;
}

/* Whether the root may already be the next process's, while the stack is still the last one's. */
static bool is_between_roots(struct vt_stacks *stacks, const struct vt_unwound_stack *stack)
{
    for (unsigned i = 0; i < stack->n_frames && stack->frames[i].gva >> 63; i++) {
        const char *name = vt_places_kernel_function(stacks->places, stack->frames[i].gva);

        if (g_str_has_prefix(name, "switch_mm") ||
            (!i && (g_str_equal(name, "__schedule") || g_str_equal(name, "__switch_to_asm"))))
            return true;
    }
    return false;
}

/* Returns the space that it has used. */
static struct vt_space *unwind(struct vt_stacks *stacks, const struct vt_sample *sample,
                               const uint8_t *bytes, struct vt_space *space,
                               const struct vt_sample_turn *turn, struct vt_unwound_stack *stack)
{
    struct vt_stack_range ranges[VT_SAMPLE_MAX_RANGES];
    struct vt_stack_copy copy = {ranges, bytes ? sample->n_ranges : 0};
    struct vt_registers registers = {.known = has_state(sample) ? VT_ALL_REGISTERS
                                                                : 1u << VT_RIP | 1u << VT_RBP};

    for (size_t i = 0; i < copy.n_ranges; bytes += ranges[i++].size_bytes)
        ranges[i] =
            (struct vt_stack_range){sample->ranges[i].gva, sample->ranges[i].size_bytes, bytes};
    memcpy(registers.values, sample->registers, sizeof sample->registers);
    vt_unwinder_unwind(stacks->unwinder, space, &registers, &copy, stack);
    if (!space || (turn->is_in_log && !is_switching_programs(sample, turn)) ||
        !is_between_roots(stacks, stack))
        return space;
    vt_unwinder_unwind(stacks->unwinder, NULL, &registers, &copy, stack);
    return NULL;
}

/* From RBP alone, a stack ends where the kernel was entered. It ends at once in a function whose
 * frame is not set up, since the return address is then at the stack pointer. */
static enum vt_stack_end end_without_state(const struct vt_unwound_stack *stack)
{
    if (stack->end == VT_STACK_WHOLE)
        return VT_STACK_WHOLE;
    if (stack->n_frames == 1)
        return VT_STACK_ONLY_ADDRESS;
    return stack->frames[stack->n_frames - 1].entry == VT_STACK_CALLED ? stack->end
                                                                       : VT_STACK_NOT_COPIED;
}

static int64_t store_thread(const struct vt_stacks *stacks, struct vt_actor *actor)
{
    if (!actor)
        return -1;
    if (!actor->stored)
        stacks->fn(stacks->context, VT_TABLE_THREADS,
                   g_variant_new(VT_ROW_THREADS, actor->id, (int64_t)actor->program->pid,
                                 (int64_t)actor->tid, actor->program->name, actor->name));
    actor->stored = true;
    return actor->id;
}

/* Stacks that differ only in the places within their functions become one. */
static void coarsen(struct vt_stacks *stacks, struct vt_space *space,
                    struct vt_unwound_stack *stack)
{
    stack->n_frames = MIN(stack->n_frames, G_N_ELEMENTS(stacks->coarse_frames));
    for (unsigned i = 0; i < stack->n_frames; i++)
        stacks->coarse_frames[i] = (struct vt_stack_frame){
            vt_places_function_start(stacks->places, space, stack->frames[i].gva),
            stack->frames[i].entry};
    stack->frames = stacks->coarse_frames;
}

static void store_sample(void *context, const struct vt_sample *sample, const uint8_t *bytes)
{
    struct vt_stacks *stacks = context;
    struct vt_sample_turn turn =
        vt_sample_turn_at(vt_guest_log(stacks->guest), sample->vcpu, sample->tsc);
    struct vt_space *space = space_of(stacks, sample, &turn);
    struct vt_stack_frame leaf = {sample->registers[VT_SAMPLE_RIP], VT_STACK_CALLED};
    struct vt_unwound_stack stack = {.end = VT_STACK_NO_TABLE, .n_frames = 1, .frames = &leaf};

    if (sample->flags & VT_SAMPLE_HAS_FRAME_POINTER ||
        (has_state(sample) && !(sample->flags & VT_SAMPLE_IS_NOT_64_BIT)))
        space = unwind(stacks, sample, bytes, space, &turn, &stack);
    if (!has_state(sample))
        stack.end = end_without_state(&stack);
    if (stacks->job->finds_spins && !(sample->flags & VT_SAMPLE_IS_NOT_64_BIT))
        vt_places_store_spin(stacks->places, space, leaf.gva);
    if (stacks->job->is_round)
        coarsen(stacks, space, &stack);
    for (unsigned i = 0; i < stack.n_frames; i++)
        vt_places_store(stacks->places, space, stack.frames[i].gva);

    /* The root is what the CPU had. If the log has another process there, the log is wrong. */
    bool is_belied = space && space->pid >= 0 && !may_be_of(space, &turn);

    stack.space = space ? space->id : VT_SHARED_SPACE;
    stack.thread = store_thread(stacks, is_belied ? NULL : turn.actor);
    vt_sample_rows_add(stacks->rows, sample->vcpu,
                       stacks->job->is_round ? vt_sample_rows_coarse_tsc(sample->tsc) : sample->tsc,
                       &stack);
}

static void store_spaces(const struct vt_stacks *stacks)
{
    const GPtrArray *spaces = stacks->modules->image->spaces;

    for (unsigned i = 0; i < spaces->len; i++)
        vt_executed_code_store_space(spaces->pdata[i], stacks->fn, stacks->context);
}

static void warn(const struct vt_stacks *stacks, const char *text)
{
    if (text)
        stacks->fn(stacks->context, VT_TABLE_WARNINGS, g_variant_new(VT_ROW_WARNINGS, text));
}

static void store_warnings(const struct vt_stacks *stacks)
{
    const struct vt_log *log = vt_guest_log(stacks->guest);

    warn(stacks, stacks->modules->trouble);
    warn(stacks, vt_places_trouble(stacks->places));
    if (vt_backlog_has_overflowed(stacks->backlog))
        warn(stacks, VT_WORKER_BACKLOG_FULL
             ", so the later ones have no callers, "
             "or are a gap. Record a shorter window or at a lower --rate, or raise 'memory'.");
    if (vt_unwinder_is_exhausted(stacks->unwinder))
        warn(stacks, "unwinding reached its limit of work, so some stacks end early. Record a "
                     "shorter window.");
    if (log && !log->is_dated && !vt_agent_trouble(log->agent))
        warn(stacks, "the guest's log could not be tied to the samples' clock, so threads are not "
                     "known, nor processes that came and went. Mount debugfs on the host.");
    if (log && log->is_dated && log->schedule->whole_until_ns != INT64_MAX)
        warn(stacks, VT_WORKER_LOG_LOST ", so from then on threads are not known, nor "
                                        "processes that came and went. Record a shorter window.");
}

void vt_stacks_store(struct vt_stacks *stacks, const uint64_t *sites, size_t n_sites, vt_row_fn *fn,
                     void *context)
{
    add_visits(stacks);
    vt_guest_settle(stacks->guest, 0);
    stacks->fn = fn;
    stacks->context = context;
    stacks->places = vt_places_new(stacks->modules, fn, context);

    struct vt_unwind_source source = vt_places_source(stacks->places);

    source.is_kernel_only = stacks->job->scope == VT_SCOPE_KERNEL;
    stacks->unwinder = vt_unwinder_new(&source);
    store_spaces(stacks);
    stacks->rows = vt_sample_rows_new(fn, context);
    vt_backlog_read(stacks->backlog, store_sample, stacks);
    g_clear_pointer(&stacks->rows, vt_sample_rows_finish);
    for (size_t i = 0; i < n_sites; i++)
        vt_places_store(stacks->places, NULL, sites[i]);
    vt_places_store_rest(stacks->places);
    store_warnings(stacks);
}
