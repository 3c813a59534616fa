#include "decoder/pt/sieve.h"
#include "decoder/pt/skim.h"
#include "tests/unit/support/decode.h"
#include "tests/unit/support/encoder.h"
#include "tests/unit/support/machine.h"
#include "tests/unit/unit.h"

#define SEEDS 40
#define MTC_PERIOD 4
#define SLACK_TICKS (2 * (10 << MTC_PERIOD))

struct interval {
    uint64_t begin_tsc, end_tsc;
    const char *cause;
};

struct output {
    GPtrArray *runs; /* the bytes between gaps */
    GArray *gaps;
    GHashTable *roots;
};

static void output_clear(struct output *out)
{
    g_ptr_array_unref(out->runs);
    g_array_unref(out->gaps);
    g_hash_table_unref(out->roots);
}

#define AUTO_OUTPUT __attribute__((cleanup(output_clear))) struct output

static struct vt_owner owner_of(G_GNUC_UNUSED void *context, const struct vt_span *span)
{
    enum world world = machine_world_of_vmcs(span->vmcs);

    return (struct vt_owner){.kind = world == TARGET   ? VT_OWNER_TARGET
                                     : world == NESTED ? VT_OWNER_NESTED
                                                       : VT_OWNER_FOREIGN};
}

static void keep_chunk(void *context, const struct vt_chunk *chunk)
{
    struct output *out = context;

    ck_assert_mem_eq(chunk->bytes, vt_psb, VT_PSB_BYTES);
    if (!out->runs->len || chunk->joint == VT_CHUNK_AFTER_GAP)
        g_ptr_array_add(out->runs, g_byte_array_new());
    g_byte_array_append(out->runs->pdata[out->runs->len - 1], chunk->bytes, chunk->size_bytes);
}

static void keep_gap(void *context, const char *cause, uint64_t begin_tsc, uint64_t end_tsc)
{
    g_array_append_vals(((struct output *)context)->gaps,
                        &(struct interval){begin_tsc, end_tsc, cause}, 1);
}

static void keep_root(void *context, uint64_t root, G_GNUC_UNUSED uint64_t tsc)
{
    g_hash_table_add(((struct output *)context)->roots, (void *)root);
}

static struct vt_sieve *new_sieve(struct output *out, const struct vt_pt_params *params,
                                  enum vt_scope scope, uint64_t tsc)
{
    *out = (struct output){g_ptr_array_new_with_free_func((GDestroyNotify)g_byte_array_unref),
                           g_array_new(false, false, sizeof(struct interval)),
                           g_hash_table_new(NULL, NULL)};

    struct vt_sieve *sieve =
        vt_sieve_new(params, scope, tsc,
                     &(struct vt_sieve_hooks){owner_of, keep_chunk, keep_gap, keep_root, out});

    /* For about half of the seeds. */
    if (tsc & 4)
        vt_sieve_limit_chunks(sieve, 2048);
    return sieve;
}

/* In pieces of any size, each in memory of its own; with cuts, some pieces are lost. */
static void feed(struct vt_sieve *sieve, const GByteArray *stream, uint32_t seed, bool cuts)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);

    for (size_t at = 0, size; at < stream->len; at += size) {
        size = g_rand_int_range(random, 1, g_rand_boolean(random) ? 30 : 3000);
        size = MIN(size, stream->len - at);

        g_autofree uint8_t *piece = g_memdup2(stream->data + at, size);

        if (cuts && !g_rand_int_range(random, 0, 16))
            vt_sieve_break(sieve, VT_GAP_BUFFER_FULL);
        else
            vt_sieve_feed(sieve, piece, size);
    }
}

static void assert_nothing_foreign(const GByteArray *run, enum vt_scope scope)
{
    struct pt_config config = {
        .size = sizeof config, .begin = run->data, .end = run->data + run->len};
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    struct pt_packet packet;
    uint64_t ip = 0;
    int status = pt_pkt_sync_set(decoder, 0);
    bool foreign = false;

    while (status >= 0 && (status = pt_pkt_next(decoder, &packet, sizeof packet)) >= 0) {
        foreign |= packet.type == ppt_vmcs || (packet.type == ppt_pip && !packet.payload.pip.nr);
        if ((packet.type == ppt_tip || packet.type == ppt_tip_pge || packet.type == ppt_tip_pgd ||
             packet.type == ppt_fup) &&
            packet.payload.ip.ipc) {
            ip = vt_ip_expand(ip, packet.payload.ip.ipc, packet.payload.ip.ip);
            foreign |= machine_world_of(ip) != TARGET || !vt_scope_holds(scope, ip);
        }
    }
    pt_pkt_free_decoder(decoder);
    ck_assert_int_eq(status, -pte_eos);
    ck_assert(!foreign);
}

static void assert_declared(const struct output *out, const GArray *truth, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++) {
        uint64_t tsc = g_array_index(truth, struct executed, i).tsc;
        bool declared = false;

        for (unsigned j = 0; j < out->gaps->len && !declared; j++) {
            const struct interval *gap = &g_array_index(out->gaps, struct interval, j);

            declared = tsc + SLACK_TICKS >= gap->begin_tsc && tsc <= gap->end_tsc + SLACK_TICKS &&
                       !g_str_equal(gap->cause, VT_GAP_NESTED);
        }
        if (!declared)
            ck_abort_msg("instruction %zu is missing, outside any gap", i);
    }
}

static bool matches_at(const GArray *truth, size_t at, const GArray *ips)
{
    for (size_t i = 0; i < ips->len; i++)
        if (g_array_index(truth, struct executed, at + i).ip != g_array_index(ips, uint64_t, i))
            return false;
    return true;
}

/* Each run is a slice of the truth that starts when it says, and all between them is in a gap.
 * Returns the share that was kept. */
static double assert_exact_outside_gaps(const struct output *out, const struct machine *run,
                                        enum vt_scope scope, bool cut_tips)
{
    g_autoptr(GArray) truth = g_array_new(false, false, sizeof(struct executed));
    size_t reached = 0, kept = 0;

    for (unsigned i = 0; i < run->executed->len; i++) {
        const struct executed *one = &g_array_index(run->executed, struct executed, i);

        if (machine_world_of(one->ip) == TARGET && vt_scope_holds(scope, one->ip))
            g_array_append_val(truth, *one);
    }
    for (unsigned i = 0; i < out->runs->len; i++) {
        const GByteArray *bytes = out->runs->pdata[i];
        g_autoptr(decoded) flow = decode_with_stock_libipt(bytes->data, bytes->len, run->image);
        g_autoptr(decoded) ours =
            decode_with_engine(VT_ENGINE_FAST, &run->params, bytes, run->image);
        uint64_t tsc = ours->times->len ? vt_pt_clock_widen(run->begin_tsc,
                                                            g_array_index(ours->times, uint64_t, 0))
                                        : 0;
        size_t at = reached;

        assert_nothing_foreign(bytes, scope);
        ck_assert_uint_le(flow->errors, cut_tips);
        ck_assert(same_ips(flow, ours));
        while (at + flow->ips->len <= truth->len && at < truth->len &&
               (g_array_index(truth, struct executed, at).tsc + SLACK_TICKS < tsc ||
                !matches_at(truth, at, flow->ips)))
            at++;
        ck_assert_uint_le(at + flow->ips->len, truth->len);
        if (!flow->ips->len)
            continue;
        ck_assert_uint_le(g_array_index(truth, struct executed, at).tsc, tsc + SLACK_TICKS);
        assert_declared(out, truth, reached, at);
        reached = at + flow->ips->len;
        kept += flow->ips->len;
    }
    assert_declared(out, truth, reached, truth->len);
    return (double)kept / MAX(truth->len, 1);
}

static struct machine_options options_for(uint32_t seed)
{
    return (struct machine_options){.seed = seed,
                                    .n_instructions = 100000,
                                    .span_instructions = seed % 2 ? 200 : 3000,
                                    .mtc_period = MTC_PERIOD};
}

/* What the other tests take as the truth is what stock libipt reads from the unsieved stream. */
START_TEST(libipt_agrees_with_the_machine)
{
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        struct machine_options options = options_for(seed);
        g_autoptr(machine) run = machine_run(&options);
        g_autoptr(decoded) flow =
            decode_with_stock_libipt(run->stream->data, run->stream->len, run->image);

        ck_assert_uint_eq(flow->errors, 0);
        ck_assert_uint_eq(flow->ips->len, run->executed->len);
        ck_assert(matches_at(run->executed, 0, flow->ips));
    }
}
END_TEST

static double sieve_and_check(uint32_t seed, bool losses)
{
    struct machine_options options = options_for(seed);
    enum vt_scope scope = seed % 5 < 3    ? VT_SCOPE_ALL
                          : seed % 5 == 3 ? VT_SCOPE_KERNEL
                                          : VT_SCOPE_USER;

    options.pad = seed & 2;
    options.long_tnt = seed & 4;
    options.deferred_tip = seed & 8;
    options.cyc = seed % 3 == 0;
    options.skz84 = seed % 7 < 4;
    options.failed_entry = options.guest_clock = true;
    options.overflow = losses;
    options.bound_fups = seed % 11 < 5;
    options.low_cr3_bits = seed % 13 < 6;

    g_autoptr(machine) run = machine_run(&options);
    AUTO_OUTPUT out;
    g_autoptr(vt_sieve) sieve = new_sieve(&out, &run->params, scope, run->begin_tsc);

    if (seed & 16)
        vt_sieve_set_guest_clock(sieve, 0,
                                 &(struct vt_guest_clock){.told = true,
                                                          .offset = MACHINE_TSC_OFFSET,
                                                          .ratio = MACHINE_TSC_RATIO,
                                                          .fraction_bits = 48});
    feed(sieve, run->stream, seed, losses);
    vt_sieve_finish(sieve, run->end_tsc);
    for (unsigned i = 0; i < out.gaps->len && !losses; i++)
        ck_assert_str_eq(g_array_index(out.gaps, struct interval, i).cause, VT_GAP_NESTED);
    return assert_exact_outside_gaps(&out, run, scope, losses && options.deferred_tip);
}

START_TEST(keeps_exactly_the_target)
{
    for (uint32_t seed = 1; seed <= SEEDS; seed++)
        ck_assert_double_eq(sieve_and_check(seed, false), 1);
}
END_TEST

START_TEST(declares_what_overflows_and_cuts_lose)
{
    double kept = 0;

    for (uint32_t seed = 1; seed <= 2 * SEEDS; seed++)
        kept += sieve_and_check(seed, true) / (2 * SEEDS);
    ck_assert_double_gt(kept, 0.2);
    ck_assert_double_lt(kept, 0.9);
}
END_TEST

/* Whole, the stream meets the skimmer; byte by byte, it is split inside each CYC. */
START_TEST(an_overflow_inside_a_cyc_is_seen)
{
    for (uint32_t seed = 1; seed <= SEEDS / 2; seed++) {
        struct machine_options options = options_for(seed);

        options.cyc = options.overflow = options.skd007 = true;

        g_autoptr(machine) run = machine_run(&options);
        AUTO_OUTPUT out;
        g_autoptr(vt_sieve) sieve = new_sieve(&out, &run->params, VT_SCOPE_ALL, run->begin_tsc);
        size_t piece_bytes = seed % 4 ? run->stream->len : 1;
        unsigned overflows = 0;

        for (size_t at = 0; at < run->stream->len; at += piece_bytes)
            vt_sieve_feed(sieve, run->stream->data + at, piece_bytes);
        vt_sieve_finish(sieve, run->end_tsc);
        assert_exact_outside_gaps(&out, run, VT_SCOPE_ALL, false);
        for (unsigned i = 0; i < out.gaps->len; i++)
            overflows +=
                g_str_equal(g_array_index(out.gaps, struct interval, i).cause, VT_GAP_OVERFLOW);
        ck_assert_uint_gt(overflows, 0);
    }
}
END_TEST

/* By libipt's reading, the CR3s with which the target ran. */
static GHashTable *targets_roots(const GByteArray *stream)
{
    struct pt_config config = {
        .size = sizeof config, .begin = stream->data, .end = stream->data + stream->len};
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    GHashTable *roots = g_hash_table_new(NULL, NULL);
    enum world loaded = TARGET;
    struct pt_packet packet;

    pt_pkt_sync_set(decoder, 0);
    while (pt_pkt_next(decoder, &packet, sizeof packet) >= 0) {
        if (packet.type == ppt_vmcs)
            loaded = machine_world_of_vmcs(packet.payload.vmcs.base);
        if (packet.type == ppt_pip && packet.payload.pip.nr && loaded == TARGET)
            g_hash_table_add(roots, (void *)packet.payload.pip.cr3);
    }
    pt_pkt_free_decoder(decoder);
    return roots;
}

START_TEST(the_low_bits_of_cr3_are_stored_and_reported)
{
    struct machine_options options = options_for(2);

    options.low_cr3_bits = true;

    g_autoptr(machine) run = machine_run(&options);
    AUTO_OUTPUT out;
    g_autoptr(vt_sieve) sieve = new_sieve(&out, &run->params, VT_SCOPE_ALL, run->begin_tsc);

    feed(sieve, run->stream, 1, false);
    vt_sieve_finish(sieve, run->end_tsc);
    ck_assert_uint_eq(out.runs->len, 1);

    g_autoptr(GHashTable) truth = targets_roots(run->stream);
    g_autoptr(GHashTable) stored = targets_roots(out.runs->pdata[0]);
    g_autoptr(GList) roots = g_hash_table_get_keys(truth);
    uint64_t bits = 0;

    for (const GList *root = roots; root; root = root->next) {
        ck_assert(g_hash_table_remove(stored, root->data));
        ck_assert(g_hash_table_remove(out.roots, root->data));
        bits |= (uintptr_t)root->data;
    }
    ck_assert_uint_eq(bits & 0xfff, 0xfe0);
    ck_assert_uint_eq(g_hash_table_size(stored) + g_hash_table_size(out.roots), 0);
}
END_TEST

START_TEST(a_nested_guest_is_a_gap)
{
    struct machine_options options = options_for(2);
    g_autoptr(machine) run = machine_run(&options);
    AUTO_OUTPUT out;
    g_autoptr(vt_sieve) sieve = new_sieve(&out, &run->params, VT_SCOPE_ALL, run->begin_tsc);
    unsigned gap = 0, nested = 0, declared = 0;

    feed(sieve, run->stream, 1, false);
    vt_sieve_finish(sieve, run->end_tsc);
    for (unsigned i = 0; i < run->executed->len; i++) {
        const struct executed *one = &g_array_index(run->executed, struct executed, i);

        if (machine_world_of(one->ip) != NESTED)
            continue;
        while (gap < out.gaps->len &&
               g_array_index(out.gaps, struct interval, gap).end_tsc < one->tsc)
            gap++;
        nested++;
        declared +=
            gap < out.gaps->len &&
            g_array_index(out.gaps, struct interval, gap).begin_tsc <= one->tsc + SLACK_TICKS;
    }
    ck_assert_uint_gt(nested, 100);
    ck_assert_uint_eq(declared, nested);
}
END_TEST

/* With an address filter the host is silent, and an exit's TIP.PGD has the host's address. */
START_TEST(filtered_entry_and_exit_with_bdm70)
{
    const uint64_t guest = 0x7f0001000000, host = 0xffffffff80000040, vmcs = TARGET << 20;
    const struct pt_packet packets[] = {
        PACKET(psb),
        PACKET_WITH(tsc, tsc, 1000),
        PACKET_WITH(pip, pip, 0x9000, 0),
        PACKET_WITH(vmcs, vmcs, vmcs),
        PACKET(psbend),
        PACKET_WITH(pip, pip, 0x5000, 1),
        PACKET(psb),
        PACKET_WITH(pip, pip, 0x5000, 1),
        PACKET_WITH(vmcs, vmcs, vmcs),
        PACKET_MODE(1),
        PACKET_IP(fup, host),
        PACKET(psbend),
        PACKET_IP(tip_pge, guest),
        PACKET_IP(fup, guest + 2),
        PACKET_WITH(pip, pip, 0x9000, 0),
        PACKET_IP(tip_pgd, host),
    };
    g_autoptr(GByteArray) stream = g_byte_array_new();
    g_autoptr(vt_image) image = vt_image_new();
    AUTO_OUTPUT out;
    g_autoptr(vt_sieve) sieve = new_sieve(&out, &(struct vt_pt_params){0}, VT_SCOPE_ALL, 900);

    for (size_t i = 0; i < G_N_ELEMENTS(packets); i++)
        encode(stream, packets[i]);
    vt_space_add_code(image->shared, guest, (const uint8_t *)"\x90\x90\x90\x90", 4);
    vt_sieve_feed(sieve, stream->data, stream->len);
    vt_sieve_finish(sieve, 2000);
    ck_assert_uint_eq(out.gaps->len, 0);
    ck_assert_uint_eq(out.runs->len, 1);

    const GByteArray *bytes = out.runs->pdata[0];
    g_autoptr(decoded) flow = decode_with_stock_libipt(bytes->data, bytes->len, image);

    assert_nothing_foreign(bytes, VT_SCOPE_ALL);
    ck_assert_uint_eq(flow->errors, 0);
    ck_assert_uint_eq(flow->ips->len, 2);
}
END_TEST

static unsigned count_gaps_when_vmcs_turns_into(uint64_t vmcs, bool of_thread)
{
    const uint64_t guest = 0x7f0001000000;
    const struct pt_packet packets[] = {
        PACKET(psb),
        PACKET_WITH(tsc, tsc, 1000),
        PACKET_WITH(pip, pip, 0x9000, 0),
        PACKET_WITH(vmcs, vmcs, TARGET << 20),
        PACKET(psbend),
        PACKET_WITH(pip, pip, 0x5000, 1),
        PACKET_IP(tip_pge, guest),
        PACKET(psb),
        PACKET_WITH(pip, pip, 0x5000, 1),
        PACKET_WITH(vmcs, vmcs, vmcs),
        PACKET_MODE(1),
        PACKET_IP(fup, guest + 1),
        PACKET(psbend),
        PACKET_IP(fup, guest + 2),
        PACKET_WITH(pip, pip, 0x9000, 0),
    };
    g_autoptr(GByteArray) stream = g_byte_array_new();
    AUTO_OUTPUT out;
    g_autoptr(vt_sieve) sieve = new_sieve(&out, &(struct vt_pt_params){0}, VT_SCOPE_ALL, 900);

    if (of_thread)
        vt_sieve_follow_thread(sieve);
    for (size_t i = 0; i < G_N_ELEMENTS(packets); i++)
        encode(stream, packets[i]);
    vt_sieve_feed(sieve, stream->data, stream->len);
    vt_sieve_finish(sieve, 2000);
    return out.gaps->len;
}

START_TEST(only_a_threads_vmcs_can_be_stale)
{
    const uint64_t also_the_targets = TARGET << 20 | 0x1000;

    ck_assert_uint_eq(count_gaps_when_vmcs_turns_into(also_the_targets, true), 0);
    ck_assert_uint_gt(count_gaps_when_vmcs_turns_into(also_the_targets, false), 0);
    ck_assert_uint_gt(count_gaps_when_vmcs_turns_into(NESTED << 20, true), 0);
}
END_TEST

START_TEST(survives_damage)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    for (uint32_t seed = 1; seed <= 10; seed++) {
        struct machine_options options = options_for(seed);
        g_autoptr(machine) run = machine_run(&options);
        AUTO_OUTPUT out;
        g_autoptr(vt_sieve) sieve = new_sieve(&out, &run->params, VT_SCOPE_ALL, run->begin_tsc);

        for (int i = 0; i < 100; i++)
            run->stream->data[g_rand_int_range(random, 0, run->stream->len)] = g_rand_int(random);
        feed(sieve, run->stream, seed, false);
        vt_sieve_finish(sieve, run->end_tsc);
        ck_assert_uint_gt(out.gaps->len, 0);
    }
}
END_TEST

/* The other tests use whichever this CPU has, and hold that to libipt. */
START_TEST(skimming_is_the_same_without_avx2)
{
    struct machine_options options = options_for(2);
    size_t skimmed_bytes = 0;

    options.pad = options.cyc = true;

    g_autoptr(machine) run = machine_run(&options);
    const uint8_t *at = run->stream->data, *end = at + run->stream->len;
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, &run->params, run->begin_tsc);
    vt_pt_clock_cyc(&clock, 1);
    for (struct vt_packet packet; at < end; at += packet.size) {
        struct vt_pt_clock narrow_clock = clock;
        uint64_t mask = (uint64_t)(end - at) << 63, ip = 0, narrow_ip = 0;
        const uint8_t *stop = vt_skim(at, end, mask, 0, &ip, &clock);

        ck_assert_ptr_eq(vt_skim_sse2(at, end, mask, 0, &narrow_ip, &narrow_clock), stop);
        ck_assert(ip == narrow_ip && clock.tsc == narrow_clock.tsc);
        skimmed_bytes += stop - at;
        at = stop;
        packet = vt_packet_read(at, end);
        ck_assert_uint_gt(packet.size, 0);
        vt_pt_clock_apply(&clock, &packet);
    }
    ck_assert_uint_gt(skimmed_bytes, run->stream->len / 2);
}
END_TEST

static struct vt_owner any_guest(G_GNUC_UNUSED void *context, const struct vt_span *span)
{
    return (struct vt_owner){VT_OWNER_TARGET, machine_world_of_vmcs(span->vmcs), 0};
}

static void keep_by_vcpu(void *streams, const struct vt_chunk *chunk)
{
    ck_assert_uint_le(chunk->size_bytes, 32768);
    g_byte_array_append(((GByteArray **)streams)[chunk->vcpu], chunk->bytes, chunk->size_bytes);
}

/* Each of the machine's guests stands for a vCPU. */
START_TEST(vcpus_that_share_a_cpu_share_the_limit_on_chunks)
{
    struct machine_options options = options_for(2);
    GByteArray *streams[N_WORLDS];

    options.n_instructions *= 10;
    for (int world = 0; world < N_WORLDS; world++)
        streams[world] = g_byte_array_new();

    g_autoptr(machine) run = machine_run(&options);
    g_autoptr(vt_sieve) sieve =
        vt_sieve_new(&run->params, VT_SCOPE_ALL, run->begin_tsc,
                     &(struct vt_sieve_hooks){any_guest, keep_by_vcpu, NULL, NULL, streams});
    size_t held_bytes = 0;

    vt_sieve_limit_chunks(sieve, 32768);
    feed(sieve, run->stream, 1, false);
    for (int world = 0; world < N_WORLDS; world++)
        held_bytes -= streams[world]->len;
    vt_sieve_finish(sieve, run->end_tsc);
    g_byte_array_unref(streams[HOST]);
    for (enum world world = TARGET; world < N_WORLDS; world++) {
        g_autoptr(GByteArray) stream = streams[world];
        g_autoptr(decoded) flow = decode_with_stock_libipt(stream->data, stream->len, run->image);
        g_autoptr(GArray) truth = g_array_new(false, false, sizeof(struct executed));

        for (unsigned i = 0; i < run->executed->len; i++)
            if (machine_world_of(g_array_index(run->executed, struct executed, i).ip) == world)
                g_array_append_val(truth, g_array_index(run->executed, struct executed, i));
        ck_assert_uint_eq(flow->ips->len, truth->len);
        ck_assert(truth->len && matches_at(truth, 0, flow->ips));
        held_bytes += stream->len;
    }
    ck_assert_uint_le(held_bytes, 32768 * 3 / 2);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE(
        "sieve", libipt_agrees_with_the_machine, keeps_exactly_the_target,
        declares_what_overflows_and_cuts_lose, a_nested_guest_is_a_gap,
        filtered_entry_and_exit_with_bdm70, only_a_threads_vmcs_can_be_stale, survives_damage,
        an_overflow_inside_a_cyc_is_seen, the_low_bits_of_cr3_are_stored_and_reported,
        vcpus_that_share_a_cpu_share_the_limit_on_chunks, skimming_is_the_same_without_avx2);
}
