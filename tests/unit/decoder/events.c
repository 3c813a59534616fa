/* Host events come back from a capture as they went in, and a hostile block is refused. */

#include "decoder/capture/capture.h"
#include "decoder/capture/event-block.h"
#include "decoder/capture/writer.h"
#include "tests/unit/unit.h"

#include <unistd.h>
#include <zstd.h>

#define N_VCPUS 3
#define N_EVENTS 30000

static char *new_path(void)
{
    return g_strdup_printf("%s/events-%d.vtrace", g_get_tmp_dir(), getpid());
}

static GArray *new_events(void)
{
    return g_array_new(false, false, sizeof(struct vt_capture_event));
}

static void keep(void *events, const struct vt_capture_event *event)
{
    g_array_append_vals(events, event, 1);
}

/* Of any width. */
static uint64_t random_number(GRand *random)
{
    uint64_t high = g_rand_int(random), low = g_rand_int(random);

    return (high << 32 | low) >> g_rand_int_range(random, 0, 64);
}

static GArray *random_events(unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    GArray *events = new_events();
    struct vt_capture_event event = {.tsc = UINT64_C(1) << 63};

    while (events->len < N_EVENTS) {
        event.tsc += 1 + (random_number(random) >> 20);
        event.kind = g_rand_int_range(random, 0, VT_EVENT_UNKNOWN);
        event.cpu = g_rand_int_range(random, 0, 9) ? event.cpu : (int)random_number(random);
        event.reason = g_rand_boolean(random) ? -1 : (int64_t)(random_number(random) >> 1);
        event.ip = g_rand_boolean(random) ? 0 : random_number(random);
        keep(events, &event);
    }
    return events;
}

static const struct vt_capture_event *at(const GArray *events, unsigned index)
{
    return &g_array_index(events, struct vt_capture_event, index);
}

static void assert_starts_with(const GArray *all, const GArray *some)
{
    ck_assert_uint_le(some->len, all->len);
    for (unsigned i = 0; i < some->len; i++) {
        const struct vt_capture_event *a = at(all, i), *b = at(some, i);

        if (a->tsc != b->tsc || a->kind != b->kind || a->cpu != b->cpu || a->reason != b->reason ||
            a->ip != b->ip)
            ck_abort_msg("event %u differs", i);
    }
}

static void add_as_row(struct vt_writer *writer, int64_t vcpu, const struct vt_capture_event *it)
{
    vt_writer_add_row(writer, VT_TABLE_HOST_EVENTS,
                      g_variant_new(VT_ROW_HOST_EVENTS, vcpu, it->tsc,
                                    vt_event_kind_names[it->kind], (int64_t)it->cpu,
                                    it->reason >= 0, it->reason, it->ip != 0, it->ip));
}

/* The vCPUs take turns to add a few. So many of each hundred turns go into rows. */
static void check_round_trip(int row_percent)
{
    g_autofree char *path = new_path();
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(row_percent);
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);

    for (unsigned vcpu = 0; vcpu < N_VCPUS; vcpu++) {
        vt_writer_add_stream(writer, 2 * vcpu);
        g_ptr_array_add(all, random_events(vcpu));
    }
    for (unsigned done = 0, count; done < N_EVENTS; done += count) {
        bool as_rows = g_rand_int_range(random, 0, 100) < row_percent;

        count = g_rand_int_range(random, 0, done < N_EVENTS / 2 ? 50 : 9000);
        count = MIN(count, N_EVENTS - done);
        for (unsigned i = 0; as_rows && i < count * N_VCPUS; i++)
            add_as_row(writer, i % N_VCPUS * INT64_C(2),
                       at(all->pdata[i % N_VCPUS], done + i / N_VCPUS));
        for (unsigned vcpu = 0; !as_rows && vcpu < N_VCPUS; vcpu++)
            vt_writer_add_events(writer, 2 * vcpu, at(all->pdata[vcpu], done), count);
    }
    ck_assert(vt_writer_commit(writer, &(struct vt_capture_info){0}, NULL));

    g_autoptr(vt_capture) capture = vt_capture_open(path, NULL);

    unlink(path);
    for (unsigned vcpu = 0; vcpu < N_VCPUS; vcpu++) {
        g_autoptr(GArray) found = new_events();

        ck_assert(vt_capture_read_events(capture, 2 * vcpu, keep, found, NULL));
        ck_assert_uint_eq(found->len, N_EVENTS);
        assert_starts_with(all->pdata[vcpu], found);
    }
}

START_TEST(blocks_and_rows_and_a_mix_give_the_events_that_were_added)
{
    check_round_trip(0);
    check_round_trip(30);
    check_round_trip(100);
}
END_TEST

START_TEST(events_that_have_no_room_are_a_gap)
{
    const uint64_t limit_bytes = 256 << 10;
    g_autofree char *path = new_path();
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    g_autoptr(GArray) events = random_events(7);
    g_autoptr(GArray) found = new_events();

    ck_assert(vt_writer_reserve(writer, limit_bytes, NULL));
    vt_writer_add_stream(writer, 0);
    vt_writer_add_events(writer, 0, at(events, 0), events->len);
    ck_assert(vt_writer_is_full(writer));
    ck_assert(vt_writer_commit(writer, &(struct vt_capture_info){0}, NULL));

    g_autoptr(vt_capture) capture = vt_capture_open(path, NULL);

    unlink(path);
    ck_assert(vt_capture_read_events(capture, 0, keep, found, NULL));
    ck_assert(found->len > 0 && found->len < N_EVENTS);
    assert_starts_with(events, found);
    ck_assert_uint_eq(capture->gaps->len, 1);

    const struct vt_gap *gap = &g_array_index(capture->gaps, struct vt_gap, 0);

    ck_assert_str_eq(gap->cause, VT_GAP_HOST_EVENTS);
    ck_assert_uint_eq(gap->begin_tsc, at(events, found->len)->tsc);
    ck_assert_uint_eq(gap->end_tsc, at(events, N_EVENTS - 1)->tsc);
}
END_TEST

/* The block says that it has two events, from 100 to 105. */
static const char *fault_of(const void *content, size_t size_bytes, size_t cut_bytes)
{
    g_autoptr(vt_event_unpacker) unpacker = vt_event_unpacker_new();
    g_autoptr(GArray) events = new_events();
    uint8_t frame[256];
    size_t frame_bytes = ZSTD_compress(frame, sizeof frame, content, size_bytes, 1);
    struct vt_event_block block = {2, 100, 105, frame, frame_bytes - MIN(cut_bytes, frame_bytes)};

    return vt_event_unpacker_run(unpacker, &block, keep, events) ?: "";
}

#define FAULT_OF(content) fault_of(content, sizeof(content) - 1, 0)
#define NINE_FULL_BYTES "\xff\xff\xff\xff\xff\xff\xff\xff\xff"

START_TEST(a_hostile_block_is_refused)
{
    static const char zeros[VT_EVENT_BLOCK_MAX_BYTES + 1], valid[] = "\2\3\4\0\5";
    const char *invalid[] = {
        FAULT_OF(""),
        FAULT_OF("\5\3\4\0\5"),                          /* details beyond the end */
        FAULT_OF(NINE_FULL_BYTES "\1\3\4\0\5"),          /* far beyond */
        FAULT_OF("\2\3\5\0\5"),                          /* no such kind */
        FAULT_OF("\2\3\x44\0\5"),                        /* a reserved bit */
        FAULT_OF("\2\3\x14\0\5"),                        /* its reason is missing */
        FAULT_OF("\7\3\x0c\xff\xff\xff\xff\x10\0\5"),    /* a CPU of 33 bits */
        FAULT_OF("\x0c\3\x14" NINE_FULL_BYTES "\1\0\5"), /* a reason of 64 */
        FAULT_OF("\x0c\3\x24" NINE_FULL_BYTES "\2\0\5"), /* an address of 65 */
        FAULT_OF("\2\3\4\5"),                            /* too few times */
        FAULT_OF("\2\3\4\0\5\0"),                        /* too many */
        FAULT_OF("\2\3\4\0\x85"),                        /* the last is cut short */
        FAULT_OF("\2\3\4\0\6"),                          /* another end than the row's */
        FAULT_OF("\3\3\4\3\0\5\0"),                      /* another count */
    };

    ck_assert_str_eq(FAULT_OF(valid), "");
    for (size_t i = 0; i < G_N_ELEMENTS(invalid); i++)
        ck_assert_msg(strstr(invalid[i], "is invalid"), "case %zu: '%s'", i, invalid[i]);
    ck_assert_ptr_nonnull(strstr(fault_of(zeros, sizeof zeros, 0), "limit of 64 KiB"));
    ck_assert_ptr_nonnull(strstr(fault_of(valid, sizeof valid - 1, 1), "checksum"));
    ck_assert_ptr_nonnull(strstr(fault_of(valid, sizeof valid - 1, SIZE_MAX), "header"));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("events", blocks_and_rows_and_a_mix_give_the_events_that_were_added,
                    events_that_have_no_room_are_a_gap, a_hostile_block_is_refused);
}
