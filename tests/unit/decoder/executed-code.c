/* What a pool's jobs find by passing over what they have seen, against what the random machine ran
 * and what decoding every packet finds. */

#include "decoder/capture/executed-code.h"
#include "decoder/capture/chunk-packer.h"
#include "tests/unit/support/encoder.h"
#include "tests/unit/support/machine.h"
#include "tests/unit/unit.h"

#define N_SEEDS 96
#define CHUNK_BYTES 3000
#define HOLE_BYTES 32

struct found {
    GHashTable *ips;
    GString *marks;
};

static struct machine *run_of(uint32_t seed)
{
    return machine_run(&(struct machine_options){.seed = seed,
                                                 .n_instructions = 60000,
                                                 .mtc_period = 3,
                                                 .pad = seed & 1,
                                                 .bound_fups = seed & 2,
                                                 .overflow = seed % 3 == 2,
                                                 .long_tnt = seed % 16 == 4,
                                                 .deferred_tip = seed % 16 == 6,
                                                 .compress_returns = seed % 16 == 9,
                                                 .cyc = seed % 16 == 13});
}

struct source {
    const struct machine *run;
    uint64_t hole_gva;
};

static void load_page(void *context, struct vt_space *space, uint64_t gva)
{
    const struct source *source = context;
    const struct vt_page *page = vt_space_page(source->run->image->shared, gva);

    for (size_t at = 0; page && at < VT_PAGE_BYTES; at += HOLE_BYTES)
        if (gva + at != source->hole_gva && vt_page_known_bytes(page, at) >= HOLE_BYTES)
            vt_space_add_code(space, gva + at, page->bytes + at, HOLE_BYTES);
}

static uint64_t ip_at(const struct machine *run, unsigned index)
{
    return g_array_index(run->executed, struct executed, index).ip;
}

/* It loads its pages late, and has a landmark. With a hole, the kernel's code changes too. */
static struct vt_image *image_of(struct source *source)
{
    struct vt_image *image = vt_image_new();
    const struct machine *run = source->run;

    image->loader = (struct vt_image_loader){load_page, NULL, source};
    vt_module_add_symbol(vt_image_add_kernel(image), ip_at(run, run->executed->len / 2), 1,
                         "__switch_to");
    for (unsigned i = 1; source->hole_gva && i < 3; i++)
        vt_image_add_space(image, VT_PATCHES_ROOT,
                           run->begin_tsc + (run->end_tsc - run->begin_tsc) / 4 * i)
            ->source = i == 2 ? source : NULL;
    return image;
}

static GArray *cut(const GByteArray *stream)
{
    GArray *chunks = g_array_new(false, false, sizeof(struct vt_chunk));
    const uint8_t *end = stream->data + stream->len;

    for (const uint8_t *at = stream->data, *next; at; at = next) {
        next = end - at > CHUNK_BYTES ? vt_packet_find_psb(at + CHUNK_BYTES, end) : NULL;
        g_array_append_vals(
            chunks,
            &(struct vt_chunk){.joint = chunks->len ? VT_CHUNK_CONTINUES : VT_CHUNK_FRESH,
                               .bytes = at,
                               .size_bytes = (next ?: end) - at},
            1);
    }
    return chunks;
}

static struct vt_packed_chunk pack(const struct vt_chunk *chunk)
{
    g_autoptr(vt_chunk_packer) packer = vt_chunk_packer_new(false);
    g_autoptr(GVariant) row = g_variant_ref_sink(vt_chunk_packer_pack(packer, chunk));
    g_autoptr(GVariant) data = g_variant_get_child_value(row, g_variant_n_children(row) - 1);

    return (struct vt_packed_chunk){{.joint = chunk->joint}, g_variant_get_data_as_bytes(data)};
}

static void decode_on_jobs(struct vt_executed_code *executed, const GArray *chunks, unsigned n_jobs,
                           struct vt_marks *marks)
{
    g_autoptr(vt_chunk_pool) pool = vt_chunk_pool_new(n_jobs);
    const struct vt_chunk *all = (const void *)chunks->data;

    for (unsigned i = 0; i < chunks->len; i++) {
        bool is_last = i + 1 == chunks->len;
        struct vt_packed_chunk chunk = pack(&all[i]), next = pack(&all[i + !is_last]);

        vt_executed_code_add(executed, pool, &chunk, is_last ? NULL : &next, marks);
        g_bytes_unref(chunk.frame);
        g_bytes_unref(next.frame);
    }
}

static void decode_all(struct vt_executed_code *executed, const GArray *chunks,
                       struct vt_marks *marks)
{
    struct vt_feeder *feeder = vt_executed_code_feeder(executed, NULL, 0, marks);

    for (unsigned i = 0; i < chunks->len; i++)
        vt_feeder_add(feeder, &g_array_index(chunks, struct vt_chunk, i));
    vt_feeder_finish(feeder);
}

/* With no jobs, it decodes every packet. */
static struct found find(struct source source, unsigned n_jobs)
{
    g_autoptr(vt_image) image = image_of(&source);
    g_autoptr(vt_executed_code) executed = vt_executed_code_new(image, &source.run->params);
    g_autoptr(GArray) chunks = cut(source.run->stream);
    struct found found = {g_hash_table_new(NULL, NULL), g_string_new(NULL)};
    const GPtrArray *blocks = vt_executed_code_blocks(executed);
    struct vt_marks *marks = vt_marks_new(0);

    if (n_jobs)
        decode_on_jobs(executed, chunks, n_jobs, marks);
    else
        decode_all(executed, chunks, marks);
    for (unsigned i = 0; i < blocks->len; i++) {
        const struct vt_block *block = blocks->pdata[i];
        uint64_t ip = block->ip + ((uint64_t)(block->space->source != NULL) << 48);

        for (unsigned j = 0; j < block->n_instructions; ip += block->lengths[j++])
            g_hash_table_add(found.ips, (void *)ip);
    }
    for (unsigned i = 0; i < marks->all->len; i++) {
        const struct vt_mark *it = &g_array_index(marks->all, struct vt_mark, i);

        g_string_append_printf(found.marks, "%d %zu %zu %zu\n", it->kind, (size_t)it->earliest_tsc,
                               (size_t)it->latest_tsc, (size_t)it->lasted_tsc);
    }
    vt_marks_free(marks);
    return found;
}

static bool same_sets(GHashTable *a, GHashTable *b)
{
    g_autoptr(GList) keys = g_hash_table_get_keys(a);
    bool same = g_hash_table_size(a) == g_hash_table_size(b);

    for (GList *it = keys; it; it = it->next)
        same &= g_hash_table_contains(b, it->data);
    return same;
}

static void found_finish(struct found *found)
{
    g_hash_table_unref(found->ips);
    g_string_free(found->marks, true);
}

START_TEST(the_instructions_are_those_that_the_machine_ran)
{
    /* An overflow loses some. */
    for (uint32_t seed = 0; seed < N_SEEDS; seed += 3) {
        g_autoptr(machine) run = run_of(seed);
        g_autoptr(GHashTable) truth = g_hash_table_new(NULL, NULL);
        struct found found = find((struct source){run, 0}, 1 + seed % 4);

        for (unsigned i = 0; i < run->executed->len; i++)
            g_hash_table_add(truth, (void *)ip_at(run, i));
        ck_assert_msg(same_sets(found.ips, truth), "seed %u: %u for %u", seed,
                      g_hash_table_size(found.ips), g_hash_table_size(truth));
        found_finish(&found);
    }
}
END_TEST

START_TEST(gaps_and_changes_of_code_give_the_same_blocks_and_marks)
{
    for (uint32_t seed = 0; seed < N_SEEDS; seed++) {
        g_autoptr(machine) run = run_of(seed);
        struct source source = {run, seed % 5 ? ip_at(run, 1000) & -(uint64_t)HOLE_BYTES : 0};
        struct found all = find(source, 0), found = find(source, 1 + seed / 16 % 3);

        ck_assert_msg(same_sets(found.ips, all.ips), "seed %u", seed);
        ck_assert_msg(g_string_equal(found.marks, all.marks), "seed %u", seed);
        ck_assert_uint_gt(all.marks->len, 0);
        found_finish(&all);
        found_finish(&found);
    }
}
END_TEST

/* 0: jz 4;  2: call rax;  4: jz 8;  6: call rax;  8: jz 0;  10: nop;  11: jmp 0 */
START_TEST(calls_to_untraced_code_are_told_apart)
{
    static const uint8_t code[] = {0x74, 2,    0xff, 0xd0, 0x74, 2,   0xff,
                                   0xd0, 0x74, 0xf6, 0x90, 0xeb, 0xf3};
    g_autoptr(GByteArray) stream = g_byte_array_new();
    g_autoptr(vt_image) image = vt_image_new();
    g_autoptr(vt_executed_code) executed = vt_executed_code_new(image, &(struct vt_pt_params){0});
    unsigned n_instructions = 0;

    vt_space_add_code(image->shared, 0x1000, code, sizeof code);
    encode(stream, PACKET(psb));
    encode(stream, PACKET_MODE(1));
    encode(stream, PACKET(psbend));
    encode(stream, PACKET_IP(tip_pge, 0x1004));
    /* Only one round takes the NOP, and only one the call at 6. */
    for (unsigned round = 0; round < 100; round++) {
        encode(stream, round == 70 ? PACKET_TNT(1, 0) : PACKET_TNT(3, round == 50 ? 4 : 6));
        for (unsigned i = 0; i < round % 12; i++)
            encode(stream, PACKET(pad));
        encode(stream, PACKET_WITH(tip_pgd, ip, pt_ipc_sext_48, 0x9000));
        encode(stream, PACKET(pad));
        encode(stream, PACKET_WITH(tip_pge, ip, pt_ipc_update_16, 0x1004));
    }

    g_autoptr(GArray) chunks = cut(stream);

    decode_on_jobs(executed, chunks, 1, NULL);
    for (unsigned i = 0; i < vt_executed_code_blocks(executed)->len; i++)
        n_instructions +=
            ((struct vt_block *)vt_executed_code_blocks(executed)->pdata[i])->n_instructions;
    ck_assert_uint_eq(n_instructions, 7);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("executed-code", the_instructions_are_those_that_the_machine_ran,
                    gaps_and_changes_of_code_give_the_same_blocks_and_marks,
                    calls_to_untraced_code_are_told_apart);
}
