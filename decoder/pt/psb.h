#pragma once

/* For the sieve: reads a PSB+ as a whole, since its packets come in no fixed order and the
 * meaning of its TSC and TMA depends on its PIP. */

#include "decoder/pt/packet.h"

/* With runs of PAD inside. */
#define VT_PSB_PLUS_MAX_BYTES 2048

struct vt_psb_plus {
    size_t size_bytes;
    /* Each has the type SHORT if there was none. */
    struct vt_packet tsc, tma, cbr, mtc, pip, vmcs, mode, fup;
    bool needed_junk_byte;
};

enum vt_psb_result {
    VT_PSB_WHOLE,
    VT_PSB_SHORT,
    VT_PSB_UNUSABLE, /* damaged, ended by an OVF, or without a PIP */
};

/* `psb` points at a PSB. */
enum vt_psb_result vt_psb_plus_read(struct vt_psb_plus *plus, const uint8_t *psb,
                                    const uint8_t *end);
