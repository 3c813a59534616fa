#include "tests/unit/support/decode.h"

#include <intel-pt.h>

static struct decoded *decoded_new(void)
{
    struct decoded *flow = g_new0(struct decoded, 1);

    flow->ips = g_array_new(false, false, sizeof(uint64_t));
    flow->times = g_array_new(false, false, sizeof(uint64_t));
    flow->breaks = g_array_new(false, false, sizeof(unsigned));
    return flow;
}

void decoded_free(struct decoded *flow)
{
    g_array_unref(flow->ips);
    g_array_unref(flow->times);
    g_array_unref(flow->breaks);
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

static void add_step(struct decoded *flow, const struct vt_stretch *stretch,
                     const struct vt_block *step, uint64_t *done)
{
    uint64_t ip = step->ip;

    flow->gaps += step->kind == VT_STEP_GAP;
    flow->errors += step->kind > VT_STEP_GAP;
    if (step->kind > VT_STEP_GAP)
        g_array_append_val(flow->breaks, flow->ips->len);
    flow->resumes += step->kind == VT_STEP_RESUME;
    for (unsigned i = 0; i < step->n_instructions; ip += step->lengths[i++]) {
        uint64_t tsc = vt_stretch_tsc(stretch, (*done)++);

        g_array_append_val(flow->ips, ip);
        g_array_append_val(flow->times, tsc);
    }
}

static void add_stretch(void *context, const struct vt_stretch *stretch)
{
    struct decoded *flow = context;
    uint64_t done = 0;

    flow->runs += stretch->n_runs;
    for (size_t i = 0; i < stretch->n_runs; i++)
        for (unsigned j = 0; j < stretch->runs[i]->n_steps; j++)
            add_step(flow, stretch, stretch->runs[i]->steps[j], &done);
}

struct decoded *decode_in_chunks(enum vt_engine engine, struct vt_codebook *book,
                                 const GByteArray *stream, size_t chunk_bytes)
{
    struct decoded *result = decoded_new();
    struct vt_feeder *feeder = vt_feeder_new(
        &(struct vt_flow_options){.engine = engine, .book = book, .batch_runs = chunk_bytes / 100},
        add_stretch, result);
    const uint8_t *end = stream->data + stream->len;

    for (const uint8_t *at = stream->data, *next; at; at = next) {
        next = (size_t)(end - at) > chunk_bytes ? vt_packet_find_psb(at + chunk_bytes, end) : NULL;
        vt_feeder_add(feeder, &(struct vt_chunk){.joint = at == stream->data ? VT_CHUNK_FRESH
                                                                             : VT_CHUNK_CONTINUES,
                                                 .bytes = at,
                                                 .size_bytes = (next ?: end) - at});
    }
    vt_feeder_finish(feeder);
    return result;
}

/* The caller frees their bytes. The last chunk is followed by one that has none. */
static unsigned cut_for_together(const GByteArray *stream, struct vt_chunk *chunks)
{
    const uint8_t *end = stream->data + stream->len;
    size_t chunk_bytes = stream->len / VT_FLOW_MAX_TOGETHER + 1;
    unsigned count = 0;

    for (const uint8_t *at = stream->data, *next; at; at = next, count++) {
        next = (size_t)(end - at) > chunk_bytes ? vt_packet_find_psb(at + chunk_bytes, end) : NULL;
        chunks[count] = (struct vt_chunk){.joint = count ? VT_CHUNK_CONTINUES : VT_CHUNK_FRESH,
                                          .size_bytes = (next ?: end) - at};
        chunks[count].bytes = memcpy(g_malloc(chunks[count].size_bytes + VT_SEAM_MAX_BYTES), at,
                                     chunks[count].size_bytes);
    }
    chunks[count] = (struct vt_chunk){0};
    return count;
}

struct decoded *decode_together(struct vt_codebook *book, const GByteArray *stream)
{
    g_autofree struct vt_chunk *chunks = g_new(struct vt_chunk, VT_FLOW_MAX_TOGETHER + 1);
    struct vt_flow *flows[VT_FLOW_MAX_TOGETHER];
    struct vt_batch *batches[VT_FLOW_MAX_TOGETHER];
    bool more[VT_FLOW_MAX_TOGETHER];
    unsigned count = cut_for_together(stream, chunks);
    struct decoded *result = decoded_new();

    for (unsigned i = 0; i < count; i++) {
        flows[i] = vt_flow_new(&(struct vt_flow_options){.book = book}, &chunks[i],
                               (uint8_t *)chunks[i].bytes + chunks[i].size_bytes,
                               chunks[i + 1].bytes ? &chunks[i + 1] : NULL);
        batches[i] = g_new0(struct vt_batch, 1);
    }
    vt_flow_read_together(flows, batches, more, count);
    for (unsigned i = 0; i < count; i++) {
        g_assert(!more[i]);
        for (size_t j = 0; j < batches[i]->n_stretches; j++)
            add_stretch(result, &batches[i]->stretches[j]);
        vt_batch_finish(batches[i]);
        g_free(batches[i]);
        vt_flow_free(flows[i]);
        g_free((void *)chunks[i].bytes);
    }
    return result;
}

struct decoded *decode_with_engine(enum vt_engine engine, const struct vt_pt_params *params,
                                   const GByteArray *stream, struct vt_image *image)
{
    g_autoptr(vt_codebook) book = vt_codebook_new(image, params);

    return decode_in_chunks(engine, book, stream, SIZE_MAX);
}
