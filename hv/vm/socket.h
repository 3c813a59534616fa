#pragma once

#include "hv/error.h"

/* A close-on-exec connection to a Unix socket, or -1. The time-out holds for sending too. */
int vt_socket_connect(const char *path, int timeout_ms, GError **error);
