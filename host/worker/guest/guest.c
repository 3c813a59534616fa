#include "host/worker/guest/guest.h"

#include "decoder/pt/clock.h"
#include "host/worker/guest/boot.h"
#include "host/worker/guest/code.h"
#include "host/worker/guest/cpus.h"
#include "host/worker/guest/kernel-code.h"
#include "host/worker/guest/spaces.h"
#include "hv/perf/clock.h"

/* A log whose times are less sure than this many MTC periods is not used for code. */
#define MAX_DOUBT_PERIODS 8

/* A sample's time is exact, and this stands in for the MTC period in each margin. */
#define SAMPLE_MARGINS_PER_SECOND 50000

struct vt_guest {
    const struct vt_worker_job *job;
    const struct vt_vcpu_id *vcpus;
    size_t n_vcpus;
    bool has_kernel_flow;
    uint64_t mtc_ticks;
    struct vt_tables tables;
    struct vt_modules modules;
    struct vt_process_table process_table;
    struct vt_roots roots;
    struct vt_code code;
    struct vt_kernel_code *kernel_code;
    struct vt_boot *boot;     /* NULL if a kernel had booted before the window */
    struct vt_copies *copies; /* NULL if no look is to copy the code of processes */
    struct vt_log *log;
    uint64_t ready_tsc; /* tracing began after this */

    struct vt_watched *watched; /* NULL until the kernel has its symbols */

    /* After the window. */
    uint64_t end_tsc;
    bool knows_cpus, followed_boot;
    struct vt_kernel_events *events;
    struct vt_root_owners *root_owners;
    struct vt_layouts *layouts;
    GPtrArray *origins;
};

static void load_page(void *context, struct vt_space *space, uint64_t gva)
{
    struct vt_guest *guest = context;

    if (!vt_scope_holds(guest->job->scope, gva))
        return;
    if (guest->boot && space->source == guest->boot)
        vt_boot_load(guest->boot, space, gva);
    else if (gva >> 63)
        vt_kernel_code_load(guest->kernel_code, space, gva);
    else if (space->source)
        vt_code_load(&guest->code, space, gva);
}

static void load_symbols(void *context, struct vt_module *module)
{
    struct vt_guest *guest = context;

    vt_modules_load_symbols(&guest->modules, module);
    if (module == guest->modules.loaded)
        vt_kernel_code_check_names(guest->kernel_code, module);
}

static bool has_user_space(const struct vt_guest *guest)
{
    return guest->job->scope != VT_SCOPE_KERNEL;
}

/* Whether chunks come while the window is open, and are likely to need a survey. */
static bool streams(const struct vt_guest *guest)
{
    const struct vt_worker_job *job = guest->job;

    return !job->list_functions && !job->without_pt && !job->is_sampled && !job->is_round &&
           !job->is_ring && (has_user_space(guest) || !guest->log);
}

struct vt_guest *vt_guest_new(const struct vt_guest_options *options)
{
    struct vt_guest *guest = g_new0(struct vt_guest, 1);
    struct vt_agent *agent = options->agent;
    struct vt_pt_clock clock;

    guest->job = options->job;
    guest->vcpus = options->vcpus;
    guest->n_vcpus = options->n_vcpus;
    guest->has_kernel_flow = options->has_kernel_flow;
    vt_pt_clock_init(&clock, &guest->job->params, 0);
    guest->mtc_ticks = guest->job->is_sampled ? guest->job->tsc_hz / SAMPLE_MARGINS_PER_SECOND
                                              : vt_pt_clock_mtc_ticks(&clock);
    guest->modules = (struct vt_modules){.image = vt_image_new(),
                                         .agent = agent,
                                         .tables = &guest->tables,
                                         .shelf = options->shelf,
                                         .kallsyms = options->kallsyms,
                                         .prefers_ram = guest->job->is_sampled};
    guest->modules.image->loader = (struct vt_image_loader){load_page, load_symbols, guest};
    vt_tables_init(&guest->tables, vt_agent_facts(agent)->paging_levels, options->read, NULL);
    vt_modules_init(&guest->modules);
    vt_process_table_init(&guest->process_table, agent, &guest->tables);
    vt_roots_init(&guest->roots, &guest->process_table);
    vt_code_init(&guest->code, &guest->modules, &guest->process_table);

    /* The log comes first, so that it has whatever changes after a process was described. */
    if (!guest->job->list_functions && !guest->job->without_pt)
        guest->log = vt_log_start(agent, has_user_space(guest));
    if (streams(guest) && guest->has_kernel_flow)
        vt_modules_recall_kernel(&guest->modules, guest->job->has_agent);
    if (has_user_space(guest))
        vt_process_table_take_early(&guest->process_table, options->wants_all_maps);
    if (has_user_space(guest) && !guest->job->list_functions)
        vt_process_table_copy_code(&guest->process_table);
    guest->kernel_code = vt_kernel_code_new(&guest->modules, guest->job, options->digest);
    /* A vCPU that is not traced could patch the kernel unseen. */
    if (streams(guest) && guest->has_kernel_flow && options->read_row && !guest->job->lacks_vcpus &&
        !vt_agent_facts(agent)->paging_levels && vt_boot_may_come(&guest->modules))
        guest->boot = vt_boot_new(&guest->modules,
                                  &(struct vt_ram_reader){options->read_row, options->digest},
                                  guest->mtc_ticks);
    if (streams(guest) && has_user_space(guest) && guest->job->copies_code)
        guest->copies =
            vt_copies_new(&guest->tables, options->digest, options->read_pages, !guest->log);
    guest->ready_tsc = vt_clock_now_tsc();
    return guest;
}

void vt_guest_free(struct vt_guest *guest)
{
    g_clear_pointer(&guest->origins, g_ptr_array_unref);
    g_clear_pointer(&guest->layouts, vt_layouts_free);
    g_clear_pointer(&guest->root_owners, vt_root_owners_free);
    g_clear_pointer(&guest->events, vt_kernel_events_free);
    g_clear_pointer(&guest->log, vt_log_free);
    g_clear_pointer(&guest->boot, vt_boot_free);
    g_clear_pointer(&guest->copies, vt_copies_free);
    vt_kernel_code_free(guest->kernel_code);
    vt_code_finish(&guest->code);
    vt_roots_finish(&guest->roots);
    vt_process_table_finish(&guest->process_table);
    vt_modules_finish(&guest->modules);
    vt_image_free(guest->modules.image);
    vt_tables_finish(&guest->tables);
    g_free(guest->watched);
    g_free(guest);
}

struct vt_image *vt_guest_image(struct vt_guest *guest)
{
    return guest->modules.image;
}

struct vt_modules *vt_guest_modules(struct vt_guest *guest)
{
    return &guest->modules;
}

struct vt_log *vt_guest_log(struct vt_guest *guest)
{
    return guest->log;
}

GArray *vt_guest_all_maps(struct vt_guest *guest)
{
    GArray *maps = g_array_new(false, false, sizeof(struct vt_map));
    const GArray *kernel = guest->modules.image->shared->maps;

    if (guest->job->scope != VT_SCOPE_USER) {
        load_symbols(guest, guest->modules.kernel);
        g_array_append_vals(maps, kernel->data, kernel->len);
    }
    for (unsigned i = 0; i < guest->process_table.early->len; i++)
        vt_modules_add_maps(&guest->modules, guest->process_table.early->pdata[i], maps);
    for (unsigned i = 0; i < maps->len; i++)
        load_symbols(guest, g_array_index(maps, struct vt_map, i).module);
    return maps;
}

void vt_guest_see_root(struct vt_guest *guest, uint64_t root, uint64_t tsc)
{
    vt_tables_refresh(&guest->tables);

    /* To look at such a root would read all of the RAM. */
    bool is_early = guest->boot && vt_boot_see_root(guest->boot, root);

    if (has_user_space(guest) && !is_early)
        vt_roots_see(&guest->roots, root, tsc);
    else
        vt_tables_read_root(&guest->tables, root);
    if (guest->copies && !is_early &&
        !vt_roots_was_described(&guest->roots, root, guest->ready_tsc))
        vt_copies_see_root(guest->copies, root);
    vt_kernel_code_see_root(guest->kernel_code);
}

const struct vt_watched *vt_guest_watched(struct vt_guest *guest)
{
    static const struct vt_watched nothing;

    if (!guest->watched && guest->has_kernel_flow && guest->modules.kernel->sorted) {
        guest->watched = g_new(struct vt_watched, 1);
        vt_watched_init(guest->watched, guest->modules.kernel);
    }
    return guest->watched ?: &nothing;
}

bool vt_guest_wants_early_surveys(struct vt_guest *guest)
{
    return streams(guest) &&
           (!guest->has_kernel_flow || guest->modules.kernel->sorted || guest->boot);
}

void vt_guest_see_survey(struct vt_guest *guest, const struct vt_survey *survey)
{
    if (guest->boot && has_user_space(guest))
        vt_boot_see_survey(guest->boot, survey);
}

bool vt_guest_works_in_window(struct vt_guest *guest)
{
    return guest->copies || vt_guest_wants_early_surveys(guest);
}

int64_t vt_guest_keep_up(struct vt_guest *guest, bool may_copy)
{
    int64_t boot_us = guest->boot ? vt_boot_keep_up(guest->boot) : INT64_MAX;
    int64_t copies_us = guest->copies && may_copy ? vt_copies_keep_up(guest->copies) : INT64_MAX;

    return MIN(boot_us, copies_us);
}

static void watch_kernel(struct vt_guest *guest)
{
    if (guest->has_kernel_flow && vt_guest_wants_surveys(guest))
        load_symbols(guest, guest->modules.kernel);
    guest->code.events = guest->events =
        vt_kernel_events_new(vt_guest_watched(guest), &guest->job->params);
}

/* The log ends last, so that it has whatever changes before a process is looked at. */
void vt_guest_end_window(struct vt_guest *guest, const struct vt_window *window)
{
    g_autoptr(GHashTable) names =
        has_user_space(guest) ? vt_process_table_names(&guest->process_table) : NULL;
    struct vt_log *log = guest->log;

    guest->end_tsc = window->end_tsc;
    /* Samples of the instruction pointer alone bring no root. */
    if (guest->job->is_sampled)
        vt_tables_seek_kernel_again(&guest->tables);
    if (guest->boot)
        vt_boot_end_window(guest->boot);
    vt_kernel_code_end_window(guest->kernel_code, log);
    if (has_user_space(guest)) {
        vt_process_table_take_late(&guest->process_table, window->end_tsc);
        vt_roots_look_last(&guest->roots);
    }
    if (log) {
        vt_log_fetch(log, names, window, MAX_DOUBT_PERIODS * guest->mtc_ticks);
        guest->knows_cpus = vt_cpus_match(log->schedule, guest->vcpus, guest->n_vcpus,
                                          vt_agent_facts(log->agent)->apic_ids);
    }
    vt_kernel_code_take_log(guest->kernel_code, log, window);
    watch_kernel(guest);
    if (!log || !log->is_dated) {
        guest->root_owners = vt_root_owners_new(NULL, 0, NULL, guest->mtc_ticks);
        return;
    }
    guest->root_owners =
        vt_root_owners_new(log->schedule, log->readings[0].ns, &log->base, guest->mtc_ticks);
    guest->layouts = vt_layouts_new(log, &guest->process_table, &guest->modules,
                                    vt_timebase_ns(&log->base, guest->ready_tsc));
}

bool vt_guest_wants_surveys(const struct vt_guest *guest)
{
    return has_user_space(guest) || vt_kernel_code_wants_scan(guest->kernel_code);
}

void vt_guest_add_survey(struct vt_guest *guest, const struct vt_survey *survey)
{
    for (unsigned i = 0; has_user_space(guest) && i < survey->visits->len; i++) {
        const struct vt_visit *visit = &g_array_index(survey->visits, struct vt_visit, i);

        if (!guest->boot || !vt_boot_has_visit(guest->boot, visit))
            vt_root_owners_add(guest->root_owners, survey->chunk.vcpu, visit);
    }
    vt_kernel_events_add(guest->events, survey);
}

void vt_guest_add_visit(struct vt_guest *guest, unsigned vcpu, const struct vt_visit *visit)
{
    vt_root_owners_add(guest->root_owners, vcpu, visit);
}

/* A guest whose agent has greeted us was past its boot. */
bool vt_guest_was_reset(const struct vt_guest *guest)
{
    const struct vt_agent_facts *facts = vt_agent_facts(guest->modules.agent);

    return facts->has_rebooted || vt_kernel_events_has_reboot(guest->events) ||
           (facts->boot_id && vt_kernel_events_has_boot(guest->events));
}

void vt_guest_settle(struct vt_guest *guest, uint64_t lost_tsc)
{
    vt_tables_refresh(&guest->tables);
    vt_kernel_events_settle(guest->events);
    guest->followed_boot =
        guest->boot &&
        vt_boot_settle(guest->boot, guest->events,
                       vt_kernel_events_heard_tsc(guest->events, guest->n_vcpus), lost_tsc);
    guest->origins = vt_spaces_build(
        &(struct vt_spaces_input){&guest->modules, &guest->roots, guest->root_owners, guest->events,
                                  guest->layouts, guest->layouts ? &guest->log->base : NULL,
                                  guest->job->tsc_hz, guest->mtc_ticks, guest->copies});
    if (guest->job->scope == VT_SCOPE_USER)
        return;
    if (!guest->followed_boot)
        vt_kernel_code_settle(guest->kernel_code, vt_kernel_events_patching(guest->events));
    load_symbols(guest, guest->modules.kernel);
}

void vt_guest_warn(const struct vt_guest *guest, void (*warn)(const char *text))
{
    const struct vt_log *log = guest->log;
    g_autofree char *unsteady = g_strdup_printf(
        "pages of anonymous code that were new, or changed during the window, are gaps (%zu of "
        "them). Record a JIT once it has warmed up, and in a short window.",
        guest->code.n_unsteady);
    g_autofree char *patched = g_strdup_printf(
        "pages of code that changed during the window, or may have, are gaps (%zu of them). "
        "Debuggers, uprobes and programs that write their own code do that. Record while none is "
        "at work.%s",
        guest->code.n_patched,
        guest->layouts
            ? ""
            : " Without the agent's log, they include the first and last moments of most "
              "programs that ended in the window, and all of the briefest.");

    if (guest->modules.trouble)
        warn(guest->modules.trouble);
    if (vt_kernel_code_trouble(guest->kernel_code))
        warn(vt_kernel_code_trouble(guest->kernel_code));
    if (guest->followed_boot)
        warn("the guest booted in the window. Its kernel's code is a gap where and while it was "
             "being patched, and so are its modules. Record again once it is up to see those.");
    if (guest->code.n_unsteady)
        warn(unsteady);
    if (guest->code.n_patched)
        warn(patched);
    if (log && !guest->knows_cpus)
        warn("vCPUs were plugged in out of order, and their APIC ids are not known, so threads are "
             "not. Install the host's version of the agent.");
    if (log && !log->is_dated && !vt_agent_trouble(log->agent))
        warn("the guest's log could not be tied to the trace's clock, so processes that came and "
             "went, and code that changed, may be gaps. Mount debugfs on the host.");
    if (log && log->is_dated &&
        vt_timebase_tsc(&log->base, log->schedule->whole_until_ns) < guest->end_tsc)
        warn("the guest's log lost records, so from then on processes that came and went may be "
             "gaps. Record a shorter window.");
}
