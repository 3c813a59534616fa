#pragma once

/* The views of a profile, which a capture's report and a period's have in common. */

#include "decoder/profile/estimate.h"
#include "host/cli/cli.h"

struct vt_views {
    /* What was asked for. */
    unsigned by, top;
    bool tree;
    const char *under;

    struct vt_profile *profile;
    struct vt_profile *thread_totals;   /* if `profile` does not tell threads apart; it is owned */
    const struct vt_estimate *estimate; /* NULL unless the profile is this one's */
    bool has_sampled_rounds;            /* that estimate has */
    double sample_ticks;                /* what one sample stands for; 0 unless it was sampled */
    GPtrArray *functions;
    GPtrArray *groups; /* NULL if it is by function */
    double sum[VT_N_COLUMNS];
};

/* Makes the rows of a profile that has only what is under `under`. */
void vt_views_fill(struct vt_views *views, struct vt_profile *profile,
                   const struct vt_estimate *estimate);
void vt_views_clear(struct vt_views *views);

/* Of a sampled profile: how many samples make up a time, and their share of all. */
uint64_t vt_views_samples(const struct vt_views *views, double ticks);
struct vt_share vt_views_sampled_share(const struct vt_views *views, double ticks);

/* Each process has a tree, or under --by thread each thread. */
static inline enum vt_grouping vt_views_tree_grouping(const struct vt_views *views)
{
    return views->by == VT_BY_THREAD ? VT_BY_THREAD : VT_BY_PROCESS;
}

/* JSON. Each of the last two prints members of an object that is open. */
void vt_views_add_function(json_object *item, const struct vt_function *function);
void vt_views_add_process(json_object *item, const struct vt_process *process);
void vt_views_add_thread(json_object *item, const char *name, int64_t tid);
void vt_views_add_value(const struct vt_views *views, json_object *item, const char *key,
                        enum vt_column column, double value);
void vt_views_print_rows_json(const struct vt_views *views, enum vt_grouping grouping);
void vt_views_print_trees_json(const struct vt_views *views);

/* Text. "-" stands for a column that the profile lacks. */
struct vt_text vt_views_format(const struct vt_views *views, enum vt_column column, double value);

/* By time, where there is any. */
double vt_views_percent(const struct vt_views *views, double ticks, double instructions);

/* Such as "nginx, pid 7, thread 9". The caller frees it. */
char *vt_views_owner_label(const struct vt_process *process, const char *thread, int64_t tid,
                           enum vt_grouping grouping);

/* How many of so many rows are shown; and the line that tells of the others. */
unsigned vt_views_shown(const struct vt_views *views, const GPtrArray *rows);
void vt_views_print_rest(const struct vt_views *views, const GPtrArray *rows);

void vt_views_print_trees(const struct vt_views *views);
