#pragma once

/* JSON objects, one on each line of a Unix stream socket, and a descriptor beside them. */

#include "host/error.h"
#include "host/objects.h"

struct vt_line_socket {
    int fd;
    size_t max_bytes;  /* of a line */
    size_t max_values; /* in a line, as for vt_json_parse() */
    GString *input, *output;
    size_t scanned;           /* of the input, which has no newline there */
    int sent_fd, received_fd; /* -1 if none. The second is the caller's to take */
    bool refuses_fds;         /* one that comes is left unread, and counts as the end */
    bool is_closed;
    bool is_past_limit; /* and closed for that */
};

/* Takes over `fd`. */
void vt_line_init(struct vt_line_socket *socket, int fd, size_t max_bytes);
void vt_line_finish(struct vt_line_socket *socket);

/* Takes over the message, and `fd` unless that is -1. What does not fit at once waits in `output`.
 */
void vt_line_send(struct vt_line_socket *socket, json_object *message, int fd);

/* Returns whether more is waiting. */
bool vt_line_flush(struct vt_line_socket *socket);

/* Never blocks. NULL if no whole line has come; after nonsense or the end, `is_closed` is set too.
 */
json_object *vt_line_receive(struct vt_line_socket *socket);

/* Flushes and waits for a message, or for `other_fd` to be readable. Either may be -1. */
json_object *vt_line_await(struct vt_line_socket *socket, int other_fd, int timeout_ms);

/* {key: value} */
json_object *vt_message_new(const char *key, const char *value);

/* As the member "error". Reading returns false if there is one. */
void vt_message_set_error(json_object *message, const GError *error);
bool vt_message_check(json_object *message, GError **error);
