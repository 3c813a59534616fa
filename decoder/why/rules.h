#pragma once

/* Private to why.c: turns the evidence into findings. */

#include "decoder/why/why.h"

/* Returns how many spins were not compared with the waits of every vCPU. */
unsigned vt_rules_apply(struct vt_why *why);
