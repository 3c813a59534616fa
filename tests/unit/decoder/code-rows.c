/* Of pages that may hold data, a capture has just the bytes that ran, and decodes as the whole. */

#include "decoder/capture/capture.h"
#include "decoder/capture/executed-code.h"
#include "decoder/capture/writer.h"
#include "decoder/image/kernel-layout.h"
#include "decoder/stack/shape.h"
#include "tests/unit/support/decode.h"
#include "tests/unit/support/encoder.h"
#include "tests/unit/support/machine.h"
#include "tests/unit/unit.h"

#include <Zydis/Zydis.h>
#include <unistd.h>

#define N_SEEDS 128
#define SECRET "hunter2"
#define KERNEL UINT64_C(0xffffffff81000000)
#define BPF UINT64_C(0xffffffffc0001000)

/* Sets `*file` to all bytes of the capture, unless it is NULL. */
static struct vt_capture *store(struct vt_image *image, const struct vt_pt_params *params,
                                const GByteArray *stream, GBytes **file)
{
    g_autofree char *path = g_strdup_printf("%s/code-%d.vtrace", g_get_tmp_dir(), getpid());
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    g_autoptr(vt_executed_code) executed = vt_executed_code_new(image, params);
    struct vt_feeder *feeder = vt_executed_code_feeder(executed, NULL, 0, NULL);
    char *bytes;
    size_t size;

    vt_feeder_add(feeder, &(struct vt_chunk){.bytes = stream->data, .size_bytes = stream->len});
    vt_feeder_finish(feeder);
    vt_executed_code_store(executed, vt_writer_add_row, writer);
    ck_assert(vt_writer_commit(writer, &(struct vt_capture_info){.params = *params}, NULL));
    if (file && g_file_get_contents(path, &bytes, &size, NULL))
        *file = g_bytes_new_take(bytes, size);

    struct vt_capture *capture = vt_capture_open(path, NULL);

    unlink(path);
    return capture;
}

/* Too short to reach most of its code. */
static struct machine *short_run(uint32_t seed)
{
    return machine_run(&(struct machine_options){.seed = seed,
                                                 .n_instructions = 200 + 7 * seed,
                                                 .mtc_period = 3,
                                                 .compress_returns = seed & 1,
                                                 .long_tnt = seed & 2,
                                                 .bound_fups = seed & 4,
                                                 .deferred_tip = seed & 8});
}

static size_t length_by_zydis(struct vt_image *image, uint64_t ip)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH] = {0};
    ZydisDecodedInstruction instruction;
    ZydisDecoder decoder;

    for (size_t i = 0; i < sizeof bytes; i++)
        vt_image_read(image, image->shared, ip + i, bytes + i, 1);
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ck_assert(ZYAN_SUCCESS(
        ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, sizeof bytes, &instruction)));
    return instruction.length;
}

START_TEST(the_bytes_that_are_kept_are_those_that_the_machine_ran)
{
    for (uint32_t seed = 0; seed < N_SEEDS / 4; seed++) {
        g_autoptr(machine) run = short_run(seed);
        g_autoptr(vt_capture) capture = store(run->image, &run->params, run->stream, NULL);
        g_autoptr(GHashTable) ran = g_hash_table_new(NULL, NULL);
        unsigned n_wrong = 0;

        for (unsigned i = 0; i < run->executed->len; i++) {
            uint64_t ip = g_array_index(run->executed, struct executed, i).ip;

            for (size_t size = length_by_zydis(run->image, ip); size--;)
                g_hash_table_add(ran, (void *)(ip + size));
        }
        for (size_t i = 0; i < 2 * (size_t)MACHINE_CODE_BYTES; i++) {
            uint64_t gva = machine_base_of(TARGET, i % 2) + i / 2;
            const struct vt_page *page = vt_space_page(capture->image->shared, gva);
            bool has_run = g_hash_table_contains(ran, (void *)gva);
            uint8_t byte;

            n_wrong +=
                has_run != vt_image_read(capture->image, capture->image->shared, gva, &byte, 1);
            n_wrong += !has_run && page && page->bytes[gva % VT_PAGE_BYTES];
        }
        ck_assert_msg(!n_wrong, "seed %u: %u bytes", seed, n_wrong);
        ck_assert_uint_lt(g_hash_table_size(ran), MACHINE_CODE_BYTES);
    }
}
END_TEST

static void describe_stretch(void *text, const struct vt_stretch *stretch)
{
    g_string_append_printf(text, "at %" G_GUINT64_FORMAT "\n", stretch->begin_tsc);
    for (size_t i = 0; i < stretch->n_runs; i++) {
        for (unsigned j = 0; j < stretch->runs[i]->n_steps; j++) {
            const struct vt_block *step = stretch->runs[i]->steps[j];

            g_string_append_printf(text, "%d %" G_GINT64_MODIFIER "x %u\n", step->kind, step->ip,
                                   step->n_instructions);
        }
    }
}

/* Every step, with its time. */
static char *describe(enum vt_engine engine, struct vt_image *image,
                      const struct vt_pt_params *params, const GByteArray *stream)
{
    g_autoptr(vt_codebook) book = vt_codebook_new(image, params);
    GString *text = g_string_new(NULL);
    struct vt_feeder *feeder = vt_feeder_new(
        &(struct vt_flow_options){.engine = engine, .book = book}, describe_stretch, text);

    vt_feeder_add(feeder, &(struct vt_chunk){.bytes = stream->data, .size_bytes = stream->len});
    vt_feeder_finish(feeder);
    return g_string_free(text, false);
}

static void assert_same_flow(struct vt_image *whole, const struct vt_capture *capture,
                             const GByteArray *stream, uint32_t seed)
{
    for (enum vt_engine engine = VT_ENGINE_FAST; engine <= VT_ENGINE_LIBIPT; engine++) {
        g_autofree char *before = describe(engine, whole, &capture->info.params, stream);
        g_autofree char *after = describe(engine, capture->image, &capture->info.params, stream);
        size_t at = 0;

        while (before[at] && before[at] == after[at])
            at++;
        ck_assert_msg(before[at] == after[at], "seed %u, engine %d:\n%.200s\nbecame\n%.200s", seed,
                      engine, before + at - MIN(at, 80), after + at - MIN(at, 80));
    }
}

/* Where TIPs are deferred, whether the flow resumes after missing code is judged by the code ahead.
 * If that never ran, the gap may be longer. */
static void assert_part_of_flow(const struct machine *run, const struct vt_capture *capture,
                                uint32_t seed)
{
    for (enum vt_engine engine = VT_ENGINE_FAST; engine <= VT_ENGINE_LIBIPT; engine++) {
        g_autoptr(decoded) whole =
            decode_with_engine(engine, &run->params, run->stream, run->image);
        g_autoptr(decoded) kept =
            decode_with_engine(engine, &run->params, run->stream, capture->image);
        unsigned found = 0;

        for (unsigned i = 0; i < whole->ips->len && found < kept->ips->len; i++)
            found +=
                g_array_index(whole->ips, uint64_t, i) == g_array_index(kept->ips, uint64_t, found);
        ck_assert_msg(found == kept->ips->len, "seed %u, engine %d", seed, engine);
    }
}

static void punch_holes(struct machine *run, GRand *random)
{
    struct vt_image *image = vt_image_new();
    uint8_t piece[128];

    for (size_t i = 0; i < 2 * (size_t)MACHINE_CODE_BYTES / sizeof piece; i++) {
        uint64_t gva = machine_base_of(TARGET, i % 2) + i / 2 * sizeof piece;
        size_t size = vt_image_read(run->image, run->image->shared, gva, piece, sizeof piece);

        if (g_rand_int_range(random, 0, 10))
            vt_space_add_code(image->shared, gva, piece, size);
    }
    vt_image_free(run->image);
    run->image = image;
}

START_TEST(both_engines_give_the_same_flow_from_what_is_kept)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    for (uint32_t seed = 0; seed < N_SEEDS; seed++) {
        g_autoptr(machine) run = short_run(seed);

        if (seed & 16)
            punch_holes(run, random);
        if (seed & 32)
            g_byte_array_set_size(run->stream, g_rand_int_range(random, 50, run->stream->len));

        g_autoptr(vt_capture) capture = store(run->image, &run->params, run->stream, NULL);

        if (seed & 8 && seed & 16)
            assert_part_of_flow(run, capture, seed);
        else
            assert_same_flow(run->image, capture, run->stream, seed);
    }
}
END_TEST

static GByteArray *stream_from(uint64_t ip)
{
    GByteArray *stream = g_byte_array_new();

    encode(stream, PACKET(psb));
    encode(stream, PACKET_MODE(true));
    encode(stream, PACKET_IP(fup, ip));
    encode(stream, PACKET(psbend));
    return stream;
}

/* Stops before the instruction at `ip`, as a fault or a window's end does. */
static void stop_at(GByteArray *stream, uint64_t ip)
{
    encode(stream, PACKET_IP(fup, ip));
    encode(stream, PACKET_WITH(tip_pgd, ip, pt_ipc_suppressed, 0));
}

static void add_page(struct vt_space *space, uint64_t gva, const char *code, size_t size)
{
    uint8_t page[VT_PAGE_BYTES] = {0};

    vt_space_add_code(space, gva, memcpy(page, code, size), sizeof page);
}

static bool has_secret(GBytes *file)
{
    return memmem(g_bytes_get_data(file, NULL), g_bytes_get_size(file), SECRET, strlen(SECRET));
}

static const struct vt_pt_params params;

/* Two NOPs run, and the MOV with the secret does not complete. */
#define FAULTING "\x90\x90\x48\xb8" SECRET "!\xc3"

START_TEST(only_a_files_pages_and_the_kernels_image_are_kept_whole)
{
    static const struct {
        uint64_t gva;
        unsigned origins;
        bool is_whole;
    } cases[] = {
        {0x1000, VT_PAGE_OF_FILE, true},
        {0x1000, VT_PAGE_OF_MEMORY, false},
        {0x1000, VT_PAGE_OF_FILE | VT_PAGE_OF_MEMORY, false},
        {0x1000, 0, false},
        {KERNEL, 0, true},
        {BPF, 0, false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(vt_image) image = vt_image_new();
        g_autoptr(GByteArray) stream = stream_from(cases[i].gva);
        g_autoptr(GBytes) file = NULL;

        image->kernel_end_gva = vt_kernel_end(KERNEL);
        add_page(image->shared, cases[i].gva, FAULTING, sizeof FAULTING);
        vt_space_add_origin(image->shared, cases[i].gva, 1, cases[i].origins);
        stop_at(stream, cases[i].gva + 2);

        g_autoptr(vt_capture) capture = store(image, &params, stream, &file);

        ck_assert_msg(has_secret(file) == cases[i].is_whole, "case %zu", i);
        assert_same_flow(image, capture, stream, i);
    }
}
END_TEST

START_TEST(processes_that_share_a_page_still_share_it)
{
    static const char code[] = "\x90\xff\xe0" SECRET "\x90\x90" SECRET;
    g_autoptr(vt_image) image = vt_image_new();
    struct vt_space *one = vt_image_add_space(image, 0x10000, 0);
    struct vt_space *other = vt_image_add_space(image, 0x20000, 0);
    g_autoptr(GByteArray) stream = stream_from(0);
    g_autoptr(GBytes) file = NULL;

    add_page(one, 0x1000, code, sizeof code);
    vt_space_share_page(other, 0x5000, one, 0x1000);
    stop_at(stream, 0);
    encode(stream, PACKET_WITH(pip, pip, .cr3 = 0x10000));
    encode(stream, PACKET_IP(tip_pge, 0x1000));
    stop_at(stream, 0x1001);
    encode(stream, PACKET_WITH(pip, pip, .cr3 = 0x20000));
    encode(stream, PACKET_IP(tip_pge, 0x5001));
    encode(stream, PACKET_IP(tip, 0x500a));
    stop_at(stream, 0x500c);

    g_autoptr(vt_capture) capture = store(image, &params, stream, &file);
    const struct vt_page *page =
        vt_image_shared_page(capture->image, vt_image_space_at(capture->image, 0x20000, 0), 0x5000);

    ck_assert(page && !has_secret(file));
    ck_assert_mem_eq(page->bytes, "\x90\xff\xe0\0\0\0\0\0\0\0\x90\x90\0", 13);
    assert_same_flow(image, capture, stream, 0);
}
END_TEST

START_TEST(a_patched_page_of_which_nothing_ran_does_not_show_the_one_before)
{
    g_autoptr(vt_image) image = vt_image_new();
    struct vt_space *epoch = vt_image_add_space(image, VT_PATCHES_ROOT, 2000);
    g_autoptr(GByteArray) stream = stream_from(BPF);
    g_autoptr(GBytes) file = NULL;

    add_page(image->shared, BPF, FAULTING, sizeof FAULTING);
    vt_space_add_code(epoch, BPF + 64, (const uint8_t *)SECRET, sizeof SECRET);
    stop_at(stream, BPF + 2);
    encode(stream, PACKET_WITH(tsc, tsc, 3000));
    encode(stream, PACKET_IP(tip_pge, BPF));
    stop_at(stream, BPF + 2);

    g_autoptr(vt_capture) capture = store(image, &params, stream, &file);
    g_autoptr(decoded) flow = decode_with_engine(VT_ENGINE_FAST, &params, stream, capture->image);

    ck_assert(!has_secret(file) && flow->ips->len == 2 && flow->errors == 1);
    assert_same_flow(image, capture, stream, 0);
}
END_TEST

START_TEST(shapes_are_those_of_the_whole_code)
{
    /* A call that came before the trace; jmp *%rax with a NOP after it; and one with an INT3. */
    static const char code[] = "\xe8\0\1\0\0\xff\xe0\x90\xff\xe0\xcc\x90";
    g_autoptr(vt_image) image = vt_image_new();
    g_autoptr(GByteArray) stream = stream_from(0x1005);

    add_page(image->shared, 0x1000, code, sizeof code);
    encode(stream, PACKET_IP(tip, 0x1008));
    encode(stream, PACKET_IP(tip, 0x100b));
    stop_at(stream, 0x100c);

    g_autoptr(vt_capture) capture = store(image, &params, stream, NULL);
    struct vt_shape first = vt_shape_at(capture->image, capture->image->shared, 0x1005);
    struct vt_shape second = vt_shape_at(capture->image, capture->image->shared, 0x1008);

    ck_assert(first.stub && first.follows_call && !first.is_certain);
    ck_assert(second.stub && !second.follows_call && second.is_certain);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("code-rows", the_bytes_that_are_kept_are_those_that_the_machine_ran,
                    both_engines_give_the_same_flow_from_what_is_kept,
                    only_a_files_pages_and_the_kernels_image_are_kept_whole,
                    processes_that_share_a_page_still_share_it,
                    a_patched_page_of_which_nothing_ran_does_not_show_the_one_before,
                    shapes_are_those_of_the_whole_code);
}
