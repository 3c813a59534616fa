#pragma once

/* A scripted peer on a socket, in a child process. */

#include <sys/types.h>

/* Sends `greeting`, then answers each request line with the next of `replies`, in which "ID" stands
 * for the request's id. After the last it stays silent; but one that ends in "..." is sent again
 * and again. It ends when the other side closes. Closes `fd` in the caller. `other_fd` is the
 * caller's end of a pair, or -1 if `fd` listens. */
void peer_serve(int fd, int other_fd, const char *greeting, const char *const *replies);
