#include "host/trigger/referee.h"

#include "host/spawn.h"
#include "host/worker/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define PATIENCE_S 300
#define MAX_VALUE 1e18

struct brief {
    char when[VT_TRIGGER_MAX_BYTES + 1];
    struct vt_recollection recollection;
};

int vt_referee_main(void)
{
    g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(VT_READER_CAPTURE_FD, false, NULL);
    struct brief brief;

    prctl(PR_SET_NAME, "vt-referee");
    if (!file || !vt_confine() || recv(VT_READER_LINK_FD, &brief, sizeof brief, 0) != sizeof brief)
        return 1;

    g_autoptr(vt_trigger) trigger = vt_trigger_parse(brief.when, NULL);
    g_autoptr(vt_capture) capture = vt_capture_open_bytes(g_mapped_file_get_contents(file),
                                                          g_mapped_file_get_length(file), NULL);
    struct vt_verdict verdict = {.recollection = brief.recollection};

    if (trigger && capture && trigger->kind->judge_window(trigger, capture, &verdict, NULL))
        send(VT_READER_LINK_FD, &verdict, sizeof verdict, MSG_NOSIGNAL);
    return 0;
}

/* A NaN fails each comparison. */
static bool is_sane(const struct vt_verdict *verdict)
{
    return verdict->value >= -1 && verdict->value <= MAX_VALUE && verdict->coverage >= 0 &&
           verdict->coverage <= 1 && verdict->n_seen <= UINT32_MAX &&
           (!verdict->has_fired || verdict->value >= 0);
}

static bool converse(int link, const struct vt_trigger *trigger, struct vt_verdict *verdict)
{
    struct brief brief = {.recollection = verdict->recollection};
    struct vt_verdict answer;

    g_strlcpy(brief.when, trigger->text, sizeof brief.when);
    setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_S, 0},
               sizeof(struct timeval));
    if (send(link, &brief, sizeof brief, MSG_NOSIGNAL) != sizeof brief ||
        TEMP_FAILURE_RETRY(recv(link, &answer, sizeof answer, 0)) != sizeof answer ||
        !is_sane(&answer))
        return false;
    *verdict = answer;
    return true;
}

bool vt_referee_ask(const char *capture_path, const struct vt_trigger *trigger,
                    struct vt_verdict *verdict, GError **error)
{
    int capture = open(capture_path, O_RDONLY | O_CLOEXEC);
    GPid pid;

    if (capture < 0)
        return vt_decoder_fail_file(error, "read", capture_path, errno);

    int link = vt_spawn_reader(VT_REFEREE_NAME, SOCK_SEQPACKET, capture, &pid, error);

    close(capture);
    if (link < 0)
        return false;

    bool answered = converse(link, trigger, verdict);

    close(link);
    vt_child_kill(pid);
    return answered || vt_fail(error, VT_EXIT_FAILED,
                               "the process that decodes its windows died or hung.\nGive the watch "
                               "a shorter --window or a smaller --buffer.");
}
