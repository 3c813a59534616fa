#include "decoder/export/html/strip.h"

#include "decoder/export/html/numbers.h"

/* A pool is searched for its states, so it is ended early if there are more. */
#define MAX_POOL_STATES 64

void vt_html_strip_init(struct vt_html_strip *strip, uint64_t begin_ns, uint64_t grain_ns)
{
    *strip = (struct vt_html_strip){.stays = g_array_new(false, false, sizeof(struct vt_html_stay)),
                                    .grain_ns = grain_ns,
                                    .end_ns = begin_ns};
}

void vt_html_strip_finish(struct vt_html_strip *strip)
{
    g_array_unref(strip->stays);
}

static struct vt_html_stay *stay_at(const struct vt_html_strip *strip, unsigned index)
{
    return &g_array_index(strip->stays, struct vt_html_stay, index);
}

void vt_html_strip_extend(struct vt_html_strip *strip, uint32_t state, uint64_t end_ns)
{
    if (end_ns <= strip->end_ns)
        return;

    struct vt_html_stay stay = {state, end_ns - strip->end_ns};
    unsigned count = strip->stays->len;

    if (stay.ns >= strip->grain_ns || strip->pool_ns >= strip->grain_ns ||
        count - strip->pool >= MAX_POOL_STATES) {
        /* A stay that goes on is the first of the new pool. */
        strip->pool = count - (count && stay_at(strip, count - 1)->state == state);
        strip->pool_ns = 0;
    }
    strip->end_ns = end_ns;
    strip->pool_ns += stay.ns;
    for (unsigned i = strip->pool; i < count; i++) {
        if (stay_at(strip, i)->state == state) {
            stay_at(strip, i)->ns += stay.ns;
            return;
        }
    }
    g_array_append_val(strip->stays, stay);
}

json_object *vt_html_strip_pack(const struct vt_html_strip *strip, uint64_t grain_ns)
{
    __attribute__((cleanup(vt_html_strip_finish))) struct vt_html_strip coarse;
    GByteArray *numbers = g_byte_array_new();

    vt_html_strip_init(&coarse, 0, grain_ns > strip->grain_ns ? grain_ns : 0);
    for (unsigned i = 0; i < strip->stays->len; i++)
        vt_html_strip_extend(&coarse, stay_at(strip, i)->state,
                             coarse.end_ns + stay_at(strip, i)->ns);
    for (unsigned i = 0; i < coarse.stays->len; i++)
        vt_html_put(numbers, stay_at(&coarse, i)->state);
    for (unsigned i = 0; i < coarse.stays->len; i++)
        vt_html_put(numbers, stay_at(&coarse, i)->ns);
    return vt_html_pack(numbers);
}
