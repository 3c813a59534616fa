#pragma once

#include <json.h>

/* The reply to one line from the host, or NULL if the line calls for none. */
json_object *request_answer(const char *line);
