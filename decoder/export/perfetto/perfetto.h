#pragma once

/* Perfetto's trace format. docs/timelines.md describes the tracks. */

#include "decoder/export/export.h"

vt_export_fn vt_export_perfetto;
