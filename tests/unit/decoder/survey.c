/* A survey against a plain loop over libipt's packet decoder. */

#include "decoder/sideband/survey.h"
#include "decoder/pt/clock.h"
#include "tests/unit/support/machine.h"
#include "tests/unit/unit.h"

#include <intel-pt.h>

#define N_SEEDS 32
#define WATCHED_BYTES 512

/* The times at which user code was entered, and at which a packet had an IP in the range. */
static void read_plainly(const struct machine *run, uint64_t watched_gva, GHashTable *entries,
                         GHashTable *runs)
{
    struct pt_config config = {.size = sizeof config,
                               .begin = run->stream->data,
                               .end = run->stream->data + run->stream->len};
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    struct vt_pt_clock clock;
    struct pt_packet packet;
    uint64_t ip = 0, root = 0, offset = 0;
    bool was_user = false;

    vt_pt_clock_init(&clock, &run->params, 0);
    for (pt_pkt_sync_set(decoder, 0); pt_pkt_next(decoder, &packet, sizeof packet) >= 0;
         offset += packet.size) {
        struct vt_packet ours = vt_packet_read(config.begin + offset, config.end);

        vt_pt_clock_apply(&clock, &ours);
        if (packet.type == ppt_pip && packet.payload.pip.cr3 != root) {
            root = packet.payload.pip.cr3;
            was_user = false;
        }
        if (packet.type != ppt_tip && packet.type != ppt_tip_pge && packet.type != ppt_tip_pgd &&
            packet.type != ppt_fup)
            continue;
        ip = vt_ip_expand(ip, packet.payload.ip.ipc, packet.payload.ip.ip);

        bool has_ip = packet.payload.ip.ipc != pt_ipc_suppressed;
        bool is_user = has_ip && packet.type != ppt_tip_pgd && !(ip >> 63);

        if (is_user && !was_user)
            g_hash_table_add(entries, (void *)clock.tsc);
        if (has_ip && ip - watched_gva < WATCHED_BYTES)
            g_hash_table_add(runs, (void *)clock.tsc);
        was_user = is_user;
    }
    pt_pkt_free_decoder(decoder);
}

static void assert_times(const GArray *items, size_t offset, GHashTable *truth, uint32_t seed)
{
    g_autoptr(GHashTable) times = g_hash_table_new(NULL, NULL);
    size_t size = g_array_get_element_size((GArray *)items);

    for (unsigned i = 0; i < items->len; i++) {
        void *tsc = (void *)vt_load_u64((const uint8_t *)items->data + i * size + offset);

        ck_assert_msg(g_hash_table_contains(truth, tsc), "seed %u, item %u", seed, i);
        g_hash_table_add(times, tsc);
    }
    ck_assert_msg(g_hash_table_size(times) == g_hash_table_size(truth), "seed %u", seed);
}

START_TEST(visits_and_watched_functions_come_at_libipts_packets)
{
    static struct vt_watched watched;
    unsigned n_visits = 0, n_runs = 0;

    for (uint32_t seed = 0; seed < N_SEEDS; seed++) {
        g_autoptr(machine) run = machine_run(&(struct machine_options){.seed = seed,
                                                                       .n_instructions = 30000,
                                                                       .mtc_period = 3,
                                                                       .pad = seed & 1,
                                                                       .long_tnt = seed & 2,
                                                                       .cyc = seed % 16 >= 12});
        g_autoptr(GHashTable) entries = g_hash_table_new(NULL, NULL);
        g_autoptr(GHashTable) runs = g_hash_table_new(NULL, NULL);
        struct vt_module *kernel = vt_module_new(0, VT_KERNEL_MODULE, NULL);
        uint64_t gva = seed & 16 ? machine_base_of(TARGET, false) + 1024 : UINT64_C(1) << 62;

        vt_module_add_symbol(kernel, gva, WATCHED_BYTES, "do_exit");
        vt_watched_init(&watched, seed & 16 ? kernel : NULL);
        vt_module_free(kernel);
        read_plainly(run, gva, entries, runs);

        g_autoptr(vt_survey) survey = vt_survey_new(
            &(struct vt_chunk){.bytes = run->stream->data, .size_bytes = run->stream->len},
            &run->params, &watched);

        assert_times(survey->visits, offsetof(struct vt_visit, first_tsc), entries, seed);
        assert_times(survey->runs, offsetof(struct vt_watched_run, tsc), runs, seed);
        n_visits += survey->visits->len;
        n_runs += survey->runs->len;
    }
    ck_assert_uint_gt(n_visits, 10 * N_SEEDS);
    ck_assert_uint_gt(n_runs, 10 * N_SEEDS);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("survey", visits_and_watched_functions_come_at_libipts_packets);
}
