#pragma once

/* A folder that stands in for a host's /proc and /sys. The first file makes it. */

#include <glib.h>

extern char *fixture_root;

void fixture_put(const char *name, const char *text);
void fixture_put_bytes(const char *name, const char *bytes, gssize size);
void fixture_remove(void);
