#include "host/recording/timeline.h"
#include "tests/unit/unit.h"

#include <inttypes.h>

#define RING_BYTES (64u << 10)

enum {
    OURS = 0x1000,
    THEIRS = 0x2000,
    INNER = 0x3000
};

static struct vt_timeline timeline;
static GPtrArray *timelines;
static GHashTable *foreign;

static void start(bool sees_nesting)
{
    vt_timeline_init(&timeline, 3, sees_nesting, RING_BYTES);
    timelines = g_ptr_array_new();
    foreign = g_hash_table_new(NULL, NULL);
    g_ptr_array_add(timelines, &timeline);
}

#define EVENT(name, time, on)                           \
    vt_timeline_add(&timeline, &(struct vt_host_event){ \
                                   .kind = VT_HOST_EVENT_##name, .tsc = (time), .cpu = (on)})

static struct vt_owner on_core(int cpu, uint64_t vmcs, uint64_t tsc)
{
    return vt_timeline_core_owner(timelines, foreign, cpu,
                                  &(struct vt_span){vmcs, tsc - 10, tsc + 10, false});
}

static enum vt_owner_kind on_thread(uint64_t vmcs, uint64_t tsc)
{
    return vt_timeline_thread_owner(&timeline, &(struct vt_span){vmcs, tsc - 10, tsc + 10, false})
        .kind;
}

START_TEST(a_vmcs_is_adopted_only_beyond_doubt)
{
    start(true);
    EVENT(SWITCH_IN, 100, 1);
    EVENT(SWITCH_OUT, 200, 1);
    ck_assert_int_eq(on_core(1, THEIRS, 95).kind, VT_OWNER_UNKNOWN);
    ck_assert_int_eq(on_core(1, OURS, 105).kind, VT_OWNER_UNKNOWN);
    ck_assert_int_eq(on_core(1, OURS, 150).kind, VT_OWNER_TARGET);
    ck_assert_uint_eq(on_core(1, OURS, 195).vcpu, 3);
    ck_assert_int_eq(on_core(1, THEIRS, 205).kind, VT_OWNER_FOREIGN);
}
END_TEST

START_TEST(a_wrong_time_cannot_make_a_neighbour_ours)
{
    start(true);
    EVENT(SWITCH_IN, 100, 1);
    ck_assert_int_eq(on_core(1, THEIRS, 50).kind, VT_OWNER_FOREIGN);
    ck_assert_int_eq(on_core(1, THEIRS, 150).kind, VT_OWNER_UNKNOWN);
    ck_assert_int_eq(on_core(1, OURS, 160).kind, VT_OWNER_TARGET);
    ck_assert_int_eq(on_core(1, INNER, 170).kind, VT_OWNER_UNKNOWN);
}
END_TEST

START_TEST(nothing_is_adopted_by_a_guests_clock)
{
    struct vt_span span = {THEIRS, 140, 160, true};

    start(true);
    EVENT(SWITCH_IN, 100, 1);
    ck_assert_int_eq(vt_timeline_core_owner(timelines, foreign, 1, &span).kind, VT_OWNER_UNKNOWN);
    ck_assert_int_eq(on_core(1, OURS, 150).kind, VT_OWNER_TARGET);
}
END_TEST

START_TEST(a_nested_entry_may_be_among_lost_events)
{
    start(true);
    ck_assert_int_eq(on_thread(OURS, 50), VT_OWNER_TARGET);
    vt_timeline_add(&timeline, &(struct vt_host_event){
                                   .kind = VT_HOST_EVENT_LOST, .tsc = 100, .lost_until_tsc = 300});
    ck_assert(on_thread(INNER, 200) == VT_OWNER_NESTED && on_thread(OURS, 250) == VT_OWNER_TARGET);
}
END_TEST

START_TEST(a_reused_vmcs_page_is_not_ours)
{
    start(true);
    EVENT(KVM_EXIT, 100, 1);
    EVENT(SWITCH_OUT, 200, 1);
    ck_assert_int_eq(on_core(1, OURS, 50).kind, VT_OWNER_TARGET);
    ck_assert_int_ne(on_core(1, OURS, 500).kind, VT_OWNER_TARGET);
}
END_TEST

START_TEST(each_move_is_a_new_turn)
{
    start(true);
    for (int i = 1; i <= 4; i++) {
        EVENT(SWITCH_IN, 100 * i, i / 2 % 2);
        EVENT(SWITCH_OUT, 100 * i + 60, i / 2 % 2);
    }
    ck_assert_uint_eq(on_core(0, OURS, 130).turn, 0);
    ck_assert_uint_eq(on_core(0, OURS, 430).turn, 2);
    ck_assert_uint_eq(on_core(1, OURS, 230).turn, 1);
    ck_assert_uint_eq(on_core(1, OURS, 330).turn, 1);
}
END_TEST

START_TEST(nothing_is_adopted_while_events_are_lost)
{
    start(true);
    EVENT(SWITCH_IN, 100, 1);
    vt_timeline_add(&timeline, &(struct vt_host_event){
                                   .kind = VT_HOST_EVENT_LOST, .tsc = 100, .lost_until_tsc = 300});
    EVENT(KVM_ENTRY, 400, 1);
    ck_assert_int_eq(on_core(1, THEIRS, 200).kind, VT_OWNER_UNKNOWN);
    ck_assert_int_eq(on_core(1, OURS, 350).kind, VT_OWNER_TARGET);
}
END_TEST

START_TEST(a_window_that_opens_in_a_nested_guest)
{
    start(true);
    EVENT(NESTED_EXIT_SEEN, 100, 1);
    EVENT(NESTED_LEFT, 200, 1);
    EVENT(NESTED_ENTER, 300, 1);
    ck_assert_int_eq(on_thread(INNER, 50), VT_OWNER_NESTED);
    ck_assert_int_eq(on_thread(OURS, 250), VT_OWNER_TARGET);
    ck_assert_int_eq(on_thread(OURS, 295), VT_OWNER_TARGET);
    ck_assert_int_eq(on_thread(INNER, 305), VT_OWNER_NESTED);
    ck_assert_int_eq(on_core(1, INNER, 400).kind, VT_OWNER_NESTED);
}
END_TEST

START_TEST(a_stale_vmcs_matters_only_without_tracepoints)
{
    start(true);
    ck_assert(on_thread(OURS, 100) == VT_OWNER_TARGET && on_thread(THEIRS, 200) == VT_OWNER_TARGET);
    timeline.sees_nesting = false;
    ck_assert_int_eq(on_thread(INNER, 300), VT_OWNER_UNKNOWN);
}
END_TEST

static void note_interval(void *text, const char *cause, uint64_t begin_tsc, uint64_t end_tsc)
{
    g_string_append_printf(text, "%s %" PRIu64 "-%" PRIu64 "; ", cause, begin_tsc, end_tsc);
}

static void assert_doubts(const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (unsigned i = 0; i < timeline.doubts->len; i++)
        note_interval(text, "doubt",
                      g_array_index(timeline.doubts, struct vt_cpu_interval, i).begin_tsc,
                      g_array_index(timeline.doubts, struct vt_cpu_interval, i).end_tsc);
    ck_assert_str_eq(text->str, expected);
}

static enum vt_owner_kind on_either(bool core, uint64_t vmcs, uint64_t tsc)
{
    return core ? on_core(1, vmcs, tsc).kind : on_thread(vmcs, tsc);
}

/* The interrupt that publishes the trace comes before KVM says whose the exit was. */
START_TEST(a_nested_guest_that_shows_late_is_taken_back)
{
    for (int core = 0; core < 2; core++) {
        start(true);
        EVENT(SWITCH_IN, 50, 1);
        EVENT(KVM_ENTRY, 90, 1);
        EVENT(KVM_EXIT, 200, 1);
        ck_assert_int_eq(on_either(core, INNER, 100), VT_OWNER_TARGET);
        EVENT(NESTED_EXIT_SEEN, 210, 1);
        EVENT(KVM_ENTRY, 290, 1);
        ck_assert_int_eq(on_either(core, INNER, 300), VT_OWNER_NESTED);
        EVENT(NESTED_LEFT, 400, 1);
        ck_assert_int_eq(on_either(core, OURS, 500), VT_OWNER_TARGET);
        EVENT(NESTED_ENTER, 600, 1);
        EVENT(NESTED_EXIT_SEEN, 700, 1);
        vt_timeline_stop(&timeline, 800);
        assert_doubts("doubt 90-210; ");
        vt_timeline_finish(&timeline);
        g_ptr_array_unref(timelines);
        g_hash_table_unref(foreign);
    }
}
END_TEST

START_TEST(a_span_is_in_doubt_until_the_thread_has_gone_on)
{
    start(true);
    EVENT(KVM_ENTRY, 90, 1);
    EVENT(KVM_EXIT, 200, 1);
    on_thread(OURS, 100);
    EVENT(SWITCH_OUT, 210, 1);
    vt_timeline_stop(&timeline, 300);
    assert_doubts("");

    vt_timeline_skip(&timeline, 300, 1000);
    EVENT(KVM_ENTRY, 1090, 1);
    EVENT(KVM_EXIT, 1200, 1);
    on_thread(INNER, 1100);
    vt_timeline_stop(&timeline, 1300);
    assert_doubts("doubt 1090-1300; ");
}
END_TEST

START_TEST(time_on_an_untraced_cpu_has_its_cause)
{
    g_autoptr(GArray) outages = g_array_new(false, false, sizeof(struct vt_cpu_interval));
    g_autoptr(GString) text = g_string_new(NULL);
    cpu_set_t traced = {0};
    static const int cpus[] = {1, 0, 1, 0, 1};

    start(true);
    for (int i = 0; i < 5; i++) {
        EVENT(SWITCH_IN, 100 * i + 100, cpus[i]);
        EVENT(SWITCH_OUT, 100 * i + 160, cpus[i]);
    }
    CPU_SET(1, &traced);
    g_array_append_vals(outages, (&(struct vt_cpu_interval){370, 520, 1, 0}), 1);
    timeline.traced = (struct vt_traced_cpus){&traced, outages, note_interval, text};
    vt_timeline_find_untraced(&timeline);
    ck_assert_str_eq(text->str,
                     "moved-off-core 200-260; cpu-offline 400-460; cpu-offline 500-520; ");
}
END_TEST

START_TEST(a_long_window_takes_bounded_memory_and_hides_no_gap)
{
    const uint64_t last_tsc = 30000000;
    g_autoptr(GArray) outages = g_array_new(false, false, sizeof(struct vt_cpu_interval));
    g_autoptr(GString) text = g_string_new(NULL);
    cpu_set_t traced = {0};

    start(true);
    CPU_SET(1, &traced);
    timeline.traced = (struct vt_traced_cpus){&traced, outages, note_interval, text};
    EVENT(SWITCH_IN, 100, 1);
    ck_assert_int_eq(on_core(1, OURS, 130).kind, VT_OWNER_TARGET);
    for (uint64_t tsc = 100; tsc <= last_tsc; tsc += 100) {
        int cpu = tsc == 500 ? 2 : 1;

        EVENT(SWITCH_IN, tsc, cpu);
        EVENT(NESTED_ENTER, tsc + 50, cpu);
        EVENT(NESTED_LEFT, tsc + 55, cpu);
        EVENT(SWITCH_OUT, tsc + 60, cpu);
    }
    ck_assert_uint_le((timeline.on_cpu->len + timeline.nestings->len) *
                          sizeof(struct vt_cpu_interval),
                      vt_timeline_bytes(RING_BYTES));
    ck_assert_uint_eq(on_core(1, OURS, last_tsc + 20).turn, 2);
    ck_assert_int_eq(on_core(1, OURS, 230).kind, VT_OWNER_UNKNOWN);
    ck_assert(vt_timeline_may_be_on(&timeline, 1, 230, 240));
    ck_assert(vt_timeline_may_be_nested(&timeline, 252, 253));
    ck_assert(!vt_timeline_may_be_nested(&timeline, last_tsc, last_tsc + 40));
    vt_timeline_find_untraced(&timeline);
    ck_assert_str_eq(text->str, "moved-off-core 500-560; ");
}
END_TEST

START_TEST(retired_visits_to_an_untraced_cpu_spare_the_flow_between_them)
{
    g_autoptr(GArray) outages = g_array_new(false, false, sizeof(struct vt_cpu_interval));
    g_autoptr(GString) text = g_string_new(NULL);
    cpu_set_t traced = {0};

    start(true);
    CPU_SET(1, &traced);
    CPU_SET(3, &traced);
    timeline.traced = (struct vt_traced_cpus){&traced, outages, note_interval, text};
    for (uint64_t tsc = 100; tsc <= 10000000; tsc += 100) {
        int cpu = tsc == 500 || tsc == 600 || tsc == 9000 || tsc == 9000000 ? 2 : 1;

        cpu = tsc == 20000 ? 3 : cpu;
        EVENT(SWITCH_IN, tsc, cpu);
        EVENT(SWITCH_OUT, tsc + 60, cpu);
    }
    vt_timeline_find_untraced(&timeline);
    vt_timeline_note_late_outage(&timeline, 3, 30000);
    vt_timeline_note_late_outage(&timeline, 3, 19000);
    ck_assert_str_eq(text->str, "moved-off-core 500-660; moved-off-core 9000-9060; "
                                "moved-off-core 9000000-9000060; cpu-offline 19000-20060; ");
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE(
        "timeline", nothing_is_adopted_by_a_guests_clock, a_nested_entry_may_be_among_lost_events,
        a_vmcs_is_adopted_only_beyond_doubt, a_wrong_time_cannot_make_a_neighbour_ours,
        a_reused_vmcs_page_is_not_ours, each_move_is_a_new_turn,
        nothing_is_adopted_while_events_are_lost, a_window_that_opens_in_a_nested_guest,
        a_stale_vmcs_matters_only_without_tracepoints, a_nested_guest_that_shows_late_is_taken_back,
        a_span_is_in_doubt_until_the_thread_has_gone_on, time_on_an_untraced_cpu_has_its_cause,
        a_long_window_takes_bounded_memory_and_hides_no_gap,
        retired_visits_to_an_untraced_cpu_spare_the_flow_between_them);
}
