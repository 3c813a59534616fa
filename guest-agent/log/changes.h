#pragma once

/* The part of the log that tells how code changed: new mappings, and the kernel's patches. */

#include "guest-agent/log/rings.h"

#include <json.h>

/* The kernel has no record for a module that is unloaded, so its list is compared at both ends. */
void changes_begin(void);
void changes_end(void);

/* Keeps the record if it is such a change. Returns false if there is no room for it. */
bool changes_take(const struct perf_event_header *record);

/* The changes from `*cursor` on, as many as fit a reply. Sets the cursor to 0 after the last. */
json_object *changes_page(size_t *cursor);

void changes_forget(void);
