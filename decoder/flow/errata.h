#pragma once

#include "decoder/pt/params.h"

#include <intel-pt.h>

/* libipt's configuration for a stream, with its CPU's errata, and no buffer yet. */
struct pt_config vt_libipt_config(const struct vt_pt_params *params);
