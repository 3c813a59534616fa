#include "decoder/sideband/root-owners.h"

/* Past this many, visits that are in doubt run together. */
#define MAX_CLAIMS (1u << 21)
#define MAX_CANDIDATES 64

/* No root is freed and used again within this many MTC periods. */
#define BRIEF_PERIODS 32

/* Visits, and the shifts in which they may have been. */
struct claim {
    struct vt_root_owner root_owner;
    const struct vt_shift *first, *last; /* NULL outside the log */
};

struct vt_root_owners {
    const struct vt_schedule *schedule;
    int64_t since_ns;
    struct vt_timebase base;
    uint64_t mtc_ticks;

    GArray *claims;
    unsigned vcpu;
    GHashTable *sure, *unsure; /* by root, 1 + the index of this vCPU's latest claim */
};

struct vt_root_owners *vt_root_owners_new(const struct vt_schedule *schedule, int64_t since_ns,
                                          const struct vt_timebase *base, uint64_t mtc_ticks)
{
    struct vt_root_owners *root_owners = g_new(struct vt_root_owners, 1);

    *root_owners =
        (struct vt_root_owners){.schedule = schedule,
                                .since_ns = since_ns,
                                .base = schedule ? *base : (struct vt_timebase){0},
                                .mtc_ticks = mtc_ticks,
                                .claims = g_array_new(false, false, sizeof(struct claim)),
                                .sure = g_hash_table_new(NULL, NULL),
                                .unsure = g_hash_table_new(NULL, NULL)};
    return root_owners;
}

void vt_root_owners_free(struct vt_root_owners *root_owners)
{
    g_array_unref(root_owners->claims);
    g_hash_table_unref(root_owners->sure);
    g_hash_table_unref(root_owners->unsure);
    g_free(root_owners);
}

/* NULL for a shift that runs no user code. */
static const struct vt_program *program_of(const struct vt_shift *shift)
{
    return shift->actor && shift->actor->program->pid ? shift->actor->program : NULL;
}

static bool may_be(const struct claim *claim, const struct vt_program *program)
{
    for (const struct vt_shift *it = claim->first; program && it && it <= claim->last; it++)
        if (program_of(it) == program)
            return true;
    return false;
}

static const struct vt_program *sole_program(const struct claim *claim)
{
    const struct vt_program *found = NULL;

    for (const struct vt_shift *it = claim->first; it <= claim->last; it++) {
        if (found && program_of(it) && program_of(it) != found)
            return NULL;
        found = found ?: program_of(it);
    }
    return found;
}

/* The visit had begun by one time, and had not ended by the other. */
static void find_shifts(const struct vt_root_owners *root_owners, unsigned vcpu,
                        struct claim *claim)
{
    const struct vt_schedule *schedule = root_owners->schedule;
    const struct vt_visit *visit = &claim->root_owner.visits;
    uint64_t doubt = root_owners->base.doubt_ticks + root_owners->mtc_ticks / 2;
    const GArray *shifts = schedule ? vt_schedule_shifts(schedule, vcpu) : NULL;

    if (!shifts)
        return;

    int64_t begun_ns =
        vt_timebase_ns(&root_owners->base, visit->first_tsc + root_owners->mtc_ticks + doubt);
    int64_t lasted_ns = vt_timebase_ns(&root_owners->base, visit->last_tsc - doubt);

    if (MIN(begun_ns, lasted_ns) < root_owners->since_ns ||
        MAX(begun_ns, lasted_ns) > schedule->whole_until_ns)
        return;

    const struct vt_shift *first = vt_shift_at(shifts, MIN(begun_ns, lasted_ns));
    const struct vt_shift *last = vt_shift_at(shifts, MAX(begun_ns, lasted_ns));

    if (last - first >= MAX_CANDIDATES)
        return;
    claim->first = first;
    claim->last = last;
    claim->root_owner.in_log = true;
    claim->root_owner.program = sole_program(claim);
}

static bool runs_on(const struct vt_root_owners *root_owners, const struct claim *old,
                    const struct claim *new)
{
    if (new->root_owner.program)
        return old->root_owner.program == new->root_owner.program;
    return old->first == new->first && old->last == new->last &&new->root_owner.visits.first_tsc -
                                                            old->root_owner.visits.last_tsc <
                                                        BRIEF_PERIODS * root_owners->mtc_ticks;
}

void vt_root_owners_add(struct vt_root_owners *root_owners, unsigned vcpu,
                        const struct vt_visit *visit)
{
    struct claim claim = {.root_owner.visits = *visit};

    if (vcpu != root_owners->vcpu) {
        g_hash_table_remove_all(root_owners->sure);
        g_hash_table_remove_all(root_owners->unsure);
        root_owners->vcpu = vcpu;
    }
    find_shifts(root_owners, vcpu, &claim);

    GHashTable *latest = claim.root_owner.program ? root_owners->sure : root_owners->unsure;
    unsigned number = GPOINTER_TO_UINT(g_hash_table_lookup(latest, (void *)visit->root));
    struct claim *old =
        number ? &g_array_index(root_owners->claims, struct claim, number - 1) : NULL;

    if (old && runs_on(root_owners, old, &claim)) {
        old->root_owner.visits.last_tsc = visit->last_tsc;
    } else if (old && root_owners->claims->len >= MAX_CLAIMS) {
        *old = (struct claim){.root_owner.visits = old->root_owner.visits};
        old->root_owner.visits.last_tsc = visit->last_tsc;
    } else if (root_owners->claims->len < 2 * MAX_CLAIMS) {
        g_array_append_val(root_owners->claims, claim);
        g_hash_table_insert(latest, (void *)visit->root,
                            GUINT_TO_POINTER(root_owners->claims->len));
    }
}

static int compare_claims(const void *left, const void *right)
{
    const struct vt_visit *a = left, *b = right;

    if (a->root != b->root)
        return a->root < b->root ? -1 : 1;
    return a->first_tsc < b->first_tsc ? -1 : a->first_tsc > b->first_tsc;
}

/* Between a vfork and its exec, the child runs on its parent's root. After a fork it cannot. */
static void give_to_parents(struct claim *claims, size_t count)
{
    g_autoptr(GHashTable) here = g_hash_table_new(NULL, NULL);

    for (size_t i = 0; i < count; i++)
        g_hash_table_add(here, (void *)claims[i].root_owner.program);
    for (size_t i = 0; i < count; i++) {
        const struct vt_program *program = claims[i].root_owner.program;

        if (program && program->forked_from && g_hash_table_contains(here, program->forked_from))
            claims[i].root_owner.program = program->forked_from;
    }
}

/* A program has one root. If it seems to have another, the log's CPUs are not our vCPUs. */
static void drop_contradictions(struct claim *claims, size_t count, GHashTable *holders)
{
    g_autoptr(GHashTable) roots = g_hash_table_new(NULL, NULL); /* by program; 0 if several */
    g_autoptr(GHashTable) placed = g_hash_table_new(NULL, NULL);
    GHashTableIter iter;
    void *root, *holder;

    for (g_hash_table_iter_init(&iter, holders); g_hash_table_iter_next(&iter, NULL, &holder);)
        g_hash_table_add(placed, holder);
    for (size_t i = 0; i < count; i++) {
        const struct vt_root_owner *it = &claims[i].root_owner;
        bool differs = g_hash_table_lookup_extended(roots, it->program, NULL, &root) &&
                       (uintptr_t)root != it->visits.root;

        g_hash_table_insert(roots, (void *)it->program, differs ? NULL : (void *)it->visits.root);
    }
    for (size_t i = 0; i < count; i++) {
        const struct vt_root_owner *it = &claims[i].root_owner;

        holder = g_hash_table_lookup(holders, (void *)it->visits.root);
        if (it->program && holder != it->program &&
            (!g_hash_table_lookup(roots, it->program) ||
             (holder && g_hash_table_contains(placed, it->program))))
            claims[i] = (struct claim){.root_owner.visits = it->visits};
    }
}

/* A visit that is in doubt goes to whichever of the root's owners around it was there. */
static const struct vt_program *choose(const struct claim *claim, const struct vt_program *before,
                                       const struct vt_program *after)
{
    bool by_before = may_be(claim, before), by_after = may_be(claim, after);

    if (before == after)
        return claim->first ? before : NULL;
    return by_before == by_after ? NULL : by_before ? before : after;
}

static void settle_root(struct claim *claims, size_t count, const struct vt_program *holder,
                        GArray *root_owners)
{
    const struct vt_program *before = NULL;

    for (size_t i = 0, next = 0; i < count; i++) {
        struct vt_root_owner it = claims[i].root_owner;
        struct vt_root_owner *last =
            i ? &g_array_index(root_owners, struct vt_root_owner, root_owners->len - 1) : NULL;

        while (next < count && (next < i || !claims[next].root_owner.program))
            next++;
        if (it.program)
            before = it.program;
        else if (last && last->program && it.visits.last_tsc <= last->visits.last_tsc)
            continue;
        else
            it.program =
                choose(&claims[i], before, next < count ? claims[next].root_owner.program : holder);
        if (last && it.program && last->program == it.program)
            last->visits.last_tsc = MAX(last->visits.last_tsc, it.visits.last_tsc);
        else
            g_array_append_val(root_owners, it);
    }
}

static size_t count_of_root(const struct claim *claims, size_t count)
{
    size_t same = 1;

    while (same < count && claims[same].root_owner.visits.root == claims->root_owner.visits.root)
        same++;
    return same;
}

GArray *vt_root_owners_settle(struct vt_root_owners *root_owners, GHashTable *holders)
{
    GArray *settled = g_array_new(false, false, sizeof(struct vt_root_owner));
    struct claim *claims = (void *)root_owners->claims->data;
    size_t count = root_owners->claims->len;

    g_array_sort(root_owners->claims, compare_claims);
    for (size_t i = 0, same; i < count; i += same)
        give_to_parents(claims + i, same = count_of_root(claims + i, count - i));
    drop_contradictions(claims, count, holders);
    for (size_t i = 0, same; i < count; i += same)
        settle_root(claims + i, same = count_of_root(claims + i, count - i),
                    g_hash_table_lookup(holders, (void *)claims[i].root_owner.visits.root),
                    settled);
    return settled;
}
