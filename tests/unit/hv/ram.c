/* Against a real QEMU that never runs: its loader device puts marks in RAM, and we find them. */

#include "hv/vm/ram.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define GIB (UINT64_C(1) << 30)

static void die_with_parent(G_GNUC_UNUSED void *context)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static long resident_pages(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/statm", pid);
    g_autofree char *text = NULL;

    ck_assert(g_file_get_contents(path, &text, NULL, NULL));
    return strtol(strchr(text, ' '), NULL, 10);
}

static struct vt_vm *start_qemu(struct vt_hv *hv, const char *command, const char *spec, GPid *pid)
{
    g_auto(GStrv) argv = NULL;
    struct vt_vm *vm;

    ck_assert(g_shell_parse_argv(command, NULL, &argv, NULL));
    ck_assert(g_spawn_async(NULL, argv, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
                            die_with_parent, NULL, pid, NULL));
    while (!(vm = vt_hv_find(hv, spec, NULL))) {
        ck_assert_int_eq(waitpid(*pid, NULL, WNOHANG), 0);
        g_usleep(10000);
    }
    return vm;
}

static void stop_qemu(GPid pid, const char *spec, const char *folder)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    unlink(spec + 4);
    rmdir(folder);
}

static void check_layout(const char *options, uint64_t low_end, uint64_t high_end)
{
    const uint64_t marks[] = {
        4 << 20, low_end - 4096, 4 * GIB + 4096, high_end - 4096, 4 * GIB + (16 << 20) - 4096,
        4 * GIB};
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *spec = g_strdup_printf("qmp:%s/qmp", folder);
    g_autoptr(GString) command = g_string_new(NULL);
    uint64_t page[VT_RAM_PAGE_BYTES / 8];
    GPid pid;

    g_string_printf(command,
                    "qemu-system-x86_64 -accel tcg -S -nodefaults -display none %s -qmp "
                    "unix:%s,server=on,wait=off",
                    options, spec + 4);
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++)
        g_string_append_printf(command,
                               " -device loader,addr=%" PRIu64 ",data=%" PRIu64 ",data-len=8",
                               marks[i], marks[i] + 1);

    g_autoptr(vt_hv) hv = vt_hv_new(NULL, "", NULL);
    g_autoptr(vt_vm) vm = start_qemu(hv, command->str, spec, &pid);
    g_autoptr(vt_ram) ram = vt_ram_open(vm, NULL);
    long before = resident_pages(pid);

    ck_assert(vm->pid == pid && vm->state == VT_VM_PAUSED && ram && vt_ram_is_direct(ram));
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++) {
        ck_assert_int_eq(vt_ram_read_page(ram, marks[i], page), VT_RAM_OK);
        ck_assert_uint_eq(page[0], marks[i] + 1);
    }
    /* The last page below the hole is resident, and what follows it is no RAM. */
    uint64_t pair[2 * G_N_ELEMENTS(page)];

    ck_assert_int_eq(vt_ram_read_pages(ram, low_end - 4096, 2, pair), VT_RAM_OUTSIDE);
    ck_assert_int_eq(vt_ram_read_pages(ram, marks[0] - 4096, 2, pair), VT_RAM_NOT_RESIDENT);
    ck_assert_int_eq(vt_ram_read_pages(ram, marks[5], 2, pair), VT_RAM_OK);
    ck_assert(pair[0] == marks[5] + 1 && pair[G_N_ELEMENTS(page)] == marks[2] + 1);
    for (uint64_t gpa = GIB / 4; gpa < GIB / 2; gpa += 1 << 16)
        ck_assert(vt_ram_read_page(ram, gpa, page) == VT_RAM_NOT_RESIDENT);
    ck_assert_int_lt(resident_pages(pid), before + 256);
    ck_assert_int_eq(vt_ram_read_page(ram, low_end, page), VT_RAM_OUTSIDE);
    ck_assert_int_eq(vt_ram_read_page(ram, high_end, page), VT_RAM_OUTSIDE);

    stop_qemu(pid, spec, folder);
}

/* Writes as the guest would, to QEMU's only mapping of that size. */
static void write_mark(pid_t pid, uint64_t size_bytes, uint64_t offset, uint64_t mark)
{
    g_autofree char *maps_path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *mem_path = g_strdup_printf("/proc/%d/mem", pid);
    g_autofree char *maps = NULL;
    int fd = open(mem_path, O_WRONLY | O_CLOEXEC);

    ck_assert(fd >= 0 && g_file_get_contents(maps_path, &maps, NULL, NULL));
    for (char *at = maps; *at; at = strchr(at, '\n') + 1) {
        uint64_t hva = g_ascii_strtoull(at, &at, 16);

        if (g_ascii_strtoull(at + 1, &at, 16) - hva == size_bytes)
            ck_assert_int_eq(pwrite(fd, &mark, sizeof mark, hva + offset), sizeof mark);
    }
    close(fd);
}

static void check_late_use(bool has_low_mark)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *spec = g_strdup_printf("qmp:%s/qmp", folder);
    g_autofree char *command = g_strdup_printf(
        "qemu-system-x86_64 -accel tcg -S -nodefaults -display none -M pc,memory-backend=m -m 4G "
        "-object memory-backend-ram,reserve=off,id=m,size=4G -qmp unix:%s,server=on,wait=off%s",
        spec + 4, has_low_mark ? " -device loader,addr=0x400000,data=1,data-len=8" : "");
    g_autoptr(vt_hv) hv = vt_hv_new(NULL, "", NULL);
    GPid pid;
    g_autoptr(vt_vm) vm = start_qemu(hv, command, spec, &pid);
    g_autoptr(vt_ram) ram = vt_ram_open(vm, NULL);
    uint64_t page[VT_RAM_PAGE_BYTES / 8];

    ck_assert(ram && vt_ram_is_slow(ram, 4 * GIB, 4));
    write_mark(pid, 4 * GIB, 3 * GIB + 4096, 77);
    ck_assert(!vt_ram_is_slow(ram, 4 * GIB, 4));
    ck_assert_int_eq(vt_ram_read_page(ram, 4 * GIB + 4096, page), VT_RAM_OK);
    ck_assert_uint_eq(page[0], 77);
    ck_assert_int_eq(vt_ram_read_page(ram, 4 * GIB + GIB / 2, page), VT_RAM_NOT_RESIDENT);
    stop_qemu(pid, spec, folder);
}

START_TEST(ram_that_was_empty_is_read_directly_once_it_is_used)
{
    check_late_use(true);
    check_late_use(false);
}
END_TEST

#define BACKEND(kind, id, size) " -object memory-backend-" kind ",reserve=off,id=" id ",size=" size

START_TEST(the_hole_below_4g)
{
    check_layout("-M pc,memory-backend=m -m 4G" BACKEND("ram", "m", "4G"), 3 * GIB, 5 * GIB);
    check_layout("-M q35,memory-backend=m -m 4G" BACKEND("ram", "m", "4G"), 2 * GIB, 6 * GIB);
}
END_TEST

START_TEST(two_shared_nodes_of_one_size)
{
    check_layout("-M q35 -m 6G -smp 2" BACKEND("memfd", "b", "3G")
                     BACKEND("memfd", "a", "3G") " -numa node,memdev=a -numa node,memdev=b",
                 2 * GIB, 8 * GIB);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("ram", the_hole_below_4g, two_shared_nodes_of_one_size,
                    ram_that_was_empty_is_read_directly_once_it_is_used);
}
