/* A made-up kernel whose code changes at moments that no test of a real guest can choose. */

#include "host/worker/guest/kernel-code.h"
#include "hv/perf/clock.h"
#include "tests/unit/support/encoder.h"
#include "tests/unit/unit.h"

#define TEXT UINT64_C(0xffffffff81000000)
#define LOADED UINT64_C(0xffffffffc0000000)
#define SYNC (TEXT + 0x800)
#define UNLOAD (TEXT + 0x900)

/* The frames of RAM. */
enum {
    ROOT = 1,
    UPPER_TABLE,
    TEXT_DIRECTORY,
    TEXT_TABLE,
    LOADED_DIRECTORY,
    LOADED_TABLE,
    TEXT_PAGE,
    LOADED_PAGE,
    SPARE_PAGE,
    N_FRAMES
};

static uint64_t ram[N_FRAMES][VT_PAGE_ENTRIES];
static char *const text = (char *)ram[TEXT_PAGE], *const loaded = (char *)ram[LOADED_PAGE];

static struct vt_worker_job job = {.params = {.cpuid_0x15_eax = 1, .cpuid_0x15_ebx = 100}};
static struct vt_tables tables;
static struct vt_modules modules;
static struct vt_kernel_code *code;
static struct vt_watched watched;
static struct vt_kernel_events *events;
static struct vt_log agent_log;
static struct vt_window window;

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gpa, void *page)
{
    return gpa < sizeof ram && memcpy(page, ram[gpa / VT_PAGE_BYTES], VT_PAGE_BYTES);
}

static void digest(G_GNUC_UNUSED void *context, const uint64_t *gpas, size_t count,
                   struct vt_digest *digests)
{
    for (size_t i = 0; i < count; i++)
        vt_digest_page(&digests[i], (const uint8_t *)ram[gpas[i] / VT_PAGE_BYTES]);
}

static void load_page(G_GNUC_UNUSED void *context, struct vt_space *space, uint64_t gva)
{
    vt_kernel_code_load(code, space, gva);
}

static void map(unsigned table, unsigned index, uint64_t frame)
{
    ram[table][index] = frame * VT_PAGE_BYTES | 1;
}

/* All code is dots, but for the second half of the loaded page, which is free. */
static void begin_window(void)
{
    map(ROOT, 0, SPARE_PAGE);
    map(ROOT, 511, UPPER_TABLE);
    map(UPPER_TABLE, 510, TEXT_DIRECTORY);
    map(TEXT_DIRECTORY, 8, TEXT_TABLE);
    map(TEXT_TABLE, 0, TEXT_PAGE);
    map(UPPER_TABLE, 511, LOADED_DIRECTORY);
    map(LOADED_DIRECTORY, 0, LOADED_TABLE);
    map(LOADED_TABLE, 0, LOADED_PAGE);
    memset(text, '.', VT_PAGE_BYTES);
    memset(loaded, '.', VT_PAGE_BYTES / 2);
    memset(loaded + VT_PAGE_BYTES / 2, 0xcc, VT_PAGE_BYTES / 2);

    vt_tables_init(&tables, 0, read_page, NULL);
    modules = (struct vt_modules){.image = vt_image_new(), .tables = &tables};
    modules.image->loader.page = load_page;
    vt_modules_init(&modules);
    vt_module_add_symbol(modules.kernel, TEXT, 0x10, "perf_event_text_poke");
    vt_module_add_symbol(modules.kernel, SYNC, 0x10, "do_sync_core");
    vt_module_add_symbol(modules.kernel, UNLOAD, 0x10, "free_module.part.0");
    vt_module_sort(modules.kernel);
    code = vt_kernel_code_new(&modules, &job, digest);
    window = (struct vt_window){vt_clock_now_tsc(), vt_clock_now_tsc() + 1000000, NULL, 0};
    agent_log =
        (struct vt_log){.schedule = vt_schedule_new(),
                        .changes = g_array_new(false, false, sizeof(struct vt_agent_change)),
                        .is_dated = true,
                        .base = {.tsc = window.begin_tsc, .ticks_per_ns = 1}};
}

/* Times count from the window's start. */
static void log_change(int64_t time, uint64_t gva, const char *old, const char *new)
{
    struct vt_agent_change change = {.ns = time,
                                     .map = {.start = gva, .end = gva + 1},
                                     .old = g_bytes_new_static(old, strlen(old)),
                                     .new = g_bytes_new_static(new, strlen(new))};

    g_array_append_val(agent_log.changes, change);
}

static void end_window(const struct vt_log *log)
{
    vt_kernel_code_end_window(code, log);
    vt_kernel_code_take_log(code, log, &window);
    vt_watched_init(&watched, modules.kernel);
    events = vt_kernel_events_new(&watched, &job.params);
}

static void settle(void)
{
    vt_kernel_code_settle(code, vt_kernel_events_patching(events));
}

static void run_at(uint64_t time, uint64_t ip)
{
    g_autoptr(GByteArray) stream = g_byte_array_new();

    encode(stream, PACKET_WITH(tsc, tsc, (window.begin_tsc + time) & VT_TSC_MASK));
    encode(stream, PACKET_IP(tip, ip));

    struct vt_chunk chunk = {
        .begin_tsc = window.begin_tsc, .bytes = stream->data, .size_bytes = stream->len};
    g_autoptr(vt_survey) survey = vt_survey_new(&chunk, &job.params, &watched);

    vt_kernel_events_add(events, survey);
}

static int byte_at(uint64_t time, uint64_t gva)
{
    struct vt_image *image = modules.image;
    struct vt_space *space = image->shared;
    uint8_t byte = '?';

    for (struct vt_space *it = image->first_patches; it && it->begin_tsc <= window.begin_tsc + time;
         it = it->next)
        space = it;
    vt_image_read(image, space, gva, &byte, 1);
    return byte;
}

START_TEST(a_patch_after_the_log_has_ended_is_unknown)
{
    begin_window();
    text[0] = 'a';
    log_change(5000, TEXT, ".", "a");
    end_window(&agent_log);
    text[0] = text[64] = loaded[64] = 'b';
    settle();
    ck_assert(!vt_kernel_code_wants_scan(code));
    ck_assert_int_eq(byte_at(0, TEXT), '.');
    ck_assert_int_eq(byte_at(6000, TEXT), 'a');
    ck_assert_int_eq(byte_at(0, TEXT + 64), '?');
    ck_assert_int_eq(byte_at(6000, TEXT + 64), '?');
    ck_assert_int_eq(byte_at(0, TEXT + 128), '.');
    ck_assert_int_eq(byte_at(0, LOADED + 64), '?');
    ck_assert_int_eq(byte_at(0, LOADED + 128), '.');
}
END_TEST

START_TEST(new_code_is_known_only_if_it_was_logged_and_has_lasted)
{
    begin_window();
    loaded[2048] = loaded[2112] = loaded[2176] = 'a';
    log_change(5000, LOADED + 2048, "", "");
    log_change(5000, LOADED + 2112, "", "");
    end_window(&agent_log);
    loaded[2112] = 'b';
    settle();
    ck_assert_int_eq(byte_at(0, LOADED + 2048), '?');
    ck_assert_int_eq(byte_at(6000, LOADED + 2048), 'a');
    ck_assert_int_eq(byte_at(6000, LOADED + 2112), '?');
    ck_assert_int_eq(byte_at(6000, LOADED + 2176), '?');
    ck_assert_int_eq(byte_at(6000, LOADED + 2240), '?');
}
END_TEST

START_TEST(without_a_log_what_differs_at_either_end_is_unknown)
{
    begin_window();
    text[0] = text[64] = 'a';
    memcpy(ram[SPARE_PAGE], loaded, VT_PAGE_BYTES);
    map(LOADED_TABLE, 0, SPARE_PAGE);
    end_window(NULL);
    text[64] = '.';
    settle();
    ck_assert_int_eq(byte_at(0, TEXT), '?');
    ck_assert_int_eq(byte_at(0, TEXT + 64), '?');
    ck_assert_int_eq(byte_at(0, TEXT + 128), '.');
    ck_assert_int_eq(byte_at(0, LOADED), '?');
    ck_assert_ptr_nonnull(strstr(vt_kernel_code_trouble(code), "changed its code"));
}
END_TEST

START_TEST(with_a_log_that_lost_records_nothing_is_known_while_patches_are_made)
{
    begin_window();
    agent_log.schedule->whole_until_ns = 1000;
    end_window(&agent_log);
    run_at(100000, SYNC + 0x10);
    run_at(500000, SYNC + 1);
    run_at(400000, SYNC);
    settle();
    ck_assert_int_eq(byte_at(290000, TEXT), '.');
    ck_assert_int_eq(byte_at(300000, TEXT), '?');
    ck_assert_int_eq(byte_at(600000, TEXT), '?');
    ck_assert_int_eq(byte_at(610000, TEXT), '.');
}
END_TEST

static unsigned count_names_that_stay(void)
{
    struct vt_module *names = vt_module_new(1, VT_KERNEL_MODULE, NULL);

    vt_module_add_symbol(names, LOADED, 100, "first");
    vt_module_add_symbol(names, LOADED + 128, 100, "second");
    vt_module_sort(names);
    vt_kernel_code_check_names(code, names);

    unsigned count = names->symbols->len;

    vt_module_free(names);
    return count;
}

START_TEST(code_that_changed_before_its_names_came_has_none)
{
    begin_window();
    end_window(NULL);
    settle();
    ck_assert_int_eq(byte_at(0, LOADED), '.');
    ck_assert_uint_eq(count_names_that_stay(), 2);
    ck_assert_ptr_null(vt_kernel_code_trouble(code));
    loaded[130] = 'a';
    ck_assert_uint_eq(count_names_that_stay(), 1);
}
END_TEST

START_TEST(without_a_log_no_module_is_named_once_one_was_unloaded)
{
    begin_window();
    end_window(NULL);
    run_at(400000, UNLOAD);
    settle();
    ck_assert_uint_eq(count_names_that_stay(), 0);
}
END_TEST

START_TEST(a_trampolines_name_ends_before_the_next_program)
{
    static struct vt_module *names;

    begin_window();
    end_window(&agent_log);
    ck_assert_int_eq(byte_at(0, LOADED), '.');
    names = vt_module_new(1, VT_KERNEL_MODULE, NULL);
    vt_module_add_symbol(names, LOADED + 64, VT_PAGE_BYTES - 64, "bpf_trampoline_6442");
    vt_kernel_code_check_names(code, names);
    ck_assert(vt_module_find_symbol(names, LOADED + 2047));
    ck_assert(!vt_module_find_symbol(names, LOADED + 2048));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("kernel-code", a_patch_after_the_log_has_ended_is_unknown,
                    new_code_is_known_only_if_it_was_logged_and_has_lasted,
                    without_a_log_what_differs_at_either_end_is_unknown,
                    with_a_log_that_lost_records_nothing_is_known_while_patches_are_made,
                    code_that_changed_before_its_names_came_has_none,
                    without_a_log_no_module_is_named_once_one_was_unloaded,
                    a_trampolines_name_ends_before_the_next_program);
}
