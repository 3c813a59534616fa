#pragma once

/* Private to why.c: turns the evidence into findings. */

#include "decoder/why/why.h"

/* Of the window: a spin is a finding only if another vCPU waited for a CPU for so much of it. */
#define VT_RULES_MIN_OVERLAP 0.05

void vt_rules_apply(struct vt_why *why);
