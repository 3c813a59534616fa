/* A guest without an agent, whose one process ends in the window and leaves nothing in RAM. Each
 * case is a row of steps:
 *
 *     r        it runs its page of code            l   the worker takes a look
 *     m        it calls mprotect()                 p   something writes through /proc/PID/mem
 *     A, B     the page gets other code            +   it gets more code in its free room
 *     W        it becomes dirty and writable       D   it becomes dirty and read-only
 *     h        its ELF header is not in memory     H   it is read in
 *     e        it begins to exit                   x   the trace has a loss
 *
 * The answer has the code that each `r` is decoded with, or a dot for a gap. Code in a clean page
 * must have its file's build id. */

#include "host/worker/guest/copy-rules.h"
#include "host/worker/guest/guest.h"
#include "hv/perf/clock.h"
#include "tests/unit/unit.h"

#include <elf.h>

/* Each table's first entry points to the next page, and the last table has the program. */
#define ROOT 0x1000
#define LAST_TABLE 0x4000
#define CODE_GPA 0x5000
#define KERNEL_TABLE 0x6000
#define HEADER_GPA 0x7000
#define HEADER_GVA 0x1000
#define CODE_GVA 0x3000
#define PRESENT_AND_USER 5
#define WRITABLE 2
#define DIRTY 0x40
#define NO_EXECUTE (UINT64_C(1) << 63)

static const char kallsyms[] = "ffffffff81000000 T _stext\n"
                               "ffffffff81000200 t do_mprotect_pkey\n"
                               "ffffffff81000500 T _etext\n";

static const struct {
    Elf64_Ehdr file;
    Elf64_Phdr segments[2];
    Elf64_Nhdr note;
    char owner[4], build_id[4];
} header = {{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
             .e_type = ET_DYN,
             .e_machine = EM_X86_64,
             .e_version = EV_CURRENT,
             .e_phoff = sizeof header.file,
             .e_ehsize = sizeof header.file,
             .e_phentsize = sizeof(Elf64_Phdr),
             .e_phnum = 2},
            {{.p_type = PT_LOAD, .p_flags = PF_X, .p_memsz = CODE_GVA},
             {.p_type = PT_NOTE,
              .p_offset = sizeof header.file + sizeof header.segments,
              .p_filesz = sizeof header.note + 8,
              .p_align = 4}},
            {4, 4, NT_GNU_BUILD_ID},
            "GNU",
            {0x12, 0x34, 0x56, 0x78}};

static uint8_t code[VT_PAGE_BYTES];
static uint64_t code_flags;
static bool has_ended, is_root_freed, lacks_header;
static unsigned n_looks;

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gpa, void *page)
{
    uint64_t *table = memset(page, 0, VT_PAGE_BYTES);

    if (has_ended)
        return true;
    if (gpa == CODE_GPA)
        memcpy(page, code, sizeof code);
    if (gpa == HEADER_GPA)
        memcpy(page, &header, sizeof header);
    if (gpa >= ROOT && gpa < LAST_TABLE)
        table[0] = (gpa + VT_PAGE_BYTES) | PRESENT_AND_USER;
    if (gpa == ROOT && !is_root_freed)
        table[VT_PAGE_ENTRIES - 1] = KERNEL_TABLE | PRESENT_AND_USER;
    if (gpa == LAST_TABLE) {
        table[HEADER_GVA / VT_PAGE_BYTES] =
            lacks_header ? 0 : HEADER_GPA | PRESENT_AND_USER | NO_EXECUTE;
        table[CODE_GVA / VT_PAGE_BYTES] = CODE_GPA | PRESENT_AND_USER | code_flags;
    }
    return true;
}

static void read_pages(const uint64_t *gpas, size_t count, uint8_t *pages)
{
    for (size_t i = 0; i < count; i++)
        read_page(NULL, gpas[i], pages + i * VT_PAGE_BYTES);
}

static void digest_pages(void *context, const uint64_t *gpas, size_t count,
                         struct vt_digest *digests)
{
    uint8_t page[VT_PAGE_BYTES];

    for (size_t i = 0; i < count; i++) {
        read_page(context, gpas[i], page);
        vt_digest_page(&digests[i], page);
        n_looks += gpas[i] == CODE_GPA;
    }
}

static void look(struct vt_guest *guest)
{
    vt_guest_see_root(guest, ROOT, vt_clock_now_tsc());
    for (unsigned before = n_looks; n_looks == before;)
        g_usleep(vt_guest_keep_up(guest, true));
}

/* The survey of a chunk that has only this step. */
static struct vt_survey *survey_of(char step, uint64_t tsc)
{
    static const enum vt_watched_kind kinds[] = {
        ['m'] = VT_WATCHED_PROTECT, ['p'] = VT_WATCHED_WRITE, ['e'] = VT_WATCHED_EXIT};
    struct vt_survey *survey = g_new(struct vt_survey, 1);

    *survey = (struct vt_survey){
        .chunk = {.begin_tsc = tsc, .joint = step == 'x' ? VT_CHUNK_AFTER_GAP : 0},
        .visits = g_array_new(false, false, sizeof(struct vt_visit)),
        .runs = g_array_new(false, false, sizeof(struct vt_watched_run)),
        .last_tsc = tsc};
    if (step == 'r')
        g_array_append_vals(survey->visits, &(struct vt_visit){ROOT, 0, tsc, tsc}, 1);
    if (strchr("mpe", step))
        g_array_append_vals(survey->runs, &(struct vt_watched_run){kinds[+step], ROOT, tsc, 0}, 1);
    return survey;
}

static void take_step(struct vt_guest *guest, char step)
{
    if (step == 'l')
        look(guest);
    else if (step == 'A' || step == 'B')
        code[0] = step;
    else if (step == 'h' || step == 'H')
        lacks_header = step == 'h';
    else if (step == '+')
        code[1] = step;
    else if (step == 'W' || step == 'D')
        code_flags = DIRTY | (step == 'W' ? WRITABLE : 0);
}

static struct vt_guest *new_guest(struct vt_agent *agent)
{
    static const struct vt_worker_job job = {.params = {.cpuid_0x15_eax = 1, .cpuid_0x15_ebx = 100},
                                             .tsc_hz = 1000000000,
                                             .scope = VT_SCOPE_ALL,
                                             .copies_code = true};

    memset(code, 0, sizeof code);
    code_flags = has_ended = is_root_freed = lacks_header = false;
    return vt_guest_new(&(struct vt_guest_options){.agent = agent,
                                                   .job = &job,
                                                   .has_kernel_flow = true,
                                                   .kallsyms = kallsyms,
                                                   .read = read_page,
                                                   .read_pages = read_pages,
                                                   .digest = digest_pages});
}

static char *decode(const char *steps)
{
    g_autoptr(vt_agent) agent = vt_agent_new(-1, &(struct vt_agent_limits){60000, 60000, 60000});
    g_autoptr(vt_guest) guest = new_guest(agent);
    g_autoptr(GPtrArray) surveys = g_ptr_array_new_with_free_func((GDestroyNotify)vt_survey_free);
    struct vt_image *image = vt_guest_image(guest);
    GString *answer = g_string_new(NULL);

    for (const char *step = steps; *step; step++, g_usleep(10)) {
        g_ptr_array_add(surveys, survey_of(*step, vt_clock_now_tsc()));
        take_step(guest, *step);
    }
    has_ended = true;
    vt_guest_end_window(guest, &(struct vt_window){0, vt_clock_now_tsc(), NULL, 0});
    for (unsigned i = 0; i < surveys->len; i++)
        vt_guest_add_survey(guest, surveys->pdata[i]);
    vt_guest_settle(guest, 0);
    for (unsigned i = 0; i < surveys->len; i++) {
        const struct vt_survey *survey = surveys->pdata[i];
        struct vt_space *space = vt_image_space_at(image, ROOT, survey->last_tsc);
        uint8_t byte = '.';

        if (steps[i] != 'r')
            continue;
        vt_image_read(image, space, CODE_GVA, &byte, 1);
        g_string_append_c(answer, byte);

        const struct vt_map *map = vt_space_find_map(space, CODE_GVA);

        ck_assert_pstr_eq(map ? map->module->build_id : NULL,
                          byte == '.' || code_flags ? NULL : "12345678");
    }

    ck_assert_uint_le(image->spaces->len, 2 + VT_MAX_CUTS);

    /* Only spaces with the same pid follow each other without a PIP, and make one process. */
    for (const struct vt_space *it = vt_image_space_at(image, ROOT, 0); it->next; it = it->next)
        ck_assert(it->pid < -1 && it->next->pid == it->pid);
    return g_string_free(answer, false);
}

static void assert_decodes(const char *steps, const char *expected)
{
    g_autofree char *answer = decode(steps);

    ck_assert_msg(g_str_equal(answer, expected), "%s gives %s, not %s", steps, answer, expected);
}

START_TEST(a_clean_page_is_known_from_the_last_mprotect_to_the_last_look)
{
    assert_decodes("Arlrlre", "AA.");
    assert_decodes("Armrlrlre", ".AA.");
    assert_decodes("hArlHrmrlre", "A.A.");
    assert_decodes("Arlrmrlre", "A.A.");
    assert_decodes("Arlrxrlre", "....");
}
END_TEST

START_TEST(a_look_counts_until_the_process_begins_to_exit)
{
    assert_decodes("Armrle", ".A");
    assert_decodes("Armrel", "..");
    assert_decodes("Armrxle", "..");
}
END_TEST

START_TEST(a_written_page_is_known_between_two_looks_that_agree)
{
    assert_decodes("AWrlrlrlre", ".AA.");
    assert_decodes("AWrlrlr+rlrlre", ".A..A.");
    assert_decodes("AWrlrmrlre", ".AA.");
    assert_decodes("ADrlrlrmrlrlre", ".A..A.");
    assert_decodes("AWrlrprlre", "....");
}
END_TEST

START_TEST(a_page_that_was_seen_to_be_replaced_is_never_known)
{
    assert_decodes("AWrlrlBrlrlre", ".....");
    assert_decodes("ArlrlBrlrlre", ".....");
    assert_decodes("ArlrlDrlrlre", ".....");
}
END_TEST

START_TEST(a_process_that_never_settles_keeps_its_start_and_its_end)
{
    g_autoptr(GString) steps = g_string_new("Ar");

    for (unsigned i = 0; i < VT_MAX_CUTS; i++)
        g_string_append(steps, "mrl");

    g_autofree char *answer = decode(g_string_append(steps, "e")->str);

    ck_assert(g_str_has_prefix(answer, ".AAA") && g_str_has_suffix(answer, "AAA"));
    ck_assert(answer[VT_MAX_CUTS / 2] == '.');
}
END_TEST

START_TEST(looks_end_after_the_last_run_and_read_nothing_under_a_freed_root)
{
    for (unsigned is_freed = 0; is_freed < 2; is_freed++) {
        g_autoptr(vt_agent) agent = vt_agent_new(-1, &(struct vt_agent_limits){1000, 1000, 1000});
        g_autoptr(vt_guest) guest = new_guest(agent);

        vt_guest_see_root(guest, ROOT, vt_clock_now_tsc());
        is_root_freed = is_freed;
        n_looks = 0;
        ck_assert(vt_guest_keep_up(guest, false) == INT64_MAX && !n_looks);
        for (int64_t due_us; (due_us = vt_guest_keep_up(guest, true)) != INT64_MAX;)
            g_usleep(due_us);
        ck_assert(is_freed ? !n_looks : n_looks >= 1 && n_looks <= 6);
    }
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("copies", a_clean_page_is_known_from_the_last_mprotect_to_the_last_look,
                    a_look_counts_until_the_process_begins_to_exit,
                    a_written_page_is_known_between_two_looks_that_agree,
                    a_page_that_was_seen_to_be_replaced_is_never_known,
                    a_process_that_never_settles_keeps_its_start_and_its_end,
                    looks_end_after_the_last_run_and_read_nothing_under_a_freed_root);
}
