/* The worker's side of sampling, with a real process in the place of a guest's. Its page tables are
 * rebuilt from /proc/PID/pagemap, and the agent is the real one. */

#include "decoder/capture/sample-rows.h"
#include "host/worker/sample/stacks.h"
#include "hv/perf/clock.h"
#include "hv/sample/sample.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/user.h>
#include <sys/wait.h>

#define N_SAMPLES 50
#define TABLES_GPA (UINT64_C(1) << 45)
#define MAX_TABLES 64
#define PRESENT UINT64_C(1)
#define NO_EXECUTE (UINT64_C(1) << 63)

struct raw {
    struct vt_sample sample;
    uint8_t stack[VT_SAMPLE_USER_BYTES];
};

struct result {
    unsigned n_stacks, n_whole, n_in_process;
    GString *texts;
};

static pid_t pid;
static int memory;
static uint64_t tables[MAX_TABLES][VT_PAGE_ENTRIES];
static unsigned n_tables = 2; /* the two roots of page-table isolation */
static GHashTable *gvas;      /* by gpa */
static bool has_real_frames;

static pid_t spawn(int fd, const char *program, const char *argument)
{
    pid_t child = fork();

    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(fd, STDIN_FILENO);
        dup2(fd, STDOUT_FILENO);
        execl(program, program, argument, NULL);
        _exit(1);
    }
    return child;
}

static int open_in_proc(const char *name)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);

    return open(path, O_RDONLY);
}

static void map_page(uint64_t gva, uint64_t entry)
{
    uint64_t *table = tables[0];

    for (unsigned shift = 39; shift > 12; shift -= 9) {
        uint64_t *slot = &table[gva >> shift & 511];

        ck_assert_uint_lt(n_tables, MAX_TABLES);
        *slot = *slot ?: TABLES_GPA + (uint64_t)n_tables++ * VT_PAGE_BYTES + PRESENT;
        table = tables[(*slot - TABLES_GPA) / VT_PAGE_BYTES];
    }
    table[gva >> 12 & 511] = entry;
}

/* Reading a page maps it. Only root sees the frames' numbers, by which the agent tells processes.
 */
static void build_tables(bool maps_all)
{
    FILE *maps = fdopen(open_in_proc("maps"), "r");
    int pagemap = open_in_proc("pagemap");

    gvas = g_hash_table_new(NULL, NULL);
    for (char line[4096], *rest; fgets(line, sizeof line, maps);) {
        uint64_t gva = g_ascii_strtoull(line, &rest, 16), word = 0;

        for (uint64_t end = g_ascii_strtoull(rest + 1, &rest, 16); gva < end && !(gva >> 63);
             gva += VT_PAGE_BYTES) {
            if ((maps_all && pread(memory, &word, 1, (off_t)gva) < 0) ||
                pread(pagemap, &word, sizeof word, (off_t)(gva / 512)) < 0 || !(word >> 63))
                continue;

            uint64_t frame = word << 9 >> 9;
            uint64_t gpa = (frame ?: g_hash_table_size(gvas) + 1) * VT_PAGE_BYTES;

            has_real_frames |= frame;
            g_hash_table_insert(gvas, (void *)gpa, (void *)gva);
            map_page(gva, gpa | PRESENT | (rest[3] == 'x' ? 0 : NO_EXECUTE));
        }
    }
    memcpy(tables[1], tables[0], sizeof *tables);
    fclose(maps);
    close(pagemap);
}

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gpa, void *page)
{
    if (gpa - TABLES_GPA < sizeof tables)
        return memcpy(page, tables[(gpa - TABLES_GPA) / VT_PAGE_BYTES], VT_PAGE_BYTES);
    return pread(memory, page, VT_PAGE_BYTES, (off_t)g_hash_table_lookup(gvas, (void *)gpa)) > 0;
}

static void take_sample(struct raw *raw)
{
    struct user_regs_struct r;
    int status;

    g_usleep(1000);
    ck_assert(!ptrace(PTRACE_SEIZE, pid, NULL, NULL) && !ptrace(PTRACE_INTERRUPT, pid, NULL, NULL));
    ck_assert(waitpid(pid, &status, 0) == pid && !ptrace(PTRACE_GETREGS, pid, NULL, &r));

    uint64_t low = r.rsp - VT_SAMPLE_RED_ZONE_BYTES;
    uint64_t size = pread(memory, raw->stack, sizeof raw->stack, (off_t)low);

    raw->sample = (struct vt_sample){.size_bytes = sizeof raw->sample + size,
                                     .tsc = vt_clock_now_tsc(),
                                     .flags = VT_SAMPLE_HAS_STATE,
                                     .cpl = 3,
                                     .n_ranges = 1,
                                     .cr3 = TABLES_GPA + VT_PAGE_BYTES,
                                     .registers = {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp,
                                                   r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
                                                   r.r14, r.r15, r.rip},
                                     .ranges = {{low, size}}};
    ptrace(PTRACE_DETACH, pid, NULL, (void *)(long)(status >> 16 ? 0 : WSTOPSIG(status)));
}

static void take_row(void *context, enum vt_table table, GVariant *floating)
{
    g_autoptr(GVariant) row = g_variant_ref_sink(floating);
    struct result *result = context;
    int64_t space, end;

    if (table != VT_TABLE_STACKS) {
        g_variant_print_string(row, result->texts, false);
        return;
    }
    g_variant_get_child(row, 1, "x", &space);
    g_variant_get_child(row, 3, "x", &end);
    result->n_stacks++;
    result->n_whole += end == VT_STACK_WHOLE;
    result->n_in_process += space != VT_SHARED_SPACE;
}

static char *recall(G_GNUC_UNUSED const char *key)
{
    return NULL;
}

static void forget(G_GNUC_UNUSED const char *key, G_GNUC_UNUSED const GString *text)
{
}

/* The process starts, and the agent describes it, before the window. */
static void start_process(bool maps_all)
{
    char byte;
    int ends[2];

    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pid = spawn(ends[1], VT_STEPPED_FOLDER "/plain", "1000000000");
    ck_assert(read(ends[0], &byte, 1) == 1);
    memory = open_in_proc("mem");
    build_tables(maps_all);
}

static struct result record(int agent_fd)
{
    struct vt_worker_job job = {.tsc_hz = 1000000000,
                                .scope = VT_SCOPE_USER,
                                .backlog_bytes = 32 << 20,
                                .is_sampled = true};
    g_autoptr(vt_agent) agent =
        vt_agent_new(agent_fd, &(struct vt_agent_limits){60000, 60000, 60000});
    g_autoptr(vt_guest) guest = vt_guest_new(&(struct vt_guest_options){
        .agent = agent, .job = &job, .read = read_page, .shelf = {recall, forget}});
    g_autoptr(vt_stacks) stacks = vt_stacks_new(guest, &job);
    struct result result = {.texts = g_string_new(NULL)};
    static struct raw raw;

    vt_stacks_see_root(stacks, TABLES_GPA + VT_PAGE_BYTES, vt_clock_now_tsc());
    for (int i = 0; i < N_SAMPLES; i++) {
        take_sample(&raw);
        vt_stacks_add(stacks, (const void *)&raw, raw.sample.size_bytes);
    }
    vt_guest_end_window(guest, &(struct vt_window){.end_tsc = vt_clock_now_tsc()});
    vt_stacks_store(stacks, NULL, 0, take_row, &result);
    kill(pid, SIGKILL);
    ck_assert_uint_eq(result.n_in_process, result.n_stacks);
    return result;
}

START_TEST(tables_in_ram_give_whole_stacks)
{
    start_process(true);

    struct result result = record(-1);

    ck_assert(result.n_stacks && result.n_whole == result.n_stacks);
    ck_assert_ptr_null(strstr(result.texts->str, "not in the guest's RAM"));
    g_string_free(result.texts, true);
}
END_TEST

START_TEST(the_agent_gives_tables_and_names)
{
    int ends[2];

    start_process(false);
    if (!has_real_frames)
        return;
    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    spawn(ends[1], VT_STEPPED_FOLDER "/../../../guest-agent/virt-trace-agent", "--stdio");

    struct result result = record(ends[0]);

    ck_assert(result.n_stacks && result.n_whole == result.n_stacks);
    ck_assert_msg(strstr(result.texts->str, "'main'") && strstr(result.texts->str, "'plain'"), "%s",
                  result.texts->str);
    g_string_free(result.texts, true);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("sampled-stacks", tables_in_ram_give_whole_stacks,
                    the_agent_gives_tables_and_names);
}
