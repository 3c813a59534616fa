#pragma once

#include "decoder/export/export.h"

/* pprof's gzipped protocol buffer, with a sample for each stack of each thread. */
vt_export_fn vt_export_pprof;
