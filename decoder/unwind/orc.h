#pragma once

/* The rules in one of Linux's ORC tables (arch/x86/include/asm/orc_types.h): a sorted array of
 * addresses, each relative to itself, and an array with an entry for each of them. */

#include "decoder/unwind/rule.h"

#define VT_ORC_ENTRY_BYTES 6

/* Linux has changed the meaning of an entry's bits twice. */
enum vt_orc_layout {
    VT_ORC_UNKNOWN_LAYOUT,
    VT_ORC_WITH_END_BIT,   /* 4.14 to 6.3 */
    VT_ORC_WITH_END_TYPE,  /* from 6.4 */
    VT_ORC_WITH_NEW_BASES, /* in 7.3, the registers have other numbers */
};

/* Tells it from the entries of plain functions, which are most. */
enum vt_orc_layout vt_orc_guess_layout(const uint8_t *entries, size_t count);

/* For one entry. NULL if it says nothing, or makes no sense. */
struct vt_frame_rule *vt_orc_rule(enum vt_orc_layout layout, const uint8_t *bytes);
