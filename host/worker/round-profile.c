#include "host/worker/round-profile.h"

#include "decoder/analysis/round-profile.h"
#include "decoder/profile/pack.h"

#define PATIENCE_S 120

/* The answer is the fingerprint, and then the packed profile unless that passes a limit. */
GBytes *vt_round_analyse(struct vt_capture *capture, G_GNUC_UNUSED GBytes *question, GError **error)
{
    g_autoptr(vt_round_profile) round = vt_round_profile_make(capture, error);

    if (!round)
        return NULL;

    g_autoptr(GBytes) packed = vt_round_profile_pack(round);
    GByteArray *answer = g_byte_array_new();
    struct vt_fingerprint fingerprint = {0};

    vt_fingerprint_add_profile(&fingerprint, round->profile);
    g_byte_array_append(answer, (const void *)&fingerprint, sizeof fingerprint);
    if (packed)
        g_byte_array_append(answer, g_bytes_get_data(packed, NULL), g_bytes_get_size(packed));
    return g_byte_array_free_to_bytes(answer);
}

/* The profile is only copied here, and never unpacked. */
static GBytes *ask_for_profile(void *fingerprint, int capture_fd)
{
    const size_t fingerprint_bytes = sizeof(struct vt_fingerprint);
    g_autoptr(GBytes) answer = vt_analyser_ask(
        &(struct vt_analyser_request){.analysis = VT_ANALYSIS_ROUND,
                                      .capture_fd = capture_fd,
                                      .max_answer_bytes = fingerprint_bytes + VT_PACK_MAX_BYTES,
                                      .patience_s = PATIENCE_S,
                                      .if_silent = ""},
        NULL);
    size_t size = answer ? g_bytes_get_size(answer) : 0;

    if (size < fingerprint_bytes)
        return NULL;
    memcpy(fingerprint, g_bytes_get_data(answer, NULL), fingerprint_bytes);
    return size > fingerprint_bytes
               ? g_bytes_new_from_bytes(answer, fingerprint_bytes, size - fingerprint_bytes)
               : NULL;
}

bool vt_round_commit(struct vt_writer *writer, const struct vt_capture_info *info,
                     struct vt_fingerprint *fingerprint, GError **error)
{
    /* Samples are read as quickly as their profile would be. */
    if (info->sample_hz)
        vt_writer_want_packing(writer);
    else
        vt_writer_want_profile(writer, ask_for_profile, fingerprint);
    return vt_writer_commit(writer, info, error);
}
