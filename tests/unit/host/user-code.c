/* A guest without an agent, whose one process ends in the window after a look at its page tables.
 */

#include "host/worker/guest/guest.h"
#include "hv/perf/clock.h"
#include "tests/unit/support/encoder.h"
#include "tests/unit/unit.h"

/* Each table's first entry points to the next page, and the last one's to the code. */
#define ROOT 0x1000
#define CODE_GPA 0x5000
#define CODE_GVA 0x10
#define PRESENT_AND_USER 5
#define NOP 0x90

#define GETPID UINT64_C(0xffffffff81000100)
#define MPROTECT UINT64_C(0xffffffff81000200)
#define MEM_WRITE UINT64_C(0xffffffff81000300)
#define EXIT UINT64_C(0xffffffff81000400)

static const char kallsyms[] = "ffffffff81000000 T _stext\n"
                               "ffffffff81000100 T sys_getpid\n"
                               "ffffffff81000200 t do_mprotect_pkey\n"
                               "ffffffff81000300 t mem_write\n"
                               "ffffffff81000400 T do_exit\n"
                               "ffffffff81000500 T _etext\n";

static bool has_ended;

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gpa, void *page)
{
    memset(page, gpa == CODE_GPA ? NOP : 0, VT_PAGE_BYTES);
    if (gpa >= ROOT && gpa < CODE_GPA && !has_ended)
        *(uint64_t *)page = (gpa + VT_PAGE_BYTES) | PRESENT_AND_USER;
    return true;
}

/* The process runs for a moment, and calls a function of the kernel. */
static void scan_call(struct vt_guest *guest, uint64_t tsc, uint64_t function)
{
    g_autoptr(GByteArray) stream = g_byte_array_new();

    encode(stream, PACKET(psb));
    encode(stream, PACKET_WITH(tsc, tsc, tsc));
    encode(stream, PACKET_WITH(pip, pip, ROOT, 1));
    encode(stream, PACKET(psbend));
    encode(stream, PACKET_IP(tip_pge, CODE_GVA));
    encode(stream, PACKET_IP(tip, function));

    struct vt_chunk chunk = {.begin_tsc = tsc, .bytes = stream->data, .size_bytes = stream->len};
    g_autoptr(vt_survey) survey =
        vt_survey_new(&chunk, &(struct vt_pt_params){0}, vt_guest_watched(guest));

    vt_guest_add_survey(guest, survey);
}

/* Whether its code can be had, if it has called these before and after the look. */
static bool is_decoded(uint64_t before_look, uint64_t after_look)
{
    static const struct vt_guest_clock clock = {.told = true, .ratio = 1};
    struct vt_worker_job job = {.tsc_hz = 1000000000, .scope = VT_SCOPE_ALL};
    g_autoptr(vt_agent) agent = vt_agent_new(-1, &(struct vt_agent_limits){60000, 60000, 60000});
    g_autoptr(vt_guest) guest = vt_guest_new(&(struct vt_guest_options){.agent = agent,
                                                                        .job = &job,
                                                                        .has_kernel_flow = true,
                                                                        .kallsyms = kallsyms,
                                                                        .read = read_page});
    struct vt_image *image = vt_guest_image(guest);
    uint64_t first_tsc = vt_clock_now_tsc();
    uint8_t byte = 0;

    has_ended = false;
    vt_guest_see_root(guest, ROOT, first_tsc);

    uint64_t looked_tsc = vt_clock_now_tsc(), last_tsc = vt_clock_now_tsc();

    has_ended = true;
    vt_guest_end_window(guest, &(struct vt_window){0, vt_clock_now_tsc(), &clock, 1});
    scan_call(guest, first_tsc, before_look);
    scan_call(guest, looked_tsc, after_look);
    scan_call(guest, last_tsc, EXIT);
    vt_guest_settle(guest, 0);
    vt_image_read(image, vt_image_space_at(image, ROOT, last_tsc), CODE_GVA, &byte, 1);
    return byte == NOP;
}

START_TEST(code_that_may_have_been_patched_after_the_look_is_left_out)
{
    ck_assert(is_decoded(GETPID, GETPID));
    ck_assert(!is_decoded(GETPID, MEM_WRITE));
    ck_assert(!is_decoded(GETPID, MPROTECT));
    /* A page that has been made writable looks the same until it is written. */
    ck_assert(!is_decoded(MPROTECT, GETPID));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("user-code", code_that_may_have_been_patched_after_the_look_is_left_out);
}
