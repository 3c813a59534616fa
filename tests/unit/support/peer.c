#include "tests/unit/support/peer.h"

#include <glib.h>
#include <json.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static bool say(int fd, const char *text, size_t length)
{
    return send(fd, text, length, MSG_NOSIGNAL) == (ssize_t)length;
}

void peer_serve(int fd, int other_fd, const char *greeting, const char *const *replies)
{
    if (fork()) {
        close(fd);
        return;
    }
    close(other_fd);
    if (other_fd < 0)
        fd = accept(fd, NULL, NULL);

    FILE *input = fdopen(fd, "r");
    char line[4096];

    say(fd, greeting, strlen(greeting));
    while (fgets(line, sizeof line, input)) {
        json_object *id = json_object_object_get(json_tokener_parse(line), "id");

        if (!id || !*replies)
            continue;

        GString *reply = g_string_new(*replies++);

        g_string_replace(reply, "ID", json_object_get_string(id), 0);
        if (!g_str_has_suffix(reply->str, "..."))
            say(fd, reply->str, reply->len);
        else
            while (say(fd, reply->str, reply->len - 3))
                ;
    }
    _exit(0);
}
