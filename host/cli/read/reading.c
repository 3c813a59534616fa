#include "host/cli/read/reading.h"

#include "host/cli/memory.h"
#include "host/cli/read/heap.h"
#include "host/service/client.h"
#include "hv/vm/provider.h"

#include <errno.h>
#include <unistd.h>

/* A host has tenants to run. */
#define USUAL_JOBS 8
#define MAX_JOBS 64

bool vt_reading_parse(struct vt_reading *reading, struct vt_cli *cli, const GOptionEntry *entries,
                      GError **error)
{
    static const char *const engines[] = {"fast", "libipt", NULL};
    int jobs = MIN(g_get_num_processors(), USUAL_JOBS);
    const GOptionEntry selection[] = {
        VT_OPTION("vcpu", 0, &reading->vcpu_list, "LIST", "Only these vCPUs, such as 0,2-3"),
        VT_OPTION("process", 0, &reading->process, "NAME|PID", "Only this process"),
        VT_OPTION(
            "since", 0, &reading->since, "TIME",
            "From the window's start, or if negative its end; for a VM, a date or a time ago"),
        VT_OPTION("until", 0, &reading->until, "TIME", "Likewise"),
        VT_OPTION("engine", 0, &reading->engine_name, "fast|libipt", "The decoder"),
        {"debug-dir", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &reading->debug_folders,
         "Take more names from the debug files in there; may be repeated", "FOLDER"},
        {"jobs", 0, 0, G_OPTION_ARG_INT, &jobs, "Decode in N threads (one for each CPU, up to 8)",
         "N"},
        {0},
    };

    if (entries)
        g_option_context_add_main_entries(cli->context, entries, NULL);
    if (!vt_cli_parse(cli, selection, error))
        return false;
    if (jobs < 1)
        return vt_cli_fail_usage(cli, error, "--jobs must be at least 1");
    reading->decoding.jobs = MIN(jobs, MAX_JOBS);
    reading->decoding.context = &reading->progress;
    if (vt_progress_init(&reading->progress, "Decoding"))
        reading->decoding.progress = vt_progress_show;
    return vt_parse_choice("--engine", reading->engine_name, engines, &reading->decoding.engine,
                           error);
}

void vt_reading_prepare_memory(const struct vt_reading *reading)
{
    static bool is_done;

    if (is_done)
        return;
    is_done = true;
    vt_memory_keep_within_host(reading->decoding.jobs);
    vt_heap_prepare();
}

static bool choose_time(const struct vt_capture *capture, const char *option, const char *text,
                        uint64_t *tsc, GError **error)
{
    const struct vt_capture_info *info = &capture->info;
    int64_t ns;

    if (!text)
        return true;
    if (!vt_parse_duration(option, text, &ns, error))
        return false;
    if (!info->tsc_hz || !info->end_tsc)
        return vt_fail(error, VT_EXIT_USAGE,
                       "%s has no times, so %s cannot be used.\n"
                       "If its trace has TSC packets, import it again with --tsc-hz.",
                       capture->path, option);

    __int128 moment =
        (ns < 0 ? info->end_tsc : info->begin_tsc) + (__int128)ns * info->tsc_hz / 1000000000;

    *tsc = CLAMP(moment, 0, (__int128)UINT64_MAX);
    return true;
}

static bool choose_vcpus(struct vt_reading *reading, GError **error)
{
    const GArray *all = reading->capture->vcpus;
    GArray *chosen = reading->vcpu_list ? vt_parse_list("--vcpu", reading->vcpu_list, error)
                                        : g_array_ref(reading->capture->vcpus);

    reading->selection.vcpus = chosen;
    for (unsigned i = 0, at = 0; chosen && i < chosen->len; i++) {
        unsigned vcpu = g_array_index(chosen, unsigned, i);

        while (at < all->len && g_array_index(all, unsigned, at) != vcpu)
            at++;
        if (at == all->len)
            return vt_fail(error, VT_EXIT_USAGE,
                           "%s has no vCPU %u.\nIts report lists those that it has.",
                           reading->capture->path, vcpu);
    }
    return chosen;
}

bool vt_reading_need_flow(const struct vt_reading *reading, const char *what, GError **error)
{
    g_autofree char *why = vt_capture_why_no_flow(&reading->capture->info);

    if (!vt_reading_refuse_samples(reading, what, error))
        return false;
    return !why || vt_fail(error, VT_EXIT_FAILED,
                           "%s has no flow, which %s needs: %s\n"
                           "Record with PT while the guest runs, as with --scope all.",
                           reading->capture->path, what, why);
}

bool vt_reading_need_profile(const struct vt_reading *reading, const char *what, GError **error)
{
    return reading->capture->info.sample_hz || vt_reading_need_flow(reading, what, error);
}

bool vt_reading_refuse_samples(const struct vt_reading *reading, const char *what, GError **error)
{
    return !reading->capture->info.sample_hz ||
           vt_fail(error, VT_EXIT_FAILED,
                   "%s needs PT, which sees every call, and %s has only samples.\n"
                   "Record with --method pt, on a host that has Intel PT.",
                   what, reading->capture->path);
}

bool vt_reading_need_exits(const struct vt_reading *reading, const char *what, GError **error)
{
    return !vt_capture_skips_exits(&reading->capture->info) ||
           vt_fail(error, VT_EXIT_FAILED,
                   "%s needs the VM's exits, and %s has only samples.\n"
                   "Record them with 'virt-trace why VM' or with --scope host. Neither needs PT.",
                   what, reading->capture->path);
}

static bool check_process(const struct vt_reading *reading, GError **error)
{
    GPtrArray *spaces = reading->capture->image->spaces;
    const GArray *threads = reading->capture->threads;

    for (unsigned i = 0; i < spaces->len; i++)
        if (vt_selection_has_space(&reading->selection, spaces->pdata[i]))
            return true;
    for (unsigned i = 0; i < threads->len; i++) {
        const struct vt_guest_thread *thread = &g_array_index(threads, struct vt_guest_thread, i);

        if (vt_selection_has_process(&reading->selection, thread->pid, thread->process))
            return true;
    }
    return vt_reading_need_profile(reading, "--process", error) &&
           vt_fail(error, VT_EXIT_FAILED,
                   "no process %s ran in %s.\nIts report lists those that did.", reading->process,
                   reading->capture->path);
}

bool vt_reading_find_debug_files(struct vt_reading *reading, GError **error)
{
    for (char **folder = reading->debug_folders; folder && *folder; folder++)
        if (access(*folder, R_OK))
            return vt_decoder_fail_file(error, "read", *folder, errno);
    g_clear_pointer(&reading->debug_files, vt_debug_files_free);
    reading->debug_files = vt_debug_files_new(reading->debug_folders);
    return true;
}

static bool add_debug_names(struct vt_reading *reading, GError **error)
{
    if (!vt_reading_find_debug_files(reading, error))
        return false;
    vt_debug_files_add_names(reading->debug_files, reading->capture->image);
    if (vt_debug_files_trouble(reading->debug_files))
        vt_cli_warn(vt_debug_files_trouble(reading->debug_files));
    return true;
}

/* SQLite wants a path, and the store's are closed to the user. */
struct vt_capture *vt_reading_open_stored(const char *id, GError **error)
{
    g_autofree char *folder =
        g_build_filename(g_getenv("TMPDIR") ?: "/var/tmp", "virt-trace-XXXXXX", NULL);

    if (!g_mkdtemp(folder)) {
        vt_decoder_fail_file(error, "write", folder, errno);
        return NULL;
    }

    g_autofree char *path = g_build_filename(folder, "capture", NULL);
    struct vt_capture *capture =
        vt_client_fetch(id, path, error) ? vt_capture_open(path, error) : NULL;

    unlink(path);
    rmdir(folder);
    if (capture) {
        g_free(capture->path);
        capture->path = g_strdup(id);
    }
    return capture;
}

bool vt_reading_names_vm(const char *argument)
{
    return vt_spec_has_prefix(argument) || (*argument != '@' && !vt_cli_is_file(argument) &&
                                            !g_file_test(argument, G_FILE_TEST_EXISTS));
}

void vt_reading_warn(const struct vt_reading *reading, const char *text)
{
    if (!reading->capture || g_strcmp0(text, reading->capture->damage) != 0)
        vt_cli_warn(text);
}

/* Damage can come to light with the last row that is read, and no command may keep it quiet. */
static void close_capture(struct vt_reading *reading)
{
    if (reading->capture && reading->capture->damage) {
        g_autofree char *text =
            g_strdup_printf("%s: %s", reading->capture->path, reading->capture->damage);

        fflush(stdout);
        vt_cli_warn(text);
    }
    g_clear_pointer(&reading->selection.vcpus, g_array_unref);
    g_clear_pointer(&reading->capture, vt_capture_close);
    g_clear_pointer(&reading->debug_files, vt_debug_files_free);
}

bool vt_reading_open(struct vt_reading *reading, const struct vt_cli *cli, GError **error)
{
    return vt_reading_open_another(reading, cli, cli->arguments[0], error);
}

bool vt_reading_open_another(struct vt_reading *reading, const struct vt_cli *cli, const char *path,
                             GError **error)
{
    struct vt_selection *selection = &reading->selection;
    bool is_stored = *path == '@' && !vt_cli_is_file(path);

    if (vt_reading_names_vm(path))
        return vt_fail(error, VT_EXIT_FAILED,
                       "there is no capture %s.\n"
                       "If that is a VM, record it first: virt-trace record %s --for 500ms",
                       path, path);
    close_capture(reading);
    vt_reading_prepare_memory(reading);
    *selection = (struct vt_selection){.process = reading->process, .until_tsc = UINT64_MAX};
    reading->capture =
        is_stored ? vt_reading_open_stored(path, error) : vt_capture_open(path, error);
    if (!reading->capture || !choose_vcpus(reading, error) ||
        !choose_time(reading->capture, "--since", reading->since, &selection->since_tsc, error) ||
        !choose_time(reading->capture, "--until", reading->until, &selection->until_tsc, error))
        return false;
    if (selection->since_tsc > selection->until_tsc)
        return vt_cli_fail_usage(cli, error, "--since is later than --until");
    if (vt_progress_init(&reading->events_progress, "Reading events"))
        reading->capture->progress = (struct vt_capture_progress){
            vt_progress_show, &reading->events_progress, selection->vcpus};
    if (reading->capture->info.shared) {
        const struct vt_capture_info *info = &reading->capture->info;

        selection->since_tsc = CLAMP(selection->since_tsc, info->begin_tsc, info->end_tsc);
        selection->until_tsc = CLAMP(selection->until_tsc, info->begin_tsc, info->end_tsc);
    }
    return check_process(reading, error) && add_debug_names(reading, error);
}

void vt_json_line(json_object *item, const struct vt_line *line)
{
    vt_json_text(item, "file", line->file);
    vt_json_number_if(item, "line", line->file, line->number);
}

void vt_reading_clear(struct vt_reading *reading)
{
    vt_progress_stop_clock();
    vt_progress_clear(&reading->progress);
    vt_progress_clear(&reading->events_progress);
    close_capture(reading);
    g_strfreev(reading->debug_folders);
    g_free(reading->vcpu_list);
    g_free(reading->process);
    g_free(reading->since);
    g_free(reading->until);
    g_free(reading->engine_name);
}
