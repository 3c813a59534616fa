/* A made-up guest that boots, and changes its code between the passes that read it. */

#include "host/worker/guest/boot.h"
#include "hv/perf/clock.h"
#include "tests/unit/unit.h"

#define TEXT UINT64_C(0xffffffff81000000)
#define N_SYMBOLS 512
#define FAR_INIT_OFFSET (8u << 20)
#define MTC_TICKS 10

/* The frames of RAM. The first root maps each to itself, and the second only the kernel's image. */
enum {
    EARLY_ROOT = 1,
    EARLY_UPPER_TABLE,
    EARLY_DIRECTORY,
    ROOT,
    UPPER_TABLE,
    DIRECTORY,
    TABLE,
    DECOMPRESSOR,
    CODE,
    INIT_CODE,
    SYMBOLS,
    N_FRAMES = SYMBOLS + 3
};

static uint64_t ram[N_FRAMES][VT_PAGE_ENTRIES];
static struct vt_tables tables;
static struct vt_modules modules;
static struct vt_boot *boot;
static struct vt_survey *survey;
static uint64_t lost_tsc;
static bool frees_init_code; /* as soon as the kernel is being read */

static char *bytes_of(unsigned frame)
{
    return (char *)ram[frame];
}

static uint64_t gpa_of(unsigned frame)
{
    return (uint64_t)frame * VT_PAGE_BYTES;
}

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gpa, void *page)
{
    return gpa < sizeof ram && memcpy(page, ram[gpa / VT_PAGE_BYTES], VT_PAGE_BYTES);
}

static void read_row(uint64_t gpa, size_t n_pages, uint8_t *pages)
{
    if (frees_init_code) {
        ram[TABLE][INIT_CODE - CODE] |= UINT64_C(1) << 63;
        memset(ram[INIT_CODE], 'x', VT_PAGE_BYTES);
    }
    for (size_t at = 0; at < n_pages * VT_PAGE_BYTES; at += VT_PAGE_BYTES)
        if (!read_page(NULL, gpa + at, pages + at))
            memset(pages + at, 0, VT_PAGE_BYTES);
}

static void digest(G_GNUC_UNUSED void *context, const uint64_t *gpas, size_t count,
                   struct vt_digest *digests)
{
    uint8_t page[VT_PAGE_BYTES];

    for (size_t i = 0; i < count; i++) {
        read_row(gpas[i], 1, page);
        vt_digest_page(&digests[i], page);
    }
}

static void load_page(G_GNUC_UNUSED void *context, struct vt_space *space, uint64_t gva)
{
    if (space->source)
        vt_boot_load(boot, space, gva);
}

static void put(GByteArray *out, uint64_t value, size_t size)
{
    g_byte_array_append(out, (const uint8_t *)&value, size);
}

/* As before Linux 6.4, with each character as its own token. */
static void write_symbols(void)
{
    static const char *const first_names[] = {"ttext_poke_early", "t__text_poke"};
    g_autoptr(GByteArray) out = g_byte_array_new();
    size_t marker = 0;

    for (size_t i = 0; i < N_SYMBOLS; i++)
        put(out, i + 1 < N_SYMBOLS ? 16 * i : FAR_INIT_OFFSET, 4);
    put(out, TEXT, 8);
    put(out, N_SYMBOLS, 8);
    for (size_t i = 0, first = out->len; i < N_SYMBOLS; i++) {
        const char *name = i < G_N_ELEMENTS(first_names) ? first_names[i] : "tf";

        marker = i == 256 ? out->len - first : marker;
        put(out, strlen(name), 1);
        g_byte_array_append(out, (const uint8_t *)name, strlen(name));
    }
    put(out, 0, -out->len % 8);
    put(out, (uint64_t)marker << 32, 8);
    for (unsigned i = 0; i < 256; i++)
        put(out, i ?: '?', 2);
    for (size_t i = 0; i < 256; i++)
        put(out, 2 * i, 2);
    memcpy(&ram[SYMBOLS], out->data, out->len);
}

/* A time that is clear of the margins around all others. */
static uint64_t now(void)
{
    g_usleep(10);

    uint64_t tsc = vt_clock_now_tsc();

    g_usleep(10);
    return tsc;
}

/* All code is dots. */
static void power_on(void)
{
    ram[EARLY_ROOT][0] = gpa_of(EARLY_UPPER_TABLE) | 1;
    ram[EARLY_UPPER_TABLE][0] = gpa_of(EARLY_DIRECTORY) | 1;
    ram[EARLY_DIRECTORY][0] = 0x81;
    ram[ROOT][511] = gpa_of(UPPER_TABLE) | 1;
    ram[UPPER_TABLE][510] = gpa_of(DIRECTORY) | 1;
    ram[DIRECTORY][8] = gpa_of(TABLE) | 1;
    for (unsigned frame = CODE; frame < N_FRAMES; frame++)
        ram[TABLE][frame - CODE] = gpa_of(frame) | 1;
    for (unsigned frame = DECOMPRESSOR; frame < SYMBOLS; frame++)
        memset(ram[frame], '.', VT_PAGE_BYTES);
    write_symbols();

    vt_tables_init(&tables, 0, read_page, NULL);
    modules = (struct vt_modules){.image = vt_image_new(), .tables = &tables};
    modules.image->loader.page = load_page;
    vt_modules_init(&modules);
    boot = vt_boot_new(&modules, &(struct vt_ram_reader){read_row, digest}, MTC_TICKS);
    survey = vt_survey_new(&(struct vt_chunk){0}, &(struct vt_pt_params){0}, NULL);
}

static void start_kernel(void)
{
    power_on();
    ck_assert(!vt_boot_see_root(boot, gpa_of(ROOT)));
}

static void pass(void)
{
    g_usleep(vt_boot_keep_up(boot) + 1000);
    vt_boot_keep_up(boot);
}

static void run(enum vt_watched_kind kind)
{
    g_array_append_vals(survey->runs, &(struct vt_watched_run){.kind = kind, .tsc = now()}, 1);
}

/* Returns a time just after it, before the next event. */
static uint64_t patch(enum vt_watched_kind kind, size_t offset, char value)
{
    run(kind);
    run(VT_WATCHED_REWRITE);
    bytes_of(CODE)[offset] = value;

    uint64_t tsc = now();

    run(VT_WATCHED_REWRITE);
    run(kind);
    return tsc;
}

static void settle(uint64_t heard_tsc)
{
    static struct vt_watched watched;

    vt_boot_end_window(boot);
    vt_watched_init(&watched, modules.kernel);

    g_autoptr(vt_kernel_events) events = vt_kernel_events_new(&watched, &(struct vt_pt_params){0});

    vt_kernel_events_add(events, survey);
    vt_kernel_events_settle(events);
    ck_assert(vt_boot_settle(boot, events, heard_tsc, lost_tsc));
}

static int byte_at(uint64_t tsc, uint64_t gva)
{
    struct vt_image *image = modules.image;
    uint64_t root = gva >> 63 ? VT_PATCHES_ROOT : gpa_of(EARLY_ROOT);
    uint8_t byte = '?';

    vt_image_read(image, vt_image_space_at(image, root, tsc), gva, &byte, 1);
    return byte;
}

START_TEST(a_patched_byte_is_unknown_only_while_patches_are_made)
{
    start_kernel();

    uint64_t before = now(), first = patch(VT_WATCHED_REWRITE, 100, 'a'), between = now();

    patch(VT_WATCHED_REWRITE, 200, 'b');

    uint64_t after = now();

    settle(UINT64_MAX);
    ck_assert_int_eq(byte_at(before, TEXT + 100), '.');
    ck_assert_int_eq(byte_at(first, TEXT + 100), '?');
    ck_assert_int_eq(byte_at(between, TEXT + 200), '?');
    ck_assert_int_eq(byte_at(between, TEXT + 101), '.');
    ck_assert_int_eq(byte_at(after, TEXT + 100), 'a');
    ck_assert_int_eq(byte_at(after, TEXT + 200), 'b');
}
END_TEST

START_TEST(where_the_trace_may_lack_a_patch_it_dates_none)
{
    start_kernel();

    uint64_t before = now();

    patch(VT_WATCHED_REWRITE, 100, 'a');

    uint64_t after = now();

    settle(before);
    ck_assert_int_eq(byte_at(before, TEXT + 100), '?');
    ck_assert_int_eq(byte_at(after, TEXT + 100), '?');
    ck_assert_int_eq(byte_at(after, TEXT + 101), '.');
}
END_TEST

START_TEST(nothing_is_known_up_to_a_patch_that_came_before_the_first_pass)
{
    power_on();

    uint64_t before = now();

    patch(VT_WATCHED_REWRITE, 100, 'a');

    uint64_t after = now();

    vt_boot_see_root(boot, gpa_of(ROOT));
    settle(UINT64_MAX);
    ck_assert_int_eq(byte_at(before, TEXT + 100), '?');
    ck_assert_int_eq(byte_at(after, TEXT + 100), 'a');
}
END_TEST

START_TEST(a_patch_that_is_undone_unseen_is_a_gap)
{
    start_kernel();
    patch(VT_WATCHED_ENABLE, 100, 'a');

    uint64_t unseen = now();

    patch(VT_WATCHED_DISABLE, 100, '.');
    pass();
    patch(VT_WATCHED_ENABLE, 100, 'b');
    pass();

    uint64_t seen = now();

    patch(VT_WATCHED_DISABLE, 100, '.');
    pass();
    patch(VT_WATCHED_REDIRECT, 100, 'c');

    uint64_t redirected = now();

    patch(VT_WATCHED_REDIRECT, 100, '.');
    settle(UINT64_MAX);
    ck_assert_int_eq(byte_at(unseen, TEXT + 100), '?');
    ck_assert_int_eq(byte_at(seen, TEXT + 100), 'b');
    ck_assert_int_eq(byte_at(redirected, TEXT + 100), '?');
}
END_TEST

START_TEST(nothing_is_known_while_a_vcpu_may_have_patched_unseen)
{
    start_kernel();

    uint64_t before = now();

    pass();
    survey->last_tsc = now();

    uint64_t unread = now();

    survey->chunk.end_tsc = now();
    pass();

    uint64_t between = now(), heard = now(), unheard = now();

    lost_tsc = now();
    pass();

    uint64_t after = now();

    settle(heard);
    ck_assert_int_eq(byte_at(before, TEXT), '.');
    ck_assert_int_eq(byte_at(unread, TEXT), '?');
    ck_assert_int_eq(byte_at(between, TEXT), '.');
    ck_assert_int_eq(byte_at(unheard, TEXT), '?');
    ck_assert_int_eq(byte_at(after, TEXT), '.');
}
END_TEST

START_TEST(code_that_is_freed_during_the_first_pass_is_never_known)
{
    frees_init_code = true;
    start_kernel();

    uint64_t tsc = now();

    settle(UINT64_MAX);
    ck_assert_int_eq(byte_at(tsc, TEXT), '.');
    ck_assert_int_eq(byte_at(tsc, TEXT + VT_PAGE_BYTES), '?');
}
END_TEST

START_TEST(init_code_is_not_kept_whole)
{
    start_kernel();
    modules.image->kernel_end_gva = UINT64_MAX;
    settle(UINT64_MAX);
    ck_assert_uint_gt(modules.image->kernel_end_gva, TEXT + VT_PAGE_BYTES);
    ck_assert_uint_le(modules.image->kernel_end_gva, TEXT + FAR_INIT_OFFSET);
}
END_TEST

START_TEST(a_kernel_has_booted_once_its_code_is_read_only)
{
    power_on();
    ck_assert(vt_boot_may_come(&modules));
    vt_tables_read_root(&tables, gpa_of(ROOT));
    ck_assert(!vt_boot_may_come(&modules));
    ram[TABLE][0] |= 2;
    vt_tables_refresh(&tables);
    ck_assert(vt_boot_may_come(&modules));
}
END_TEST

START_TEST(nothing_is_known_after_a_kexec)
{
    start_kernel();

    uint64_t before = now();

    run(VT_WATCHED_HAND_OVER);

    uint64_t after = now();

    settle(UINT64_MAX);
    ck_assert_int_eq(byte_at(before, TEXT), '.');
    ck_assert_int_eq(byte_at(after, TEXT), '?');
}
END_TEST

START_TEST(code_that_is_freed_is_known_up_to_the_last_pass_that_found_it)
{
    start_kernel();

    uint64_t ran = now();

    pass();
    memset(ram[INIT_CODE], 'x', VT_PAGE_BYTES);

    uint64_t freed = now();

    pass();

    uint64_t reused = now();

    settle(UINT64_MAX);
    ck_assert_int_eq(byte_at(ran, TEXT + VT_PAGE_BYTES), '.');
    ck_assert_int_eq(byte_at(freed, TEXT + VT_PAGE_BYTES), '?');
    ck_assert_int_eq(byte_at(reused, TEXT + VT_PAGE_BYTES), '?');
    ck_assert_int_eq(byte_at(reused, TEXT), '.');
}
END_TEST

START_TEST(the_decompressor_is_known_between_two_passes)
{
    uint64_t gva = gpa_of(DECOMPRESSOR);

    power_on();
    ck_assert(vt_boot_see_root(boot, gpa_of(EARLY_ROOT)));
    survey->left_user_gva = gva;
    survey->left_user_root = gpa_of(EARLY_ROOT);

    uint64_t unread = now();

    vt_boot_see_survey(boot, survey);
    pass();

    uint64_t read = now();

    bytes_of(DECOMPRESSOR)[1] = 'a';
    vt_boot_see_root(boot, gpa_of(ROOT));

    uint64_t late = now();

    settle(UINT64_MAX);
    ck_assert_int_eq(byte_at(unread, gva), '?');
    ck_assert_int_eq(byte_at(read, gva), '.');
    ck_assert_int_eq(byte_at(read, gva + 1), '?');
    ck_assert_int_eq(byte_at(late, gva), '?');
    /* That is what moves the flow from one version to the next at a timing packet. */
    for (const struct vt_space *it = vt_image_space_at(modules.image, gpa_of(EARLY_ROOT), 0); it;
         it = it->next)
        ck_assert_int_eq(it->pid, 0);
    ck_assert(vt_boot_has_visit(boot, &(struct vt_visit){gpa_of(EARLY_ROOT), 0, read, read}));
    ck_assert(!vt_boot_has_visit(boot, &(struct vt_visit){gpa_of(EARLY_ROOT), 0, late, late}));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("boot", a_patched_byte_is_unknown_only_while_patches_are_made,
                    where_the_trace_may_lack_a_patch_it_dates_none,
                    nothing_is_known_up_to_a_patch_that_came_before_the_first_pass,
                    a_patch_that_is_undone_unseen_is_a_gap,
                    nothing_is_known_while_a_vcpu_may_have_patched_unseen,
                    code_that_is_freed_during_the_first_pass_is_never_known,
                    init_code_is_not_kept_whole, a_kernel_has_booted_once_its_code_is_read_only,
                    nothing_is_known_after_a_kexec,
                    code_that_is_freed_is_known_up_to_the_last_pass_that_found_it,
                    the_decompressor_is_known_between_two_passes);
}
