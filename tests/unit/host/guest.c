/* A hostile guest: its page tables loop or point outside RAM, and its agent talks nonsense. */

#include "host/worker/guest/guest.h"
#include "host/worker/guest/cpus.h"
#include "hv/perf/clock.h"
#include "tests/unit/support/peer.h"
#include "tests/unit/unit.h"

#include <sys/socket.h>

#define LOOPING_ROOT 0x1000
#define STRAYING_ROOT 0x2000
#define CODE_GVA 0x400000
#define MAX_READS 200000

static size_t n_reads;
static GString *warnings;

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gpa, void *page)
{
    uint64_t *entries = page;

    ck_assert_uint_lt(n_reads++, MAX_READS);
    for (uint64_t i = 0; i < VT_PAGE_ENTRIES; i++)
        entries[i] = (gpa == LOOPING_ROOT ? gpa : (i + 1) << 40) | 5;
    return gpa == LOOPING_ROOT || gpa == STRAYING_ROOT;
}

static void digest_nothing(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const uint64_t *gpas,
                           size_t count, struct vt_digest *digests)
{
    memset(digests, 0, count * sizeof *digests);
}

static char *get_nothing(G_GNUC_UNUSED const char *key)
{
    return NULL;
}

static void keep_nothing(G_GNUC_UNUSED const char *key, G_GNUC_UNUSED const GString *text)
{
}

static void warn(const char *text)
{
    g_string_append(warnings, text);
}

/* A PSB+ and a moment of user code under a root. */
static void scan_visit(struct vt_guest *guest, uint64_t root)
{
    uint8_t bytes[] = {[VT_PSB_BYTES] = 0x02,
                       0x43,
                       (root >> 4 | 1) & 0xff,
                       root >> 12,
                       0,
                       0,
                       0,
                       0,
                       0x02,
                       0x23,
                       VT_OPCODE_TIP_PGE | 2 << 5,
                       0,
                       0,
                       CODE_GVA >> 16,
                       0,
                       VT_OPCODE_TIP_PGD};

    memcpy(bytes, vt_psb, VT_PSB_BYTES);

    g_autoptr(vt_survey) survey =
        vt_survey_new(&(struct vt_chunk){.bytes = bytes, .size_bytes = sizeof bytes},
                      &(struct vt_pt_params){0}, vt_guest_watched(guest));

    vt_guest_add_survey(guest, survey);
}

/* Returns how many of the two roots' code could be read. */
static unsigned record(int fd)
{
    static const struct vt_guest_clock clock = {.told = true, .ratio = 1};
    struct vt_worker_job job = {.tsc_hz = 1000000000, .scope = VT_SCOPE_ALL};
    g_autoptr(vt_agent) agent = vt_agent_new(fd, &(struct vt_agent_limits){60000, 60000, 60000});
    g_autoptr(vt_guest) guest =
        vt_guest_new(&(struct vt_guest_options){.agent = agent,
                                                .job = &job,
                                                .has_kernel_flow = true,
                                                .read = read_page,
                                                .digest = digest_nothing,
                                                .shelf = {get_nothing, keep_nothing}});
    struct vt_image *image = vt_guest_image(guest);
    unsigned found = 0;
    uint8_t byte;

    vt_guest_see_root(guest, LOOPING_ROOT, 0);
    vt_guest_see_root(guest, STRAYING_ROOT, 0);
    vt_guest_end_window(guest, &(struct vt_window){0, vt_clock_now_tsc(), &clock, 1});
    scan_visit(guest, LOOPING_ROOT);
    scan_visit(guest, STRAYING_ROOT);
    vt_guest_settle(guest, 0);
    for (uint64_t root = LOOPING_ROOT; root <= STRAYING_ROOT; root += VT_PAGE_BYTES)
        found += vt_image_read(image, vt_image_space_at(image, root, 0), CODE_GVA, &byte, 1);
    warnings = g_string_new(vt_agent_trouble(agent));
    vt_guest_warn(guest, warn);
    return found;
}

START_TEST(tables_that_loop_or_leave_ram)
{
    ck_assert_uint_eq(record(-1), 1);
    ck_assert_ptr_nonnull(strstr(warnings->str, "no symbol tables"));
}
END_TEST

#define HELLO "{\"id\":ID,\"major\":1,\"anchors\":true,\"boot_id\":\"../..\"}\n"
#define WATCH "{\"id\":ID,\"now_ns\":-9223372036854775808,\"tsc\":\"0x1\",\"tsc_span\":\"-1\"}\n"
#define MAP "\"start\":\"0x0\",\"end\":\"-1\",\"offset\":\"-1\",\"module\":\"b-1\""
#define PROCESS                                                                                    \
    "{\"id\":ID,\"all\":true,\"processes\":[{\"pid\":7,\"name\":\"\\u001b[2J\xff\",\"age_ns\":-1," \
    "\"anchors\":[[\"0x0\",\"0x1000\"]],\"maps\":[{" MAP "}]}]}\n"

START_TEST(an_agent_that_talks_nonsense)
{
    static const char *const replies[] = {
        HELLO,
        WATCH,
        WATCH,
        WATCH,
        WATCH,
        PROCESS,
        PROCESS,
        WATCH,
        "{\"id\":ID,\"table\":\"f 0 9223372036854775807 -1 7 7 7 7 x\\ne 4095 -1 0 -1 0 0 "
        "0\\ns\"}\n",
        "{\"id\":ID,\"changes\":[{\"type\":\"map\",\"pid\":7," MAP "},{\"type\":\"kernel\"," MAP
        "}]}\n",
        "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx...",
        NULL};
    int pair[2];

    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    peer_serve(pair[1], pair[0], "", replies);
    /* By its word, the process that has the root now is too young to have run that code. */
    ck_assert_uint_eq(record(pair[0]), 0);
    ck_assert_ptr_nonnull(strstr(warnings->str, "sent too much: the limit is 1 MiB"));
}
END_TEST

/* For vCPUs 0 to 2, the digit of the CPU that each is, or a dash. */
static const char *match(const struct vt_vcpu_id vcpus[3], const int64_t *apic_ids, size_t count)
{
    static char cpus[4];
    g_autoptr(vt_schedule) schedule = vt_schedule_new();
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));
    void *cpu;

    vt_cpus_match(schedule, vcpus, 3, g_array_append_vals(ids, apic_ids, count));
    for (unsigned i = 0; i < 3; i++)
        cpus[i] =
            g_hash_table_lookup_extended(schedule->cpu_of_vcpu, GUINT_TO_POINTER(i), NULL, &cpu)
                ? '0' + GPOINTER_TO_UINT(cpu)
                : '-';
    return cpus;
}

START_TEST(vcpus_are_matched_by_apic_id)
{
    static const struct vt_vcpu_id in_order[] = {{0, 10, 0}, {1, 11, 2}, {2, 12, 4}};
    static const struct vt_vcpu_id swapped[] = {{0, 10, 0}, {1, 90, 2}, {2, 12, 4}};

    ck_assert_str_eq(match(swapped, (int64_t[]){0, 4, 2}, 3), "021");
    ck_assert_str_eq(match(in_order, (int64_t[]){0, -1, -1, 2}, 4), "03-");
    ck_assert_str_eq(match(in_order, NULL, 0), "012");
    ck_assert_str_eq(match(swapped, NULL, 0), "---");
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("guest", tables_that_loop_or_leave_ram, an_agent_that_talks_nonsense,
                    vcpus_are_matched_by_apic_id);
}
