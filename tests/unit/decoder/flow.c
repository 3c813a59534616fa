#include "decoder/capture/executed-code.h"
#include "tests/unit/support/decode.h"
#include "tests/unit/support/encoder.h"
#include "tests/unit/support/machine.h"
#include "tests/unit/unit.h"

#define BASE 0x1000
#define SYNC PACKET(psb), PACKET_MODE(1), PACKET_IP(fup, BASE), PACKET(psbend)
#define STOP_AT(ip) PACKET_IP(fup, BASE + (ip)), PACKET(tip_pgd)

static const struct vt_pt_params skylake = {.family = 6, .model = 94, .stepping = 3};

static void assert_flow(const struct vt_pt_params *params, const GByteArray *stream,
                        const char *code, size_t code_bytes, const char *expected)
{
    g_autoptr(vt_image) image = vt_image_new();

    vt_space_add_code(image->shared, BASE, (const uint8_t *)code, code_bytes);
    for (enum vt_engine engine = VT_ENGINE_FAST; engine <= VT_ENGINE_LIBIPT; engine++) {
        g_autoptr(decoded) flow = decode_with_engine(engine, params, stream, image);
        g_autoptr(GString) text = g_string_new(NULL);

        for (unsigned i = 0; i < MIN(flow->ips->len, 20); i++)
            g_string_append_printf(text, "%d ",
                                   (int)(g_array_index(flow->ips, uint64_t, i) - BASE));
        g_string_append_printf(text, "errors=%u gaps=%u", flow->errors, flow->gaps);
        ck_assert_msg(g_str_equal(text->str, expected), "engine %d gave '%s', not '%s'", engine,
                      text->str, expected);
    }
}

static GByteArray *stream_of(const struct pt_packet *packets, size_t count)
{
    GByteArray *stream = g_byte_array_new();

    for (size_t i = 0; i < count; i++)
        encode(stream, packets[i]);
    return stream;
}

#define STREAM(...) \
    stream_of((struct pt_packet[]){__VA_ARGS__}, G_N_ELEMENTS(((struct pt_packet[]){__VA_ARGS__})))

/* Code, the offsets that both engines must give, and the packets. */
#define CHECK(params, code, expected, ...)                             \
    do {                                                               \
        g_autoptr(GByteArray) stream = STREAM(__VA_ARGS__);            \
        assert_flow(params, stream, code, sizeof(code) - 1, expected); \
    } while (0)

START_TEST(deferred_tip_and_long_tnt)
{
    /* 0: jz 2;  2: jmp rax;  4: jz 7;  6: nop;  7: nop */
    CHECK(&skylake, "\x74\x00\xff\xe0\x74\x01\x90\x90", "0 2 4 7 errors=0 gaps=0", SYNC,
          PACKET_WITH(tnt_64, tnt, 2, 1), PACKET(pad), PACKET_IP(tip, BASE + 4), STOP_AT(8));
}
END_TEST

START_TEST(compressed_return_skips_a_call_for_the_ip)
{
    /* 0: call 6;  5: nop;  6: call 11;  11: ret */
    CHECK(&skylake, "\xe8\x01\0\0\0\x90\xe8\0\0\0\0\xc3", "0 6 11 5 errors=0 gaps=0", SYNC,
          PACKET_TNT(1, 1), STOP_AT(6));
}
END_TEST

START_TEST(bdm70_on_any_cpu)
{
    CHECK(&(struct vt_pt_params){0}, "\x90\x90\x90", "1 errors=0 gaps=0", SYNC,
          PACKET_IP(tip_pge, BASE + 1), STOP_AT(2));
}
END_TEST

START_TEST(skz84_junk_byte)
{
    g_autoptr(GByteArray) stream = STREAM(SYNC, PACKET_WITH(tsc, tsc, 100));
    g_autoptr(GByteArray) rest = STREAM(STOP_AT(2));

    g_byte_array_append(stream, (const uint8_t *)"\x02\x73\x01\x02\xff\x04\xff\x0d", 8);
    g_byte_array_append(stream, rest->data, rest->len);
    assert_flow(&(struct vt_pt_params){.family = 6, .model = 85, .stepping = 4}, stream,
                "\x90\x90\x90", 3, "0 1 errors=0 gaps=0");
}
END_TEST

START_TEST(overflow_with_and_without_a_fup)
{
    /* 0: jz 2;  2: nop ... */
    CHECK(&skylake, "\x74\x00\x90\x90\x90\x90", "0 4 errors=0 gaps=1", SYNC, PACKET_TNT(1, 1),
          PACKET(ovf), PACKET_IP(fup, BASE + 4), STOP_AT(5));
    CHECK(&skylake, "\x74\x00\x90\x90\x90\x90", "0 3 4 errors=0 gaps=1", SYNC, PACKET_TNT(1, 1),
          PACKET(ovf), PACKET_IP(tip_pge, BASE + 3), STOP_AT(5));
}
END_TEST

START_TEST(direct_call_out_of_the_filter)
{
    struct vt_pt_params filtered = skylake;

    filtered.filters[0].first = BASE;
    filtered.filters[0].last = BASE + 7;
    /* 0: nop;  1: call 0x106;  6: nop. Under erratum SKL014 the TIP.PGD has no IP. */
    CHECK(&skylake, "\x90\xe8\0\1\0\0\x90\x90", "0 1 6 errors=0 gaps=0", SYNC,
          PACKET_IP(tip_pgd, BASE + 0x106), PACKET_IP(tip_pge, BASE + 6), STOP_AT(7));
    /* 0: jmp 2;  2: jmp 0x107 */
    CHECK(&filtered, "\xeb\0\xe9\0\1\0\0", "0 2 errors=0 gaps=0", SYNC, PACKET(tip_pgd));
    CHECK(&filtered, "\x90\xe8\0\1\0\0\x90\x90", "0 1 6 errors=0 gaps=0", SYNC, PACKET(tip_pgd),
          PACKET_IP(tip_pge, BASE + 6), STOP_AT(7));
}
END_TEST

START_TEST(mode_changes_at_a_far_branch)
{
    /* 0: retf;  1: in 32-bit code, inc eax and nop; in 64-bit code, one nop with a REX. */
    CHECK(&skylake, "\xcb\x40\x90\x90", "0 1 2 errors=0 gaps=0", SYNC, PACKET_MODE(0),
          PACKET_IP(tip, BASE + 1), STOP_AT(3));
}
END_TEST

START_TEST(transaction_begins_and_aborts)
{
    /* 0: xbegin 8;  6: nop;  7: nop;  8: nop */
    CHECK(&skylake, "\xc7\xf8\2\0\0\0\x90\x90\x90\x90", "0 6 8 errors=0 gaps=0", SYNC,
          PACKET_WITH(mode, mode, .leaf = pt_mol_tsx, .bits.tsx.intx = 1), PACKET_IP(fup, BASE),
          PACKET_WITH(mode, mode, .leaf = pt_mol_tsx, .bits.tsx.abrt = 1), PACKET_IP(fup, BASE + 7),
          PACKET_IP(tip, BASE + 8), STOP_AT(9));
}
END_TEST

START_TEST(ptwrite_and_power_events_are_no_branches)
{
    /* 0: ptwrite eax;  4: hlt;  5: nop */
    CHECK(&skylake, "\xf3\x0f\xae\xe0\xf4\x90\x90", "0 4 5 errors=0 gaps=0", SYNC,
          PACKET_WITH(ptw, ptw, .payload = 7, .ip = 1), PACKET_IP(fup, BASE),
          PACKET_WITH(exstop, exstop, 1), PACKET_IP(fup, BASE + 5), PACKET_WITH(cbr, cbr, 20),
          STOP_AT(6));
}
END_TEST

#define RAW_CHECK(params, code, expected, bytes)                                  \
    do {                                                                          \
        g_autoptr(GByteArray) stream = STREAM(SYNC);                              \
        g_byte_array_append(stream, (const uint8_t *)(bytes), sizeof(bytes) - 1); \
        assert_flow(params, stream, code, sizeof(code) - 1, expected);            \
    } while (0)

/* For packets that the installed libipt may not be able to write. */
#define RAW_FUP(offset) "\x3d" offset "\x10"
#define RAW_TIP(offset) "\x2d" offset "\x10"
#define RAW_STOP_AT(offset) RAW_FUP(offset) "\x01"

#define TSX(...) PACKET_WITH(mode, mode, .leaf = pt_mol_tsx, .bits.tsx = {__VA_ARGS__})

START_TEST(status_packets_while_tracing_is_off_have_no_fup)
{
    CHECK(&skylake, "\x90\x90\x90\x90\xc3", "0 2 errors=0 gaps=0", SYNC, STOP_AT(1), TSX(.intx = 1),
          PACKET_IP(tip_pge, BASE + 2), STOP_AT(3));
    CHECK(&skylake, "\x90\x90\x90\x90\xc3", "0 2 errors=0 gaps=0", SYNC, STOP_AT(1),
          PACKET_WITH(mwait, mwait, 7, 1), PACKET_WITH(exstop, exstop, 0),
          PACKET_IP(tip_pge, BASE + 2), STOP_AT(3));
}
END_TEST

START_TEST(event_and_trigger_packets_are_no_branches)
{
    /* 0: nop;  1: iret;  2: hlt;  3: nop. An EVD, and a CFE with and without a FUP of its own. */
    RAW_CHECK(&skylake, "\x90\xcf\xf4\x90\x90", "0 1 3 errors=0 gaps=0",
              "\x02\x13\x82\0" RAW_FUP("\1") RAW_TIP("\3") RAW_STOP_AT("\4"));
    RAW_CHECK(&skylake, "\x90\xcf\xf4\x90\x90", "0 3 errors=0 gaps=0",
              "\x02\x53\0\1\2\3\4\5\6\7\0\x02\x13\x01\x0e" RAW_FUP("\1") RAW_TIP("\3")
                  RAW_STOP_AT("\4"));
    /* 0: sti;  1: nop ... A MODE.Exec with IF, a TRIG with a count, and one with a FUP. */
    RAW_CHECK(&skylake, "\xfb\x90\x90\x90", "0 1 2 errors=0 gaps=0",
              "\x99\x05" RAW_FUP("\1") "\xd9\x40\1\1\0\xd9\x80\1" RAW_FUP("\2") RAW_STOP_AT("\3"));
}
END_TEST

START_TEST(skd007_overflow_inside_a_cyc)
{
    g_autoptr(GByteArray) stream = STREAM(SYNC, PACKET_WITH(cyc, cyc, 1), PACKET_TNT(1, 1));
    static const char rest[] = "\xf7\x02\xf3\x7d\4\x10\0\0\0\0" RAW_STOP_AT("\5");

    /* 0: jz 2;  2: nop ... The fast engine reads CYCs in another way when more bytes follow. */
    g_byte_array_append(stream, (const uint8_t *)rest, sizeof rest - 1);
    assert_flow(&skylake, stream, "\x74\0\x90\x90\x90\x90", 6, "0 4 errors=0 gaps=1");
    g_byte_array_append(stream, (const uint8_t[100]){0}, 100);
    assert_flow(&skylake, stream, "\x74\0\x90\x90\x90\x90", 6, "0 4 errors=0 gaps=1");
}
END_TEST

START_TEST(skd022_fup_at_a_vm_entry_but_not_at_a_guests_exit)
{
    /* 0: nop;  1: vmresume */
    CHECK(&skylake, "\x90\x0f\x01\xc3", "0 1 errors=0 gaps=0", SYNC, STOP_AT(1));
    CHECK(&skylake, "\x90\x0f\x01\xc3", "0 errors=0 gaps=0", PACKET(psb),
          PACKET_WITH(pip, pip, 0x5000, 1), PACKET_MODE(1), PACKET_IP(fup, BASE), PACKET(psbend),
          STOP_AT(1));
}
END_TEST

START_TEST(apl12_fup_after_an_overflow_while_tracing_is_off)
{
    CHECK((&(struct vt_pt_params){.family = 6, .model = 92}), "\x90\x90\x90\x90\xc3",
          "2 errors=0 gaps=1", SYNC, PACKET(ovf), PACKET_IP(fup, BASE + 1),
          PACKET_IP(tip_pge, BASE + 2), STOP_AT(3));
}
END_TEST

START_TEST(bdm64_wrong_branch_before_an_abort)
{
    /* 0: jz 5;  2: nop;  3: jz 5;  5: hlt;  6: nop */
    CHECK((&(struct vt_pt_params){.family = 6, .model = 61}), "\x74\3\x90\x74\0\xf4\x90\x90",
          "0 6 errors=0 gaps=0", SYNC, PACKET_TNT(1, 0), TSX(.abrt = 1), PACKET_IP(fup, BASE + 5),
          PACKET_IP(tip, BASE + 6), STOP_AT(7));
}
END_TEST

START_TEST(nothing_counts_past_the_last_packet)
{
    /* 0: jz 2;  2: nop;  3: jmp rax */
    CHECK(&skylake, "\x74\0\x90\xff\xe0", "errors=0 gaps=0", SYNC);
    CHECK(&skylake, "\x74\0\x90\xff\xe0", "0 errors=0 gaps=0", SYNC, PACKET_TNT(1, 1));
    CHECK(&skylake, "\x74\0\x90\xff\xe0", "0 2 3 errors=0 gaps=0", SYNC, PACKET_TNT(1, 1),
          PACKET_IP(tip, 0x9000));
}
END_TEST

/* 0: jmp rax;  2: jz 4;  4: nop;  5: ret */
#define LEAVES "\xff\xe0\x74\0\x90\xc3"
#define AWAY SYNC, PACKET_IP(tip, 0x9000)
#define SHORT_IP(name, offset) PACKET_WITH(name, ip, pt_ipc_update_16, BASE + (offset))

START_TEST(the_flow_resumes_at_the_next_ip_that_has_code)
{
    CHECK(&skylake, LEAVES, "0 4 errors=1 gaps=0", AWAY, PACKET_TNT(1, 1), PACKET_IP(tip, 0x9100),
          SHORT_IP(tip, 4), STOP_AT(5));
    CHECK(&skylake, LEAVES, "0 4 errors=1 gaps=0", AWAY, PACKET_IP(fup, 0x9004), PACKET(tip_pgd),
          SHORT_IP(tip_pge, 4), STOP_AT(5));
    CHECK(&skylake, LEAVES, "0 4 errors=1 gaps=0", AWAY, PACKET_IP(fup, 0x9004), SHORT_IP(tip, 4),
          STOP_AT(5));
    CHECK(&skylake, LEAVES, "0 4 errors=1 gaps=0", AWAY, PACKET_TNT(1, 1),
          PACKET_WITH(exstop, exstop, 1), SHORT_IP(fup, 4), STOP_AT(5));
    CHECK(&skylake, LEAVES, "0 4 errors=1 gaps=1", AWAY, PACKET_TNT(1, 1), PACKET(ovf),
          PACKET_IP(fup, BASE + 4), STOP_AT(5));
    CHECK(&skylake, LEAVES, "0 0 4 errors=1 gaps=0", AWAY, PACKET_TNT(1, 1), SYNC, SHORT_IP(tip, 4),
          STOP_AT(5));
    /* What follows a loss is a gap of its own, and erratum BDM70 is none. */
    CHECK(&skylake, LEAVES, "0 4 errors=2 gaps=1", AWAY, PACKET_TNT(1, 1), PACKET(ovf),
          PACKET_IP(tip_pge, 0x9000), SHORT_IP(tip, 4), STOP_AT(5));
    CHECK(&skylake, LEAVES, "0 4 errors=1 gaps=0", AWAY, PACKET(tip_pgd), SYNC,
          SHORT_IP(tip_pge, 4), STOP_AT(5));
    /* A TIP where the code has a conditional branch. */
    CHECK(&skylake, LEAVES, "0 2 4 errors=1 gaps=0", SYNC, SHORT_IP(tip, 2), SHORT_IP(tip, 4),
          STOP_AT(5));
}
END_TEST

START_TEST(a_gap_keeps_the_mode_and_drops_the_calls)
{
    /* 2: in 32-bit code, inc eax and nop. */
    CHECK(&skylake, "\xff\xe0\x40\x90\x90", "0 2 3 errors=1 gaps=0", AWAY, PACKET_MODE(0),
          PACKET_IP(tip, 0x9100), SHORT_IP(tip, 2), STOP_AT(4));
    /* 0: call rax;  2: nop;  3: ret. The return is for a call in the gap, not for the one at 0. */
    CHECK(&skylake, "\xff\xd0\x90\xc3", "0 3 errors=2 gaps=0", AWAY, SHORT_IP(tip, 3),
          PACKET_TNT(1, 1), STOP_AT(3));
}
END_TEST

START_TEST(a_tip_that_may_be_deferred_is_no_place_to_resume)
{
    /* 2: jz 6;  4: jz 6;  6: jmp rax. The first TNT has the bit of the branch at 2. */
    CHECK(&skylake, "\xff\xe0\x74\2\x74\0\xff\xe0\x90\x90", "0 8 errors=1 gaps=0", AWAY,
          PACKET_TNT(6, 0), SHORT_IP(tip, 2), PACKET_TNT(1, 0), SHORT_IP(tip, 8), STOP_AT(9));
    CHECK(&skylake, "\xff\xe0\x74\2\x74\0\xff\xe0\x90\x90", "0 2 4 6 8 errors=1 gaps=0", AWAY,
          PACKET_TNT(6, 0), SHORT_IP(tip, 2), PACKET_TNT(2, 0), SHORT_IP(tip, 8), STOP_AT(9));
}
END_TEST

START_TEST(only_a_gap_that_reaches_the_kernel_needs_a_turn)
{
    g_autoptr(GByteArray) stream =
        STREAM(AWAY, SHORT_IP(tip, 0), PACKET_IP(tip, 0x9000), PACKET_IP(tip, ~UINT64_C(0xfff)),
               PACKET_IP(tip, BASE), PACKET_IP(tip, 0x9000), SHORT_IP(tip, 4), STOP_AT(5));
    g_autoptr(vt_image) image = vt_image_new();
    g_autoptr(vt_executed_code) executed = vt_executed_code_new(image, &skylake);
    struct vt_marks *marks = vt_marks_new(0);
    struct vt_feeder *feeder = vt_executed_code_feeder(executed, NULL, 0, marks);

    vt_space_add_code(image->shared, BASE, (const uint8_t *)LEAVES, sizeof LEAVES - 1);
    vt_feeder_add(feeder, &(struct vt_chunk){.bytes = stream->data, .size_bytes = stream->len});
    vt_feeder_finish(feeder);
    /* One for the start, and one for the second of the three gaps. */
    ck_assert_uint_eq(marks->all->len, 2);
    vt_marks_free(marks);
}
END_TEST

START_TEST(after_a_bad_packet_only_a_psb_will_do)
{
    g_autoptr(GByteArray) stream = STREAM(SYNC);
    g_autoptr(GByteArray) rest = STREAM(SHORT_IP(tip, 2), SYNC, SHORT_IP(tip, 4), STOP_AT(5));

    g_byte_array_append(stream, (const uint8_t *)"\x02\xff", 2);
    g_byte_array_append(stream, rest->data, rest->len);
    assert_flow(&skylake, stream, LEAVES, sizeof LEAVES - 1, "0 4 errors=1 gaps=0");
}
END_TEST

START_TEST(a_fault_on_missing_code_is_none)
{
    CHECK(&skylake, "\x90\xff\xe0", "0 1 0 errors=0 gaps=0", SYNC, PACKET_IP(tip, 0x9000),
          PACKET_IP(fup, 0x9000), PACKET_IP(tip, BASE), STOP_AT(1));
}
END_TEST

START_TEST(an_endless_jump_ends)
{
    CHECK(&skylake, "\xeb\xfe", "0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 errors=1 gaps=0", SYNC,
          PACKET_TNT(1, 1));
}
END_TEST

static struct machine *random_program(uint32_t seed, bool overflow)
{
    return machine_run(&(struct machine_options){.seed = seed,
                                                 .n_instructions = 50000,
                                                 .span_instructions = seed % 3 ? 0 : 500,
                                                 .mtc_period = seed % 10,
                                                 .compress_returns = seed & 1,
                                                 .pad = seed & 2,
                                                 .long_tnt = seed & 4,
                                                 .deferred_tip = seed & 8,
                                                 .cyc = seed & 16,
                                                 .overflow = overflow});
}

START_TEST(engines_equal_stock_libipt_on_random_programs)
{
    for (uint32_t seed = 0; seed < 64; seed++) {
        g_autoptr(machine) run = random_program(seed, seed & 32);
        g_autoptr(decoded) truth =
            decode_with_stock_libipt(run->stream->data, run->stream->len, run->image);

        ck_assert_uint_gt(truth->ips->len, 1000);
        for (enum vt_engine engine = VT_ENGINE_FAST; engine <= VT_ENGINE_LIBIPT; engine++) {
            g_autoptr(decoded) flow =
                decode_with_engine(engine, &run->params, run->stream, run->image);

            ck_assert_msg(same_ips(flow, truth) && flow->errors == truth->errors &&
                              flow->gaps == truth->gaps,
                          "seed %u, engine %d", seed, engine);
        }
    }
}
END_TEST

START_TEST(a_stream_that_comes_again_takes_fewer_runs_and_gives_the_same)
{
    for (uint32_t seed = 0; seed < 64; seed += 3) {
        g_autoptr(machine) run = random_program(seed, seed & 32);
        g_autoptr(vt_codebook) book = vt_codebook_new(run->image, &run->params);
        g_autoptr(decoded) first = decode_in_chunks(VT_ENGINE_FAST, book, run->stream, SIZE_MAX);

        for (int round = 0; round < 4; round++) {
            g_autoptr(decoded) again =
                decode_in_chunks(VT_ENGINE_FAST, book, run->stream, SIZE_MAX);

            ck_assert_msg(same_ips(first, again) && !memcmp(first->times->data, again->times->data,
                                                            first->times->len * sizeof(uint64_t)),
                          "seed %u, round %d", seed, round);
            /* Where timing packets are few enough to leave room for a window. */
            if (round == 3 && seed % 10 > 5 && !(seed & 16))
                ck_assert_uint_lt(again->runs, first->runs * 3 / 4);
        }
    }
}
END_TEST

START_TEST(chunks_join_without_a_seam)
{
    for (uint32_t seed = 0; seed < 64; seed += 3) {
        g_autoptr(machine) run = random_program(seed, seed & 32);
        g_autoptr(vt_codebook) book = vt_codebook_new(run->image, &run->params);

        for (enum vt_engine engine = VT_ENGINE_FAST; engine <= VT_ENGINE_LIBIPT; engine++) {
            g_autoptr(decoded) whole = decode_in_chunks(engine, book, run->stream, SIZE_MAX);
            g_autoptr(decoded) cut = decode_in_chunks(engine, book, run->stream, 1000);

            ck_assert_msg(same_ips(whole, cut) && whole->errors == cut->errors &&
                              whole->gaps == cut->gaps && whole->resumes == cut->resumes,
                          "seed %u, engine %d", seed, engine);
        }
    }
}
END_TEST

START_TEST(chunks_that_take_turns_give_what_each_gives_alone)
{
    for (uint32_t seed = 0; seed < 64; seed += 3) {
        g_autoptr(machine) run = random_program(seed, seed & 32);
        g_autoptr(vt_codebook) book = vt_codebook_new(run->image, &run->params);
        g_autoptr(vt_codebook) own_book = vt_codebook_new(run->image, &run->params);
        g_autoptr(decoded) truth =
            decode_with_stock_libipt(run->stream->data, run->stream->len, run->image);
        g_autoptr(decoded) alone = decode_in_chunks(VT_ENGINE_FAST, own_book, run->stream,
                                                    run->stream->len / VT_FLOW_MAX_TOGETHER + 1);

        /* The last rounds take whole windows. */
        for (int round = 0; round < 4; round++) {
            g_autoptr(decoded) flow = decode_together(book, run->stream);

            ck_assert_msg(same_ips(flow, truth) && !memcmp(flow->times->data, alone->times->data,
                                                           flow->times->len * sizeof(uint64_t)),
                          "seed %u, round %d", seed, round);
        }
    }
}
END_TEST

/* The machine's code, less one piece in so many. */
static struct vt_image *image_with_holes(struct machine *run, GRand *random, int one_in)
{
    struct vt_image *image = vt_image_new();
    uint8_t piece[100];

    for (unsigned i = 0; i < 2 * N_WORLDS; i++) {
        uint64_t base = machine_base_of(i / 2, i % 2);

        for (size_t at = 0, size; at < MACHINE_CODE_BYTES; at += size) {
            size = vt_image_read(run->image, run->image->shared, base + at, piece, sizeof piece);
            if (g_rand_int_range(random, 0, one_in))
                vt_space_add_code(image->shared, base + at, piece, size);
        }
    }
    return image;
}

/* Whether the flow between each two errors is a piece of what ran, and the pieces are in order. */
static bool ran_as_decoded(const struct machine *run, const struct decoded *flow)
{
    const struct executed *truth = (const void *)run->executed->data;
    const uint64_t *ips = (const void *)flow->ips->data;
    unsigned at = 0;

    for (unsigned i = 0, first = 0, end; i <= flow->breaks->len; i++, first = end) {
        end = i < flow->breaks->len ? g_array_index(flow->breaks, unsigned, i) : flow->ips->len;
        for (unsigned same = 0; same < end - first;) {
            if (at + same == run->executed->len)
                return false;
            if (truth[at + same].ip == ips[first + same]) {
                same++;
            } else {
                same = 0;
                at++;
            }
        }
        at += end - first;
    }
    return true;
}

static bool resume_alike(const struct decoded *a, const struct decoded *b)
{
    if (!same_ips(a, b) || a->errors != b->errors)
        return false;
    for (unsigned i = 0; i < a->breaks->len; i++) {
        unsigned at = g_array_index(a->breaks, unsigned, i);

        if (at != g_array_index(b->breaks, unsigned, i) ||
            (at < a->times->len &&
             g_array_index(a->times, uint64_t, at) != g_array_index(b->times, uint64_t, at)))
            return false;
    }
    return true;
}

START_TEST(with_holes_in_the_code_both_engines_give_only_what_ran)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(11);

    for (uint32_t seed = 0; seed < 32; seed++) {
        g_autoptr(machine) run = random_program(seed, false);
        g_autoptr(vt_image) image = image_with_holes(run, random, 25);
        g_autoptr(vt_codebook) book = vt_codebook_new(image, &run->params);
        size_t chunk_bytes = seed % 5 ? SIZE_MAX : 1000;
        g_autoptr(decoded) fast = decode_in_chunks(VT_ENGINE_FAST, book, run->stream, chunk_bytes);
        g_autoptr(decoded) libipt =
            decode_in_chunks(VT_ENGINE_LIBIPT, book, run->stream, chunk_bytes);

        ck_assert_msg(ran_as_decoded(run, fast), "seed %u", seed);
        ck_assert_msg(resume_alike(fast, libipt), "seed %u", seed);
        ck_assert_uint_gt(fast->errors, 10);
        /* Where TIPs are deferred, few of them will do. */
        if (!(seed & 8))
            ck_assert_uint_gt(fast->ips->len, run->executed->len / 2);
    }
}
END_TEST

START_TEST(a_stream_that_is_cut_anywhere_gives_the_start_of_its_flow)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(5);

    for (uint32_t seed = 0; seed < 32; seed++) {
        g_autoptr(machine) run = random_program(seed, false);
        g_autoptr(vt_codebook) book = vt_codebook_new(run->image, &run->params);
        g_autoptr(decoded) whole = decode_in_chunks(VT_ENGINE_FAST, book, run->stream, SIZE_MAX);

        for (unsigned size = 300; size > 100; size -= g_rand_int_range(random, 1, 10)) {
            g_byte_array_set_size(run->stream, size);

            g_autoptr(decoded) fast = decode_in_chunks(VT_ENGINE_FAST, book, run->stream, SIZE_MAX);
            g_autoptr(decoded) libipt =
                decode_in_chunks(VT_ENGINE_LIBIPT, book, run->stream, SIZE_MAX);

            g_array_set_size(whole->ips, fast->ips->len);
            ck_assert_msg(same_ips(fast, whole) && !fast->errors, "seed %u, %u bytes", seed, size);
            /* libipt may stop short of an event that is not whole. */
            g_array_set_size(fast->ips, MIN(fast->ips->len, libipt->ips->len));
            ck_assert_msg(same_ips(fast, libipt) && !libipt->errors, "seed %u, %u bytes", seed,
                          size);
        }
    }
}
END_TEST

START_TEST(a_library_is_decoded_once_wherever_it_is_mapped)
{
    /* 0: nop;  1: call 0x106 */
    static const uint8_t page[VT_PAGE_BYTES] = {0x90, 0xe8, 0, 1};
    g_autoptr(vt_image) image = vt_image_new();
    g_autoptr(vt_codebook) book = vt_codebook_new(image, &skylake);
    struct vt_space *one = vt_image_add_space(image, 0x1000, 0);
    struct vt_space *other = vt_image_add_space(image, 0x2000, 0);
    uint64_t kernel = UINT64_C(0xffffffff81000000);

    vt_space_add_code(image->shared, kernel, page, sizeof page);
    vt_space_add_code(one, 0x10000, page, sizeof page);
    vt_space_share_page(other, 0x70000, one, 0x10000);
    ck_assert_uint_eq(vt_blocks_get(book->blocks, one, 0x10000, VT_MODE_64)->target_ip, 0x10106);
    ck_assert_uint_eq(vt_blocks_get(book->blocks, other, 0x70000, VT_MODE_64)->target_ip, 0x70106);
    ck_assert_ptr_eq(vt_blocks_get(book->blocks, one, 0x10000, VT_MODE_64)->lengths,
                     vt_blocks_get(book->blocks, other, 0x70000, VT_MODE_64)->lengths);
    ck_assert_ptr_eq(vt_blocks_get(book->blocks, one, kernel, VT_MODE_64),
                     vt_blocks_get(book->blocks, other, kernel, VT_MODE_64));
    ck_assert_ptr_null(vt_blocks_get(book->blocks, other, 0x10000, VT_MODE_64));
}
END_TEST

START_TEST(instructions_are_dated_within_two_mtc_periods)
{
    for (uint32_t seed = 4; seed < 32; seed += 2) {
        g_autoptr(machine) run = random_program(seed, false);
        g_autoptr(decoded) flow =
            decode_with_engine(VT_ENGINE_FAST, &run->params, run->stream, run->image);
        int64_t worst_ticks = 0;

        ck_assert_uint_eq(flow->times->len, run->executed->len);
        for (unsigned i = 0; i < flow->times->len; i++)
            worst_ticks = MAX(
                worst_ticks, llabs((int64_t)(g_array_index(flow->times, uint64_t, i) -
                                             (g_array_index(run->executed, struct executed, i).tsc &
                                              VT_TSC_MASK))));
        /* An instruction is known to have run only when a later branch is reported. */
        ck_assert_int_le(worst_ticks, 2 * (10 << run->params.mtc_period) + 400);
    }
}
END_TEST

#define CYC(cycles) PACKET_WITH(cyc, cyc, cycles)
#define MTC(count) PACKET_WITH(mtc, mtc, count)
#define TIME(ticks, count) PACKET_WITH(tsc, tsc, ticks), PACKET_WITH(tma, tma, count, 0)

START_TEST(time_that_was_cut_out_does_not_lengthen_cycles)
{
    /* An MTC every 160 ticks, and a cycle for each tick. */
    const struct vt_pt_params params = {
        .cpuid_0x15_eax = 1, .cpuid_0x15_ebx = 10, .mtc_period = 4, .nominal_ratio = 30};
    g_autoptr(vt_image) image = vt_image_new();
    g_autoptr(GByteArray) stream =
        STREAM(PACKET(psb), TIME(100000, 0), PACKET_WITH(cbr, cbr, 30), PACKET_MODE(1),
               PACKET_IP(fup, BASE), PACKET(psbend), CYC(160), MTC(1), CYC(160), MTC(2), STOP_AT(0),
               TIME(200000, 10000), PACKET_IP(tip_pge, BASE), CYC(160), MTC(0x72), CYC(50),
               PACKET_TNT(1, 1), CYC(50), PACKET_TNT(1, 1), CYC(10), STOP_AT(5));

    vt_space_add_code(image->shared, BASE, (const uint8_t *)"\x74\0\x74\0\x90\x90", 6);
    for (enum vt_engine engine = VT_ENGINE_FAST; engine <= VT_ENGINE_LIBIPT; engine++) {
        g_autoptr(decoded) flow = decode_with_engine(engine, &params, stream, image);

        ck_assert_uint_eq(flow->times->len, 3);
        ck_assert_uint_ge(g_array_index(flow->times, uint64_t, 2), 200160);
        ck_assert_uint_le(g_array_index(flow->times, uint64_t, 2), 200270 + 160);
    }
}
END_TEST

START_TEST(damage_neither_crashes_nor_hangs)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(7);

    for (uint32_t seed = 0; seed < 32; seed++) {
        g_autoptr(machine) run = random_program(seed, false);

        for (int i = 0; i < 40; i++) {
            uint32_t junk = g_rand_int(random);

            run->stream->data[g_rand_int_range(random, 0, run->stream->len)] = junk;
            vt_space_add_code(
                run->image->shared,
                g_array_index(run->executed, struct executed, junk % run->executed->len).ip,
                (uint8_t *)&junk, 4);
        }
        for (enum vt_engine engine = VT_ENGINE_FAST; engine <= VT_ENGINE_LIBIPT; engine++) {
            g_autoptr(decoded) flow =
                decode_with_engine(engine, &run->params, run->stream, run->image);

            ck_assert_uint_gt(flow->errors, 0);
        }
    }
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE(
        "flow", deferred_tip_and_long_tnt, compressed_return_skips_a_call_for_the_ip,
        bdm70_on_any_cpu, skz84_junk_byte, overflow_with_and_without_a_fup,
        direct_call_out_of_the_filter, mode_changes_at_a_far_branch, transaction_begins_and_aborts,
        ptwrite_and_power_events_are_no_branches, status_packets_while_tracing_is_off_have_no_fup,
        event_and_trigger_packets_are_no_branches, skd007_overflow_inside_a_cyc,
        skd022_fup_at_a_vm_entry_but_not_at_a_guests_exit,
        apl12_fup_after_an_overflow_while_tracing_is_off, bdm64_wrong_branch_before_an_abort,
        nothing_counts_past_the_last_packet, the_flow_resumes_at_the_next_ip_that_has_code,
        a_gap_keeps_the_mode_and_drops_the_calls, a_tip_that_may_be_deferred_is_no_place_to_resume,
        only_a_gap_that_reaches_the_kernel_needs_a_turn, after_a_bad_packet_only_a_psb_will_do,
        with_holes_in_the_code_both_engines_give_only_what_ran,
        a_stream_that_is_cut_anywhere_gives_the_start_of_its_flow, a_fault_on_missing_code_is_none,
        an_endless_jump_ends, engines_equal_stock_libipt_on_random_programs,
        a_stream_that_comes_again_takes_fewer_runs_and_gives_the_same, chunks_join_without_a_seam,
        chunks_that_take_turns_give_what_each_gives_alone,
        a_library_is_decoded_once_wherever_it_is_mapped,
        instructions_are_dated_within_two_mtc_periods,
        time_that_was_cut_out_does_not_lengthen_cycles, damage_neither_crashes_nor_hangs);
}
