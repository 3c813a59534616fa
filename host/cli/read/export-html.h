#pragma once

#include "decoder/export/export.h"

/* One page, which opens on what `why` and `report` would say. */
vt_export_fn vt_export_html;
