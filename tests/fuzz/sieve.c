/* An input is a byte of settings, and a raw stream. The owners of spans take turns. */

#include "decoder/pt/sieve.h"
#include "tests/fuzz/target.h"

static struct vt_owner take_turns(void *context, const struct vt_span *span)
{
    unsigned *count = context;

    return (struct vt_owner){(span->vmcs >> 12) % 4, ++*count % 2, *count};
}

static void check_chunk(G_GNUC_UNUSED void *context, const struct vt_chunk *chunk)
{
    g_assert(!chunk->size_bytes || !memcmp(chunk->bytes, "\x02\x82\x02\x82", 4));
}

static void take_gap(G_GNUC_UNUSED void *context, const char *cause,
                     G_GNUC_UNUSED uint64_t begin_tsc, G_GNUC_UNUSED uint64_t end_tsc)
{
    g_assert(cause);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;

    unsigned count = 0;
    struct vt_pt_params params = {6, 85, 3, data[0] & 4 ? 2 : 0, 200, data[0] >> 4, 30, {{0}}};
    struct vt_sieve_hooks hooks = {take_turns, check_chunk, take_gap, NULL, &count};
    g_autoptr(vt_sieve) sieve = vt_sieve_new(&params, (data[0] & 3) % VT_SCOPE_HOST, 1, &hooks);

    if (data[0] & 8)
        vt_sieve_follow_thread(sieve);
    vt_sieve_feed(sieve, data + 1, size / 2);
    vt_sieve_feed(sieve, data + 1 + size / 2, size - 1 - size / 2);
    vt_sieve_finish(sieve, UINT32_MAX);
    return 0;
}
