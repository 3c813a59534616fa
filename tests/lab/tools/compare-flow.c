/* compare-flow CAPTURE LOG fast|libipt: holds a capture against the emulator's log, and prints
 * JSON. It judges nothing itself; test_flow.py does. */

#include "decoder/capture/reader.h"
#include "decoder/pt/clock.h"
#include "tests/lab/tools/exec-log.h"

#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>

/* A loss takes with it the branches that the CPU had not yet packed, which ran just before it. */
#define UNPACKED_INSTRUCTIONS 1000

#define N_RECENT 65536

/* Flow without a gap. */
struct run {
    size_t first, count;
    uint64_t begin_tsc;
    bool follows_error;
    size_t found_at;
};

struct span {
    uint64_t begin_tsc, end_tsc;
};

struct flow {
    GArray *addresses, *roots, *runs, *spans;
    uint64_t root, errors;
    bool broken, has_error; /* since the last run */
};

static struct vt_capture *capture;
static uint64_t slack_ticks;
static GHashTable *target_addresses, *target_pages, *target_threads;

static void add_event(struct flow *flow, const struct vt_block *event, uint64_t tsc)
{
    if (event->kind == VT_STEP_SPACE)
        flow->root = event->space->root;
    if (event->kind == VT_STEP_RESUME)
        g_array_append_vals(flow->spans, &(struct span){tsc, tsc}, 1);
    if (event->kind == VT_STEP_SUSPEND)
        g_array_index(flow->spans, struct span, flow->spans->len - 1).end_tsc = tsc;
    flow->broken |= event->kind >= VT_STEP_GAP;
    flow->has_error |= event->kind > VT_STEP_GAP;
    flow->errors += event->kind > VT_STEP_GAP;
}

static void add_block(struct flow *flow, const struct vt_block *block, uint64_t begin_tsc)
{
    uint64_t ip = block->ip;

    if (flow->broken)
        g_array_append_vals(
            flow->runs, &(struct run){flow->addresses->len, 0, begin_tsc, flow->has_error, 0}, 1);
    flow->broken = flow->has_error = false;
    g_array_index(flow->runs, struct run, flow->runs->len - 1).count += block->n_instructions;
    for (unsigned i = 0; i < block->n_instructions; ip += block->lengths[i++]) {
        g_array_append_val(flow->addresses, ip);
        g_array_append_val(flow->roots, flow->root);
    }
}

static void add_stretch(void *flow, const struct vt_stretch *stretch)
{
    uint64_t done = 0;

    for (size_t i = 0; i < stretch->n_runs; i++) {
        for (unsigned j = 0; j < stretch->runs[i]->n_steps; j++) {
            const struct vt_block *step = stretch->runs[i]->steps[j];

            if (step->n_instructions)
                add_block(flow, step, stretch->begin_tsc);
            else
                add_event(flow, step, vt_stretch_tsc(stretch, done));
            done += step->n_instructions;
        }
    }
}

/* Finds each run in the log, whole, in order, and starting when it says. Returns how many it found.
 */
static unsigned place_runs(struct flow *flow, const struct log_thread *thread)
{
    const uint64_t *truth = (const void *)thread->addresses->data;
    size_t reached = 0;

    for (unsigned i = 0; i < flow->runs->len; i++) {
        struct run *run = &g_array_index(flow->runs, struct run, i);
        const uint64_t *ours = &g_array_index(flow->addresses, uint64_t, run->first);
        size_t at = MAX(reached, log_index_at(thread, run->begin_tsc - slack_ticks));

        for (;; at++) {
            if (at + run->count > thread->addresses->len ||
                log_block_of(thread, at)->begin_tsc > run->begin_tsc + 1000 * slack_ticks)
                return i;
            if (!memcmp(truth + at, ours, run->count * sizeof *ours))
                break;
        }
        run->found_at = at;
        reached = at + run->count;
    }
    return flow->runs->len;
}

static bool is_declared(unsigned vcpu, const struct log_block *block)
{
    for (unsigned i = 0; i < capture->gaps->len; i++) {
        const struct vt_gap *gap = &g_array_index(capture->gaps, struct vt_gap, i);

        if (gap->vcpu == vcpu && !g_str_equal(gap->cause, VT_GAP_HOST_EVENTS) &&
            block->end_tsc + slack_ticks >= gap->begin_tsc &&
            block->begin_tsc <= gap->end_tsc + slack_ticks)
            return true;
    }
    return block->begin_tsc <= capture->info.begin_tsc || block->end_tsc >= capture->info.end_tsc;
}

/* What is in the log and in no recorded gap, and is missing from the flow: where decoding says that
 * it has a gap, or where it does not. */
static uint64_t count_missing(const struct flow *flow, const struct log_thread *thread,
                              unsigned vcpu, bool after_errors)
{
    uint64_t count = 0;

    for (size_t i = 0, at = 0; i <= flow->runs->len; i++) {
        const struct run *run =
            i < flow->runs->len ? &g_array_index(flow->runs, struct run, i) : NULL;
        size_t end = run ? run->found_at : thread->addresses->len;

        while (at < end && after_errors == (run ? run->follows_error : flow->has_error)) {
            const struct log_block *block = log_block_of(thread, at);
            size_t next = MIN(end, log_block_end(thread, block));

            count += is_declared(vcpu, block) ? 0 : next - at;
            at = next;
        }
        at = run ? run->found_at + run->count + UNPACKED_INSTRUCTIONS : at;
    }
    return count;
}

/* Prints how often the log has each address under each root, within the runs. */
static uint64_t print_counts(const struct flow *flow, const struct log_thread *thread)
{
    g_autoptr(GHashTable) by_root =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
    uint64_t wrong_roots = 0;
    const char *comma = "";
    GHashTableIter roots, addresses;
    void *root = NULL, *counts = NULL, *address, *count;

    for (unsigned i = 0; i < flow->runs->len; i++) {
        const struct run *run = &g_array_index(flow->runs, struct run, i);

        for (size_t j = 0, block_end = 0; j < run->count; j++) {
            if (run->found_at + j >= block_end) {
                const struct log_block *block = log_block_of(thread, run->found_at + j);

                block_end = log_block_end(thread, block);
                root = (void *)block->root;
                if (!(counts = g_hash_table_lookup(by_root, root)))
                    g_hash_table_insert(by_root, root,
                                        counts = g_hash_table_new_full(NULL, NULL, NULL, g_free));
            }
            address = (void *)g_array_index(thread->addresses, uint64_t, run->found_at + j);
            wrong_roots += (uintptr_t)root != g_array_index(flow->roots, uint64_t, run->first + j);
            if (!(count = g_hash_table_lookup(counts, address)))
                g_hash_table_insert(counts, address, count = g_new0(size_t, 1));
            ++*(size_t *)count;
        }
    }
    printf("\"counts\": [");
    for (g_hash_table_iter_init(&roots, by_root); g_hash_table_iter_next(&roots, &root, &counts);)
        for (g_hash_table_iter_init(&addresses, counts);
             g_hash_table_iter_next(&addresses, &address, &count); comma = ",")
            printf("%s[%zu,%zu,%zu]", comma, (size_t)root, (size_t)address, *(size_t *)count);
    printf("], ");
    return wrong_roots;
}

static void add_visit(void *visits, const struct vt_capture_event *event)
{
    GArray *array = visits;

    if (event->kind == VT_EVENT_ENTRY)
        g_array_append_vals(array, &(struct span){event->tsc, UINT64_MAX - slack_ticks}, 1);
    if (event->kind == VT_EVENT_EXIT && array->len)
        g_array_index(array, struct span, array->len - 1).end_tsc = event->tsc;
}

/* The spans that lie between no entry record and its exit record. */
static unsigned count_stray_spans(const struct flow *flow, unsigned vcpu)
{
    g_autoptr(GArray) visits = g_array_new(false, false, sizeof(struct span));
    unsigned strays = 0, next = 0;

    vt_capture_read_events(capture, vcpu, add_visit, visits, NULL);
    for (unsigned i = 0; i < flow->spans->len; i++) {
        const struct span *span = &g_array_index(flow->spans, struct span, i);

        while (next < visits->len &&
               g_array_index(visits, struct span, next).begin_tsc <= span->begin_tsc + slack_ticks)
            next++;
        strays += !next || g_array_index(visits, struct span, next - 1).end_tsc + slack_ticks <
                               span->end_tsc;
    }
    return strays;
}

/* Loops repeat their addresses, so those that came lately are not looked up again. */
static void add_addresses(GHashTable *set, const struct log_thread *thread)
{
    g_autofree uint64_t *recent = g_new0(uint64_t, N_RECENT);

    for (unsigned i = 0; i < thread->addresses->len; i++) {
        uint64_t address = g_array_index(thread->addresses, uint64_t, i);

        if (!address || recent[address % N_RECENT] != address)
            g_hash_table_add(set, (void *)address);
        recent[address % N_RECENT] = address;
    }
}

static void note_target(const struct log_thread *thread)
{
    GHashTableIter iter;
    void *address;

    g_hash_table_add(target_threads, (void *)thread);
    add_addresses(target_addresses, thread);
    for (g_hash_table_iter_init(&iter, target_addresses);
         g_hash_table_iter_next(&iter, &address, NULL);) {
        g_hash_table_add(target_pages, (void *)vt_page_floor((uintptr_t)address));
        g_hash_table_add(target_pages, (void *)vt_page_floor((uintptr_t)address + 15));
    }
}

static void compare_vcpu(unsigned vcpu, GPtrArray *threads, enum vt_engine engine)
{
    g_autoptr(vt_codebook) book = vt_codebook_new(capture->image, &capture->info.params);
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) roots = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) runs = g_array_new(false, false, sizeof(struct run));
    g_autoptr(GArray) spans = g_array_new(false, false, sizeof(struct span));
    struct flow flow = {addresses, roots, runs, spans, .broken = true};
    const struct log_thread *match = NULL;
    unsigned placed = 0;

    g_assert(vt_reader_each(capture, book, vcpu, &(struct vt_decoding){.engine = engine, .jobs = 2},
                            add_stretch, &flow, NULL));
    for (unsigned i = 0; i < threads->len && runs->len && !match; i++) {
        const struct log_thread *thread = threads->pdata[i];
        unsigned found = thread->vmcb ? place_runs(&flow, thread) : 0;

        placed = MAX(placed, found);
        match = found == runs->len ? thread : NULL;
    }
    printf("{\"vcpu\": %u, \"instructions\": %u, \"errors\": %" PRIu64
           ", \"runs\": %u, \"runs_in_log\": %u, ",
           vcpu, addresses->len, flow.errors, runs->len, placed);
    if (match) {
        note_target(match);
        printf("\"wrong_roots\": %" PRIu64 ", ", print_counts(&flow, match));
        printf("\"undeclared\": %" PRIu64 ", \"vmcb\": %" PRIu64 ", ",
               count_missing(&flow, match, vcpu, false), match->vmcb);
        printf("\"undecoded\": %" PRIu64 ", ", count_missing(&flow, match, vcpu, true));
    }
    printf("\"spans\": %u, \"stray_spans\": %u}", spans->len, count_stray_spans(&flow, vcpu));
}

struct leaks {
    GHashTable *foreign_addresses;
    uint64_t packets, addresses;
};

/* By libipt's packet decoder, not ours. */
static void find_leaks(void *context, const struct vt_chunk *chunk)
{
    struct pt_config config = {.size = sizeof config,
                               .begin = (uint8_t *)chunk->bytes,
                               .end = (uint8_t *)chunk->bytes + chunk->size_bytes};
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    struct leaks *leaks = context;
    struct pt_packet packet;
    uint64_t ip = 0;
    int status = pt_pkt_sync_set(decoder, 0);

    while (status >= 0 && (status = pt_pkt_next(decoder, &packet, sizeof packet)) >= 0) {
        bool has_ip = packet.type == ppt_tip || packet.type == ppt_tip_pge ||
                      packet.type == ppt_tip_pgd || packet.type == ppt_fup;

        leaks->packets +=
            packet.type == ppt_vmcs || (packet.type == ppt_pip && !packet.payload.pip.nr);
        if (!has_ip || packet.payload.ip.ipc == pt_ipc_suppressed)
            continue;
        ip = vt_ip_expand(ip, packet.payload.ip.ipc, packet.payload.ip.ip);
        leaks->addresses += g_hash_table_contains(leaks->foreign_addresses, (void *)ip) &&
                            !g_hash_table_contains(target_addresses, (void *)ip);
    }
    leaks->packets += status != -pte_eos;
    pt_pkt_free_decoder(decoder);
}

static unsigned count_foreign_pages(void)
{
    unsigned count = 0;
    GHashTableIter pages;
    void *gva;

    for (unsigned i = 0; i < capture->image->spaces->len; i++) {
        const struct vt_space *space = capture->image->spaces->pdata[i];

        for (g_hash_table_iter_init(&pages, space->pages);
             g_hash_table_iter_next(&pages, &gva, NULL);)
            count += !g_hash_table_contains(target_pages, gva);
    }
    return count;
}

static void print_isolation(GPtrArray *threads)
{
    g_autoptr(GHashTable) foreign = g_hash_table_new(NULL, NULL);
    struct leaks leaks = {foreign, 0, 0};
    uint64_t blocks[2][2] = {0}; /* by whether a guest's, and whether traced */

    for (unsigned i = 0; i < threads->len; i++) {
        const struct log_thread *thread = threads->pdata[i];

        if (g_hash_table_contains(target_threads, thread))
            continue;
        add_addresses(foreign, thread);
        for (unsigned j = 0; j < thread->blocks->len; j++)
            blocks[thread->vmcb != 0][g_array_index(thread->blocks, struct log_block, j).traced]++;
    }
    for (unsigned i = 0; i < capture->vcpus->len; i++)
        vt_capture_read_chunks(capture, g_array_index(capture->vcpus, unsigned, i), find_leaks,
                               &leaks, NULL);
    printf("\"host_traced\": %" PRIu64 ", \"others_ran\": %" PRIu64 ", \"others_traced\": %" PRIu64
           ", \"foreign_packets\": %" PRIu64 ", \"foreign_addresses\": %" PRIu64
           ", \"foreign_pages\": %u",
           blocks[0][1], blocks[1][0] + blocks[1][1], blocks[1][1], leaks.packets, leaks.addresses,
           count_foreign_pages());
}

int main(int argc, char **argv)
{
    struct vt_pt_clock clock;

    g_assert(argc == 4 && (capture = vt_capture_open(argv[1], NULL)));

    uint64_t mask = g_str_equal(capture->info.scope, "all") ? 0 : UINT64_C(1) << 63;
    g_autoptr(GPtrArray) threads =
        log_read(argv[2], mask, g_str_equal(capture->info.scope, "kernel") ? mask : 0);

    vt_pt_clock_init(&clock, &capture->info.params, 0);
    slack_ticks = 2 * vt_pt_clock_mtc_ticks(&clock);
    target_addresses = g_hash_table_new(NULL, NULL);
    target_pages = g_hash_table_new(NULL, NULL);
    target_threads = g_hash_table_new(NULL, NULL);

    printf("{\"vcpus\": [");
    for (unsigned i = 0; i < capture->vcpus->len; i++) {
        fputs(i ? ", " : "", stdout);
        compare_vcpu(g_array_index(capture->vcpus, unsigned, i), threads,
                     g_str_equal(argv[3], "libipt") ? VT_ENGINE_LIBIPT : VT_ENGINE_FAST);
    }
    printf("], ");
    print_isolation(threads);
    puts("}");
    return 0;
}
