#include "host/cli/fleet/fleet.h"

#include "host/cli/read/progress.h"
#include "host/fleet/client/fetch.h"

static bool is_called(const struct vt_fleet_target *target, const char *word)
{
    g_autofree char *whole = g_strconcat(target->host, "/", target->name, NULL);

    return word ? g_str_equal(word, target->name) || g_str_equal(word, target->key) ||
                      g_str_equal(word, whole)
                : target->said == VT_TARGET_DONE;
}

static const struct vt_fleet_target *find_target(const struct vt_fleet_request *request,
                                                 const char *word, GError **error)
{
    const struct vt_fleet_target *found = NULL;
    unsigned count = 0;

    for (unsigned i = 0; i < request->targets->len; i++) {
        if (is_called(request->targets->pdata[i], word)) {
            found = request->targets->pdata[i];
            count++;
        }
    }
    if (count > 1)
        vt_fail(error, VT_EXIT_USAGE,
                "that could be any of %u VMs.\nName one, by its UUID or as HOST/VM.", count);
    else if (!count)
        vt_fail(error, VT_EXIT_FAILED, "request %s has no %s.\nSee 'virt-trace fleet status %s'.",
                request->id, word ? "such VM" : "capture", request->id);
    return count == 1 ? found : NULL;
}

bool vt_fleet_get(struct vt_cli *cli, GError **error)
{
    g_autofree char *output = NULL;
    const GOptionEntry entries[] = {
        VT_OPTION("output", 'o', &output, "FILE", "Where to put it (ID-HOST-VM.vtrace)"), {0}};
    g_autoptr(vt_bus) bus =
        vt_fleet_parse(cli, entries, error) ? vt_fleet_connect(cli, error) : NULL;
    g_autoptr(vt_fleet_request) request = bus ? vt_fleet_load(cli, bus, false, error) : NULL;
    const struct vt_fleet_target *target =
        request ? find_target(request, cli->arguments[1], error) : NULL;

    if (!target)
        return false;

    g_autofree char *name =
        g_strdup_printf("%s-%s-%.80s.vtrace", request->id, target->host, target->name);
    g_autofree char *user = vt_fleet_user();
    struct vt_progress progress;
    struct vt_fetch fetch = {
        .path = output ?: g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_'),
        .user = user,
        .progress = vt_progress_init(&progress, "Fetching") ? vt_progress_show : NULL,
        .context = &progress};
    bool done = vt_fetch_capture(&fetch, request, target, error);

    vt_progress_clear(&progress);
    if (!done) {
        g_prefix_error(error, "cannot fetch it from %s: ", target->host);
        return false;
    }

    g_autoptr(json_object) result = json_object_new_object();

    vt_json_text(result, "vm", target->name);
    vt_json_text(result, "host", target->host);
    vt_json_text(result, "sha256", fetch.sha256);
    vt_json_number(result, "size_bytes", fetch.size_bytes);
    vt_json_number(result, "resumed_bytes", fetch.resumed_bytes);
    vt_cli_print_capture(cli, fetch.path, result, NULL);
    return true;
}
