#include "host/trigger/evaluator.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define PATIENCE_S 300
#define MAX_VALUE 1e18
#define NO_ANSWER                                                                            \
    "the process that decodes its windows died or hung.\nGive the watch a shorter --window " \
    "or a smaller --buffer."

struct trigger_question {
    char when[VT_TRIGGER_MAX_BYTES + 1];
    struct vt_trigger_state state;
};

G_STATIC_ASSERT(sizeof(struct trigger_question) <= VT_ANALYSER_MAX_QUESTION_BYTES);

GBytes *vt_trigger_analyse(struct vt_capture *capture, GBytes *question, GError **error)
{
    const struct trigger_question *asked = g_bytes_get_data(question, NULL);
    g_autoptr(vt_trigger) trigger = vt_trigger_parse(asked->when, error);
    struct vt_trigger_result verdict = {.state = asked->state};

    return trigger && trigger->kind->evaluate_window(trigger, capture, &verdict, error)
               ? g_bytes_new(&verdict, sizeof verdict)
               : NULL;
}

/* A NaN fails each comparison. */
static bool is_sane(const struct vt_trigger_result *verdict)
{
    return verdict->value >= -1 && verdict->value <= MAX_VALUE && verdict->error >= 0 &&
           verdict->error <= MAX_VALUE && verdict->coverage >= 0 && verdict->coverage <= 1 &&
           verdict->n_seen <= UINT32_MAX && (!verdict->has_fired || verdict->value >= 0);
}

bool vt_trigger_evaluate(const char *capture_path, const struct vt_trigger *trigger,
                         struct vt_trigger_result *verdict, GError **error)
{
    struct trigger_question question = {.state = verdict->state};
    int fd = open(capture_path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return vt_decoder_fail_file(error, "read", capture_path, errno);
    g_strlcpy(question.when, trigger->text, sizeof question.when);

    g_autoptr(GBytes) answer =
        vt_analyser_ask(&(struct vt_analyser_request){.analysis = VT_ANALYSIS_TRIGGER,
                                                      .capture_fd = fd,
                                                      .question = &question,
                                                      .question_bytes = sizeof question,
                                                      .max_answer_bytes = sizeof *verdict,
                                                      .patience_s = PATIENCE_S,
                                                      .if_silent = NO_ANSWER},
                        error);

    close(fd);
    if (!answer)
        return false;
    if (g_bytes_get_size(answer) != sizeof *verdict || !is_sane(g_bytes_get_data(answer, NULL)))
        return vt_fail(error, VT_EXIT_FAILED, NO_ANSWER);
    memcpy(verdict, g_bytes_get_data(answer, NULL), sizeof *verdict);
    return true;
}
