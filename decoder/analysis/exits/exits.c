#include "decoder/analysis/exits/exits.h"

#include "decoder/analysis/exits/vcpu-time.h"
#include "decoder/stack/functions.h"

/* The flow's times are estimates. A stop is looked for among so many on each side of an exit, and
 * no further than this part of a second outside the stay in the guest that the exit ended. */
#define NEAR_STOPS 4
#define SLACK_PER_S 1000

struct exit_walk {
    const struct vt_capture *capture;
    const struct vt_selection *selection;
    vt_exit_fn *fn;
    void *context;

    GArray *stops, *turns;
    unsigned next_stop, next_turn;

    struct vt_exit exit;
    bool is_open, is_on_cpu;
    uint64_t at_tsc, entry_tsc;
    GArray *losses;
    unsigned next_loss;

    /* A storm comes from one place. */
    struct vt_stop named;
    struct vt_site name;
};

struct vt_site vt_site_at(const struct vt_image *image, struct vt_space *space, uint64_t ip)
{
    struct vt_place place = vt_image_locate(image, space, ip);
    g_autofree char *function = vt_place_name(&place);

    return (struct vt_site){g_intern_string(function),
                            g_intern_string(place.module ? place.module->name : NULL),
                            g_intern_string(space->name), MAX(space->pid, -1)};
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return MAX(a, b) - MIN(a, b);
}

static const struct vt_stop *find_stop(struct exit_walk *walk)
{
    const struct vt_stop *stops = (const void *)walk->stops->data, *best = NULL;
    uint64_t tsc = walk->exit.tsc, slack = walk->capture->info.tsc_hz / SLACK_PER_S;

    while (walk->next_stop < walk->stops->len && stops[walk->next_stop].tsc < tsc)
        walk->next_stop++;
    for (unsigned i = walk->next_stop - MIN(walk->next_stop, NEAR_STOPS);
         i < MIN(walk->next_stop + NEAR_STOPS, walk->stops->len); i++)
        if (stops[i].ip == walk->exit.ip && stops[i].tsc + slack >= walk->entry_tsc &&
            stops[i].tsc <= tsc + slack &&
            (!best || distance(stops[i].tsc, tsc) < distance(best->tsc, tsc)))
            best = &stops[i];
    return best;
}

/* A kernel thread borrows another process's space, so only the thread tells. */
static void name_thread(struct exit_walk *walk, uint64_t tsc)
{
    const struct vt_turn *turns = (const void *)walk->turns->data;

    while (walk->next_turn < walk->turns->len && turns[walk->next_turn].tsc <= tsc)
        walk->next_turn++;
    if (!walk->next_turn || turns[walk->next_turn - 1].thread < 0) {
        walk->exit.site.process = NULL;
        walk->exit.site.pid = -1;
        return;
    }

    const struct vt_guest_thread *thread = &g_array_index(
        walk->capture->threads, struct vt_guest_thread, turns[walk->next_turn - 1].thread);

    walk->exit.site.process = g_intern_string(thread->process);
    walk->exit.site.pid = thread->pid;
}

static void name_exit(struct exit_walk *walk)
{
    const struct vt_image *image = walk->capture->image;
    const struct vt_stop *stop = find_stop(walk);
    struct vt_space *space = stop ? stop->space : image->shared;
    uint64_t ip = walk->exit.ip;

    walk->exit.site = (struct vt_site){.pid = -1};
    if (!stop && !(ip >> 63))
        return;
    if (walk->named.ip != ip || walk->named.space != space) {
        walk->named = (struct vt_stop){0, ip, space};
        walk->name = vt_site_at(image, space, ip);
    }
    walk->exit.site = walk->name;
    if (stop && ip >> 63)
        name_thread(walk, stop->tsc);
}

static void close_exit(struct exit_walk *walk)
{
    const struct vt_site *site = &walk->exit.site;

    if (walk->is_open && vt_selection_has_process(walk->selection, site->pid, site->process))
        walk->fn(walk->context, &walk->exit);
    walk->is_open = false;
}

static void advance(struct exit_walk *walk, uint64_t tsc)
{
    uint64_t end_tsc = MIN(walk->capture->info.end_tsc, walk->selection->until_tsc);

    if (vt_vcpu_losses_pass(walk->losses, &walk->next_loss, tsc))
        close_exit(walk);
    if (walk->is_on_cpu && MIN(tsc, end_tsc) > walk->at_tsc)
        walk->exit.cost_ticks += MIN(tsc, end_tsc) - walk->at_tsc;
    walk->at_tsc = tsc;
}

static void on_event(void *context, const struct vt_capture_event *event)
{
    struct exit_walk *walk = context;
    const struct vt_capture_info *info = &walk->capture->info;
    bool is_exit = event->kind == VT_EVENT_EXIT;
    bool is_entry = event->kind == VT_EVENT_ENTRY;

    advance(walk, event->tsc);
    walk->is_on_cpu = is_exit || event->kind == VT_EVENT_SWITCH_IN;
    if (is_exit || is_entry)
        close_exit(walk);
    if (is_entry)
        walk->entry_tsc = event->tsc;
    if (!is_exit || event->tsc < info->begin_tsc || event->tsc >= info->end_tsc ||
        !vt_selection_has_time(walk->selection, event->tsc))
        return;
    walk->exit = (struct vt_exit){
        .vcpu = walk->exit.vcpu, .tsc = event->tsc, .reason = event->reason, .ip = event->ip};
    walk->is_open = true;
    name_exit(walk);
}

bool vt_exits_each(struct vt_capture *capture, const struct vt_selection *selection,
                   const struct vt_decoding *decoding, vt_exit_fn *fn, void *context,
                   GError **error)
{
    g_autoptr(vt_stops) stops = vt_stops_new(capture);

    return vt_exits_each_at(stops, capture, selection, decoding, fn, context, error);
}

bool vt_exits_each_at(struct vt_stops *stops_of_all, struct vt_capture *capture,
                      const struct vt_selection *selection, const struct vt_decoding *decoding,
                      vt_exit_fn *fn, void *context, GError **error)
{
    for (unsigned i = 0; i < selection->vcpus->len; i++) {
        unsigned vcpu = g_array_index(selection->vcpus, unsigned, i);
        g_autoptr(GArray) turns = vt_capture_read_turns(capture, vcpu, error);
        g_autoptr(GArray) stops =
            turns ? vt_stops_take(stops_of_all, capture, vcpu, decoding, error) : NULL;
        g_autoptr(GArray) losses = vt_vcpu_losses(capture, vcpu);
        struct exit_walk walk = {capture,           selection,       fn, context, stops, turns,
                                 .exit.vcpu = vcpu, .losses = losses};

        if (!stops || !vt_capture_read_events(capture, vcpu, on_event, &walk, error))
            return false;
        advance(&walk, capture->info.end_tsc);
        close_exit(&walk);
    }
    return true;
}
