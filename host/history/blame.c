#include "host/history/blame.h"

#include <math.h>

/* The users that may run on the same CPUs. */
struct group {
    const cpu_set_t *cpus;
    unsigned index;
    double ran_ns;
    double parts[]; /* of that, on each CPU */
};

struct vt_blame {
    const GArray *users;
    unsigned n_cpus;
    GPtrArray *groups;
    struct group **group_of; /* each user */
    double *used_ns;         /* of each CPU */
};

static const struct vt_cpu_user *user_at(const struct vt_blame *blame, unsigned index)
{
    return &g_array_index(blame->users, struct vt_cpu_user, index);
}

static void form_groups(struct vt_blame *blame)
{
    g_autoptr(GHashTable) found =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);

    for (unsigned i = 0; i < blame->users->len; i++) {
        const struct vt_cpu_user *user = user_at(blame, i);
        g_autoptr(GBytes) key = g_bytes_new_static(&user->cpus, sizeof user->cpus);
        struct group *group = g_hash_table_lookup(found, key);

        if (!group) {
            group = g_malloc0(sizeof *group + blame->n_cpus * sizeof *group->parts);
            group->cpus = &user->cpus;
            g_ptr_array_add(blame->groups, group);
            g_hash_table_insert(found, g_steal_pointer(&key), group);
        }
        group->ran_ns += user->ran_ns;
        blame->group_of[i] = group;
    }
}

static int compare_widths(const void *left, const void *right)
{
    return CPU_COUNT((*(struct group *const *)left)->cpus) -
           CPU_COUNT((*(struct group *const *)right)->cpus);
}

/* Where all is explained already, it is spread evenly. */
static void place(struct vt_blame *blame, struct group *group, const double *busy_ns)
{
    double sum = 0;

    for (unsigned cpu = 0; cpu < blame->n_cpus; cpu++) {
        if (CPU_ISSET(cpu, group->cpus))
            group->parts[cpu] = fmax(busy_ns[cpu] - blame->used_ns[cpu], 1);
        sum += group->parts[cpu];
    }
    for (unsigned cpu = 0; sum && cpu < blame->n_cpus; cpu++) {
        group->parts[cpu] /= sum;
        blame->used_ns[cpu] += group->parts[cpu] * group->ran_ns;
    }
}

struct vt_blame *vt_blame_new(const GArray *users, const GArray *busy_ns)
{
    struct vt_blame *blame = g_new(struct vt_blame, 1);

    *blame = (struct vt_blame){users, busy_ns->len, g_ptr_array_new_with_free_func(g_free),
                               g_new(struct group *, users->len), g_new0(double, busy_ns->len)};
    form_groups(blame);
    g_ptr_array_sort(blame->groups, compare_widths);
    for (unsigned i = 0; i < blame->groups->len; i++) {
        ((struct group *)blame->groups->pdata[i])->index = i;
        place(blame, blame->groups->pdata[i], (const double *)busy_ns->data);
    }
    for (unsigned cpu = 0; cpu < blame->n_cpus; cpu++)
        blame->used_ns[cpu] = fmax(blame->used_ns[cpu], g_array_index(busy_ns, double, cpu));
    return blame;
}

void vt_blame_free(struct vt_blame *blame)
{
    g_ptr_array_unref(blame->groups);
    g_free(blame->group_of);
    g_free(blame->used_ns);
    g_free(blame);
}

void vt_blame_share(const struct vt_blame *blame, unsigned victim, double *shares)
{
    const struct group *own = blame->group_of[victim];
    g_autofree double *per_ns = g_new0(double, blame->groups->len);

    for (unsigned cpu = 0; cpu < blame->n_cpus; cpu++) {
        double others_ns = blame->used_ns[cpu] - own->parts[cpu] * user_at(blame, victim)->ran_ns;

        for (unsigned i = 0; own->parts[cpu] && others_ns >= 1 && i < blame->groups->len; i++)
            per_ns[i] +=
                own->parts[cpu] * ((struct group *)blame->groups->pdata[i])->parts[cpu] / others_ns;
    }
    for (unsigned i = 0; i < blame->users->len; i++)
        if (i != victim)
            shares[user_at(blame, i)->party] +=
                user_at(blame, i)->ran_ns * per_ns[blame->group_of[i]->index];
}
