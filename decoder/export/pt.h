#pragma once

#include "decoder/export/export.h"

/* A folder with each selected vCPU's stream, the code, and a manifest. A stream is cut only at
 * chunks, and never by process. */
vt_export_fn vt_export_pt;
