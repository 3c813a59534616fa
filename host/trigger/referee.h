#pragma once

/* The referee judges a window. It is this program under another name, confined as the worker is,
 * since a capture holds a guest's code and names. It can read that one file, and answers with
 * numbers. */

#include "host/trigger/trigger.h"

#define VT_REFEREE_NAME "virt-trace-referee"

int vt_referee_main(void);

/* Has it fill in a verdict, which comes with the last one's recollection. */
bool vt_referee_ask(const char *capture_path, const struct vt_trigger *trigger,
                    struct vt_verdict *verdict, GError **error);
