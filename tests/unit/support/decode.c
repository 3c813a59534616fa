#include "tests/unit/support/decode.h"

#include <intel-pt.h>

static struct decoded *decoded_new(void)
{
    struct decoded *flow = g_new0(struct decoded, 1);

    flow->ips = g_array_new(false, false, sizeof(uint64_t));
    flow->times = g_array_new(false, false, sizeof(uint64_t));
    return flow;
}

void decoded_free(struct decoded *flow)
{
    g_array_unref(flow->ips);
    g_array_unref(flow->times);
    g_free(flow);
}

bool same_ips(const struct decoded *a, const struct decoded *b)
{
    return a->ips->len == b->ips->len &&
           (!a->ips->len || !memcmp(a->ips->data, b->ips->data, a->ips->len * sizeof(uint64_t)));
}

static int read_code(uint8_t *buffer, size_t size, G_GNUC_UNUSED const struct pt_asid *asid,
                     uint64_t ip, void *image)
{
    size_t got = vt_image_read(image, ((struct vt_image *)image)->shared, ip, buffer, size);

    return got ? (int)got : -pte_nomap;
}

struct decoded *decode_with_stock_libipt(const uint8_t *bytes, size_t size, struct vt_image *image)
{
    struct pt_config config = {
        .size = sizeof config, .begin = (uint8_t *)bytes, .end = (uint8_t *)bytes + size};
    struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
    struct decoded *flow = decoded_new();
    struct pt_event event;

    pt_image_set_callback(pt_insn_get_image(decoder), read_code, image);
    for (int status = 0; status != -pte_eos; flow->errors += status != -pte_eos) {
        for (status = pt_insn_sync_forward(decoder); status >= 0;) {
            struct pt_insn instruction = {0};

            if (status & pts_event_pending) {
                status = pt_insn_event(decoder, &event, sizeof event);
                flow->gaps += status >= 0 && event.type == ptev_overflow;
                continue;
            }
            status = pt_insn_next(decoder, &instruction, sizeof instruction);
            if (instruction.iclass != ptic_error)
                g_array_append_val(flow->ips, instruction.ip);
        }
    }
    pt_insn_free_decoder(decoder);
    return flow;
}

static void add_stretch(void *context, const struct vt_stretch *stretch)
{
    struct decoded *flow = context;
    uint64_t done = 0;

    for (size_t i = 0; i < stretch->n_steps; i++) {
        const struct vt_block *step = stretch->steps[i];
        uint64_t ip = step->ip;

        flow->gaps += step->kind == VT_STEP_GAP;
        flow->errors += step->kind > VT_STEP_GAP;
        for (unsigned j = 0; j < step->n_instructions; ip += step->lengths[j++]) {
            uint64_t tsc = vt_stretch_tsc(stretch, done++);

            g_array_append_val(flow->ips, ip);
            g_array_append_val(flow->times, tsc);
        }
    }
}

struct decoded *decode_with_engine(enum vt_engine engine, const struct vt_pt_params *params,
                                   const GByteArray *stream, struct vt_image *image)
{
    g_autoptr(vt_blocks) blocks = vt_blocks_new(image);
    struct decoded *result = decoded_new();
    struct vt_flow *flow = vt_flow_new(&(struct vt_flow_options){.engine = engine,
                                                                 .params = *params,
                                                                 .image = image,
                                                                 .blocks = blocks,
                                                                 .fn = add_stretch,
                                                                 .context = result});

    vt_flow_feed(flow, &(struct vt_chunk){.bytes = stream->data, .size_bytes = stream->len});
    vt_flow_finish(flow);
    return result;
}
