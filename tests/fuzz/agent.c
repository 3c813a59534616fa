/* An input is one reply of an agent, without its start: {"id":N, */

#include "host/worker/agent.h"
#include "decoder/image/paging.h"
#include "host/objects.h"
#include "tests/fuzz/target.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_REPLIES 12

struct script {
    int fd;
    const uint8_t *data;
    size_t size;
};

/* It is the reply to each request but the first. */
static void *play(void *pointer)
{
    const struct script *script = pointer;
    FILE *input = fdopen(script->fd, "r");
    char line[4096];

    for (int count = 0; count < MAX_REPLIES && fgets(line, sizeof line, input);) {
        g_autoptr(json_object) request = vt_json_parse(line, 0);
        g_autoptr(GString) reply = g_string_new(NULL);

        if (!request)
            continue;
        g_string_printf(reply, "{\"id\":%s,",
                        json_object_get_string(json_object_object_get(request, "id")));
        if (count++)
            g_string_append_len(reply, (const char *)script->data, script->size);
        else
            g_string_append(reply, "\"major\":1,\"minor\":0,\"anchors\":true}");
        g_string_append_printf(reply, "\n{\"id\":%s}\n",
                               json_object_get_string(json_object_object_get(request, "id")));
        send(script->fd, reply->str, reply->len, MSG_NOSIGNAL);
    }
    fclose(input);
    return NULL;
}

static void ask_everything(struct vt_agent *agent)
{
    g_autoptr(GString) table = g_string_new(NULL);
    g_autoptr(GArray) changes = g_array_new(false, false, sizeof(struct vt_agent_change));
    struct vt_module *module = vt_module_new(0, "input", NULL);
    struct vt_schedule *schedule = vt_schedule_new();
    struct vt_clock_reading reading;
    uint8_t page[VT_PAGE_BYTES];

    g_array_set_clear_func(changes, vt_agent_change_clear);
    g_ptr_array_unref(vt_agent_processes(agent, NULL, NULL));
    g_array_unref(vt_agent_frames(agent, 1));
    vt_agent_symbols(agent, "key", table);
    vt_agent_parse_symbols(table->str, module);
    vt_agent_code(agent, "key", 0, page);
    vt_agent_watch(agent, true, &reading);
    vt_agent_read_log(agent, true, schedule);
    vt_agent_read_changes(agent, changes);
    vt_schedule_free(schedule);
    vt_module_free(module);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int pair[2];

    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair);

    struct script script = {pair[1], data, size};
    GThread *player = g_thread_new("agent", play, &script);
    g_autoptr(vt_agent) agent = vt_agent_new(pair[0], &(struct vt_agent_limits){5000, 5000, 5000});

    ask_everything(agent);
    close(pair[0]);
    g_thread_join(player);
    return 0;
}
