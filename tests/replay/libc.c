/* The functions of libc through which a program meets the host. */

/* Each is defined under its own name, and none as an inline wrapper. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include "tests/replay/events.h"
#include "tests/replay/host.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NS_PER_S INT64_C(1000000000)

/* libc's own. Other libraries' constructors can call it before ours has run. */
#define REAL(name)                              \
    ({                                          \
        static __typeof__(name) *_Atomic libcs; \
        if (!libcs)                             \
            libcs = dlsym(RTLD_NEXT, #name);    \
        (__typeof__(name) *)libcs;              \
    })

#define EXPORT __attribute__((visibility("default")))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */

/* The replayed host has all of these folders, and single files elsewhere. */
static const char *redirect(const char *path, char moved[PATH_MAX])
{
    static const char *const folders[] = {"/sys/bus/event_source/", "/sys/devices/system/",
                                          "/sys/kernel/", "/sys/module/", "/dev/cpu/"};

    if (!host.folder || (!g_str_has_prefix(path, "/sys/") && !g_str_has_prefix(path, "/proc/") &&
                         !g_str_has_prefix(path, "/dev/cpu/")))
        return path;
    snprintf(moved, PATH_MAX, "%s/root%s", host.folder, path);
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        if (g_str_has_prefix(path, folders[i]))
            return moved;
    return REAL(access)(moved, F_OK) || g_file_test(moved, G_FILE_TEST_IS_DIR) ? path : moved;
}

/* A vCPU's time on its CPU, in a queue, and its switches; or -1 for any other file. */
static int open_schedstat(const char *path)
{
    const char *task = host.folder ? strstr(path, "/task/") : NULL;
    char *name = NULL;
    const struct vcpu *vcpu =
        task ? host_vcpu_of(strtol(task + strlen("/task/"), &name, 10)) : NULL;

    if (!vcpu || !g_str_equal(name, "/schedstat"))
        return -1;

    int fd = memfd_create("schedstat", MFD_CLOEXEC);
    int64_t us = g_get_monotonic_time();

    dprintf(fd, "%.0f 0 %" PRId64 "\n", 1e6 + 1e3 * us * vcpu->busy,
            vcpu->busy > 0 && vcpu->busy < 1 ? 1 + (us - host.begin_us) / 10000 : 1);
    lseek(fd, 0, SEEK_SET);
    return fd;
}

EXPORT int open64(const char *path, int flags, ...)
{
    char moved[PATH_MAX];
    va_list args;

    va_start(args, flags);
    mode_t mode = va_arg(args, mode_t);
    va_end(args);

    int fd = open_schedstat(path);

    return fd >= 0 ? fd : REAL(open64)(redirect(path, moved), flags, mode);
}

EXPORT int stat64(const char *path, struct stat64 *status)
{
    char moved[PATH_MAX];

    return REAL(stat64)(redirect(path, moved), status);
}

EXPORT int access(const char *path, int mode)
{
    char moved[PATH_MAX];

    return REAL(access)(redirect(path, moved), mode);
}

EXPORT int glob64(const char *pattern, int flags, int (*failed)(const char *, int), glob64_t *found)
{
    char moved[PATH_MAX];

    return REAL(glob64)(redirect(pattern, moved), flags, failed, found);
}

EXPORT long sysconf(int name)
{
    bool is_count = name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF;

    return host.folder && is_count ? host.n_cpus : REAL(sysconf)(name);
}

EXPORT int sched_getaffinity(pid_t tid, size_t size, cpu_set_t *cpus)
{
    if (!host.folder)
        return REAL(sched_getaffinity)(tid, size, cpus);

    const struct vcpu *vcpu = host_vcpu_of(tid);

    memset(cpus, 0, size);
    memcpy(cpus, vcpu ? &vcpu->allowed : &host.own_cpus, MIN(size, sizeof *cpus));
    return 0;
}

/* The CPUs are not this machine's, so it is only logged. */
EXPORT int sched_setaffinity(pid_t tid, size_t size, const cpu_set_t *cpus)
{
    if (!host.folder)
        return REAL(sched_setaffinity)(tid, size, cpus);

    g_autoptr(GString) list = g_string_new(NULL);

    for (unsigned cpu = 0; cpu < host.n_cpus; cpu++)
        if (CPU_ISSET_S(cpu, size, cpus))
            g_string_append_printf(list, "%s%u", list->len ? ", " : "", cpu);
    host_log("\"kind\": \"affinity\", \"tid\": %d, \"cpus\": [%s]", tid ?: gettid(), list->str);
    return 0;
}

EXPORT long syscall(long number, ...)
{
    long words[6];
    va_list args;

    va_start(args, number);
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        words[i] = va_arg(args, long);
    va_end(args);
    if (host.folder && number == SYS_perf_event_open)
        return event_open((const void *)words[0], words[1], words[2]);
    return REAL(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list args;

    va_start(args, request);
    uintptr_t argument = va_arg(args, uintptr_t);
    va_end(args);

    struct event *event = event_of(fd);

    return event ? event_control(event, request, argument) : REAL(ioctl)(fd, request, argument);
}

EXPORT void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
    struct event *event = event_of(fd);

    return event ? event_map(event, size, protection, offset)
                 : REAL(mmap64)(address, size, protection, flags, fd, offset);
}

EXPORT int munmap(void *address, size_t size)
{
    event_forget_mapping(address);
    return REAL(munmap)(address, size);
}

EXPORT ssize_t read(int fd, void *bytes, size_t size)
{
    struct event *event = event_of(fd);

    if (!event || size < sizeof(uint64_t))
        return REAL(read)(fd, bytes, size);
    memcpy(bytes, &(uint64_t){event_count(event)}, sizeof(uint64_t));
    return sizeof(uint64_t);
}

EXPORT int close(int fd)
{
    struct event *event = event_of(fd);

    if (event)
        event_close(event);
    return REAL(close)(fd);
}

static bool has_event(const struct pollfd *waits, nfds_t count)
{
    for (nfds_t i = 0; i < count; i++)
        if (event_of(waits[i].fd))
            return true;
    return false;
}

/* Returns how many have been woken, now or before. */
static int poll_each(const struct pollfd *waits, nfds_t count, bool *woken, int64_t *wait_ns)
{
    int n_woken = 0;

    for (nfds_t i = 0; i < count; i++) {
        struct event *event = event_of(waits[i].fd);

        woken[i] |= event && event_poll(event, wait_ns);
        n_woken += woken[i];
    }
    return n_woken;
}

/* An event's own descriptor is never ready, so libc waits for the others and for the time. */
static int poll_events(struct pollfd *waits, nfds_t count, int64_t timeout_ns, const sigset_t *mask)
{
    g_autofree bool *woken = g_new0(bool, count);
    int64_t end_ns = g_get_monotonic_time() * 1000 + timeout_ns;

    for (;;) {
        int64_t left_ns = MAX(end_ns - g_get_monotonic_time() * 1000, 0), wait_ns = left_ns;
        int n_woken = poll_each(waits, count, woken, &wait_ns);

        wait_ns = n_woken ? 0 : wait_ns;

        int n_ready = REAL(ppoll)(waits, count,
                                  &(struct timespec){wait_ns / NS_PER_S, wait_ns % NS_PER_S}, mask);

        /* The kernel has gone on writing during the wait. */
        if (n_ready > 0)
            n_woken = poll_each(waits, count, woken, &wait_ns);
        for (nfds_t i = 0; i < count; i++)
            waits[i].revents |= woken[i] ? POLLIN : 0;
        if (n_ready || n_woken || !left_ns)
            return MAX(n_ready, 0) + n_woken ?: n_ready;
    }
}

EXPORT int ppoll(struct pollfd *waits, nfds_t count, const struct timespec *timeout,
                 const sigset_t *mask)
{
    if (!has_event(waits, count))
        return REAL(ppoll)(waits, count, timeout, mask);
    return poll_events(waits, count,
                       timeout ? timeout->tv_sec * NS_PER_S + timeout->tv_nsec : INT64_MAX / 2,
                       mask);
}

EXPORT int poll(struct pollfd *waits, nfds_t count, int timeout_ms)
{
    if (!has_event(waits, count))
        return REAL(poll)(waits, count, timeout_ms);
    return poll_events(waits, count, timeout_ms < 0 ? INT64_MAX / 2 : timeout_ms * INT64_C(1000000),
                       NULL);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
