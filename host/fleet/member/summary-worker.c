#include "host/fleet/member/summary-worker.h"

#include "host/fleet/member/summary.h"

#define PATIENCE_S 600
#define NO_ANSWER                                                                       \
    "the process that decodes it on its host died or hung.\nFetch it with 'virt-trace " \
    "fleet get'."

GBytes *vt_summary_analyse(struct vt_capture *capture, G_GNUC_UNUSED GBytes *question,
                           GError **error)
{
    g_autoptr(json_object) summary = vt_summary_make(capture, error);
    const char *text = summary ? vt_json_string(summary) : NULL;

    return text ? g_bytes_new(text, strlen(text)) : NULL;
}

/* Only the summary's own keys pass, so that a guest cannot speak for another VM. */
static json_object *take(json_object *answer)
{
    static const char *const keys[] = {"scope",         "instructions", "self_ns",  "coverage",
                                       "decode_errors", "time",         "findings", "functions",
                                       "no_flow",       "samples"};
    json_object *summary = json_object_new_object();

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        vt_json_copy(summary, keys[i], answer);
    return summary;
}

json_object *vt_summary_ask(int capture_fd, GError **error)
{
    static GMutex lock;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    g_autoptr(GBytes) answer = vt_analyser_ask(
        &(struct vt_analyser_request){.analysis = VT_ANALYSIS_SUMMARY,
                                      .capture_fd = capture_fd,
                                      .max_answer_bytes = VT_FLEET_MAX_SUMMARY_BYTES,
                                      .patience_s = PATIENCE_S,
                                      .if_silent = NO_ANSWER},
        error);

    if (!answer)
        return NULL;

    g_autofree char *text = g_strndup(g_bytes_get_data(answer, NULL), g_bytes_get_size(answer));
    g_autoptr(json_object) summary = vt_json_parse(text ?: "", VT_FLEET_MAX_VALUES);

    if (!summary)
        vt_fail(error, VT_EXIT_FAILED, NO_ANSWER);
    return summary ? take(summary) : NULL;
}
