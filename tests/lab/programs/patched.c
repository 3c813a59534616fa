/* patched STEP...: a program whose code changes as it runs. The steps are:
 *
 *     run         makes one call site call its function 1,000 times
 *     mem         turns that call to the other function, through /proc/self/mem
 *     mprotect    the same, by making its page writable for a moment
 *     file        the same, by writing to the file of which the page is a view
 *     store       the same, by a plain store, after `anonymous`
 *     uprobe      sets a uprobe on the first function, or takes it away
 *     copy        goes on in a mapping of a copy of this program, for `file`
 *     anonymous   goes on in a copy of that code in anonymous pages, which are writable
 *     nap         sleeps for 3 s
 *     wait        makes /tmp/patched.PID.waits, and goes on at a SIGUSR1
 *     stay        makes /tmp/patched.PID, and sleeps for good
 */

#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE_BYTES 4096
#define CALLS 1000
#define FIRST_ADDRESS 0x400000

#ifndef FIRST_TARGET
#define FIRST_TARGET "patched_one"
#endif

/* Both functions have the same branches, so no packet tells them apart. */
__asm__(".text\n"
        ".balign 4096\n"
        ".type patched_site, @function\n"
        "patched_site: call " FIRST_TARGET "\n"
        "    ret\n"
        ".size patched_site, . - patched_site\n"
        ".balign 4096\n"
        ".irp name, patched_one, patched_two\n"
        ".type \\name, @function\n"
        "\\name: push %rbp\n"
        "    pop %rbp\n"
        "    ret\n"
        ".size \\name, . - \\name\n"
        ".endr\n"
        ".balign 4096\n");

extern unsigned char patched_site[], patched_one[], patched_two[];

static unsigned char *site = patched_site;
static int copy_fd = -1;
static volatile sig_atomic_t may_go_on;

static void check(bool succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        exit(1);
    }
}

static int32_t other_target(void)
{
    int32_t target;

    memcpy(&target, site + 1, sizeof target);
    return (patched_site + 5 + target == patched_one ? patched_two : patched_one) -
           (patched_site + 5);
}

static void run(void)
{
    for (int i = 0; i < CALLS; i++)
        ((void (*)(void))site)();
}

static void write_target(int fd, off_t offset)
{
    int32_t target = other_target();

    check(pwrite(fd, &target, sizeof target, offset) == sizeof target, "pwrite");
}

static void patch_through_mem(void)
{
    write_target(open("/proc/self/mem", O_RDWR), (uintptr_t)site + 1);
}

static void patch_file(void)
{
    write_target(copy_fd, (uintptr_t)patched_site - FIRST_ADDRESS + 1);
}

static void patch_by_store(void)
{
    int32_t target = other_target();

    memcpy(site + 1, &target, sizeof target);
}

static void patch_with_mprotect(void)
{
    check(!mprotect(site, PAGE_BYTES, PROT_READ | PROT_WRITE), "mprotect");
    patch_by_store();
    check(!mprotect(site, PAGE_BYTES, PROT_READ | PROT_EXEC), "mprotect");
}

/* The file of a running program cannot be written, as a library's can. */
static void move_to_copy(void)
{
    char path[] = "/tmp/patched-XXXXXX";

    copy_fd = mkstemp(path);
    check(sendfile(copy_fd, open("/proc/self/exe", O_RDONLY), NULL, 1 << 30) > 0, "sendfile");
    site = mmap(NULL, 2 * PAGE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_POPULATE, copy_fd,
                (off_t)(uintptr_t)patched_site - FIRST_ADDRESS);
    check(site != MAP_FAILED, "mmap");
}

static void move_to_anonymous(void)
{
    site = mmap(NULL, 2 * PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(site != MAP_FAILED, "mmap");
    memcpy(site, patched_site, 2 * PAGE_BYTES);
}

static void nap(void)
{
    sleep(3);
}

static void toggle_uprobe(void)
{
    static int fd = -1;
    char type[16] = "";

    if (fd >= 0) {
        close(fd);
        fd = -1;
        return;
    }
    check(read(open("/sys/bus/event_source/devices/uprobe/type", O_RDONLY), type, 8) > 0, "type");

    struct perf_event_attr attr = {.type = strtol(type, NULL, 10),
                                   .size = sizeof attr,
                                   .uprobe_path = (uintptr_t) "/proc/self/exe",
                                   .probe_offset = (uintptr_t)patched_one - FIRST_ADDRESS};

    fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    check(fd >= 0, "perf_event_open");
}

static void leave_mark(const char *ending)
{
    char path[64];

    snprintf(path, sizeof path, "/tmp/patched.%d%s", getpid(), ending);
    close(creat(path, 0600));
}

static void go_on(int number)
{
    may_go_on = number;
}

static void wait_for_signal(void)
{
    signal(SIGUSR1, go_on);
    leave_mark(".waits");
    while (!may_go_on)
        usleep(200000);
}

static void stay(void)
{
    leave_mark("");
    for (;;)
        pause();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*take)(void);
    } steps[] = {{"run", run},
                 {"mem", patch_through_mem},
                 {"mprotect", patch_with_mprotect},
                 {"file", patch_file},
                 {"store", patch_by_store},
                 {"anonymous", move_to_anonymous},
                 {"nap", nap},
                 {"uprobe", toggle_uprobe},
                 {"copy", move_to_copy},
                 {"wait", wait_for_signal},
                 {"stay", stay}};

    for (int i = 1; i < argc; i++)
        for (size_t j = 0; j < sizeof steps / sizeof *steps; j++)
            if (!strcmp(argv[i], steps[j].name))
                steps[j].take();
    return 0;
}
