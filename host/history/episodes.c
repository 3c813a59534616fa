#include "host/history/episodes.h"

#include <inttypes.h>

/* A shorter glimpse of a minute says too little. */
#define MIN_SEEN_MS 1000

enum {
    WAITS = 1,
    IS_THROTTLED = 2,
};

static struct vt_suspect *suspect_of(GArray *suspects, json_object *history, int64_t party)
{
    for (unsigned i = 0; i < suspects->len; i++)
        if (g_array_index(suspects, struct vt_suspect, i).party == party)
            return &g_array_index(suspects, struct vt_suspect, i);

    g_autofree char *key = g_strdup_printf("%" PRId64, party);
    json_object *who =
        vt_json_get(vt_json_get(history, "parties", json_type_object), key, json_type_object);
    struct vt_suspect suspect = {{vt_json_get_text(who, "type") ?: VT_CULPRIT_OTHERS,
                                  vt_json_get_text(who, "vm"), vt_json_get_text(who, "uuid")},
                                 party,
                                 0};

    g_array_append_val(suspects, suspect);
    return &g_array_index(suspects, struct vt_suspect, suspects->len - 1);
}

static int compare_suspects(const void *left, const void *right)
{
    const struct vt_suspect *a = left, *b = right;

    return a->share > b->share ? -1 : a->share < b->share;
}

static double sum(json_object *history, size_t first, size_t count, const char *key)
{
    double total = 0;

    for (size_t i = first; i < first + count; i++)
        total += vt_json_get_number(vt_json_get_item(history, "minutes", i), key);
    return total;
}

struct vt_episode *vt_episode_new(json_object *history, size_t first, size_t count)
{
    struct vt_episode *episode = g_new(struct vt_episode, 1);
    double seen_ms = MAX(sum(history, first, count, "seen_ms"), 1);
    json_object *culprit;

    *episode =
        (struct vt_episode){.begin_s = sum(history, first, 1, "unix_s"),
                            .end_s = sum(history, first + count - 1, 1, "unix_s") + 60,
                            .seen_s = seen_ms / 1000,
                            .running = sum(history, first, count, "running_ms") / seen_ms,
                            .waiting = sum(history, first, count, "waiting_ms") / seen_ms,
                            .throttled = sum(history, first, count, "throttled_ms") / seen_ms,
                            .suspects = g_array_new(false, false, sizeof(struct vt_suspect))};
    for (size_t i = first; i < first + count; i++)
        for (size_t j = 0;
             (culprit = vt_json_get_item(vt_json_get_item(history, "minutes", i), "culprits", j));
             j++)
            suspect_of(episode->suspects, history, vt_json_get_number(culprit, "party"))->share +=
                vt_json_get_number(culprit, "waiting_ms") / seen_ms;
    g_array_sort(episode->suspects, compare_suspects);
    return episode;
}

void vt_episode_free(struct vt_episode *episode)
{
    g_array_unref(episode->suspects);
    g_free(episode);
}

static void offer(GArray *findings, const char *kind, double share, struct vt_culprit culprit)
{
    vt_findings_offer(findings, &(struct vt_finding){
                                    .kind = kind, .share = share, .culprit = culprit, .vcpu = -1});
}

GArray *vt_episode_judge(const struct vt_episode *episode)
{
    GArray *findings = g_array_new(false, false, sizeof(struct vt_finding));
    double rest = episode->waiting;

    for (unsigned i = 0; i < episode->suspects->len; i++) {
        const struct vt_suspect *suspect = &g_array_index(episode->suspects, struct vt_suspect, i);

        if (suspect->share < VT_FINDING_MIN_SHARE)
            break;
        offer(findings, VT_FINDING_NEIGHBOUR, suspect->share, suspect->culprit);
        rest -= suspect->share;
    }
    offer(findings, VT_FINDING_NEIGHBOUR, rest, (struct vt_culprit){.type = VT_CULPRIT_OTHERS});
    offer(findings, VT_FINDING_THROTTLED, episode->throttled,
          (struct vt_culprit){.type = VT_CULPRIT_CGROUP});
    vt_findings_settle(findings);
    return findings;
}

static unsigned troubles_of(json_object *minute)
{
    double seen_ms = vt_json_get_number(minute, "seen_ms");

    if (seen_ms < MIN_SEEN_MS)
        return 0;
    return (vt_json_get_number(minute, "waiting_ms") / seen_ms >= VT_FINDING_MIN_SHARE ? WAITS
                                                                                       : 0) |
           (vt_json_get_number(minute, "throttled_ms") / seen_ms >= VT_FINDING_MIN_SHARE
                ? IS_THROTTLED
                : 0);
}

static int compare_losses(const void *left, const void *right)
{
    const struct vt_episode *a = *(void *const *)left, *b = *(void *const *)right;
    double more = (b->waiting + b->throttled) * b->seen_s - (a->waiting + a->throttled) * a->seen_s;

    return more < 0 ? -1 : more > 0;
}

static bool goes_on(json_object *minute, json_object *next)
{
    return troubles_of(next) == troubles_of(minute) &&
           vt_json_get_number(next, "unix_s") - vt_json_get_number(minute, "unix_s") == 60;
}

GPtrArray *vt_episodes_find(json_object *history)
{
    GPtrArray *episodes = g_ptr_array_new_with_free_func((GDestroyNotify)vt_episode_free);
    json_object *minute;

    for (size_t first = 0, i = 0; (minute = vt_json_get_item(history, "minutes", i)); i++) {
        if (goes_on(minute, vt_json_get_item(history, "minutes", i + 1)))
            continue;
        if (troubles_of(minute))
            g_ptr_array_add(episodes, vt_episode_new(history, first, i + 1 - first));
        first = i + 1;
    }
    g_ptr_array_sort(episodes, compare_losses);
    return episodes;
}

GArray *vt_episodes_find_lapses(json_object *history, int64_t begin_s, int64_t end_s)
{
    GArray *lapses = g_array_new(false, false, sizeof(struct vt_lapse));

    for (size_t i = 0; begin_s < end_s; i++) {
        json_object *minute = vt_json_get_item(history, "minutes", i);
        struct vt_lapse lapse = {begin_s, minute ? vt_json_get_number(minute, "unix_s") : end_s};

        if (lapse.end_s > lapse.begin_s)
            g_array_append_val(lapses, lapse);
        begin_s = lapse.end_s + 60;
    }
    return lapses;
}
