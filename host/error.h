#pragma once

#include "hv/error.h"

/* In every error domain of ours, the code is the exit status. */
#define VT_EXIT_FAILED VT_HV_ERROR_FAILED
#define VT_EXIT_USAGE VT_HV_ERROR_USAGE
#define VT_EXIT_REFUSED VT_HV_ERROR_REFUSED
#define VT_EXIT_UNSUPPORTED VT_HV_ERROR_UNSUPPORTED

#define vt_fail vt_hv_fail
