#pragma once

/* The Common Trace Format 1.8. docs/timelines.md describes the events. */

#include "decoder/export/export.h"

vt_export_fn vt_export_ctf;
