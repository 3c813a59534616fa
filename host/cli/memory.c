#include "host/cli/memory.h"

#include "decoder/export/output.h"
#include "host/error.h"
#include "hv/files.h"
#include "hv/load.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* A thread's stack counts against the limit on data, though little of it is ever used. */
#define STACK_BYTES (UINT64_C(8) << 20)
#define MIN_BYTES (UINT64_C(512) << 20)

static bool is_fatal, is_reading;

static G_GNUC_NORETURN void end_with(const char *message)
{
    static _Thread_local bool is_ending;

    /* Taking the outputs' lock for the first time allocates too. */
    if (!is_ending) {
        is_ending = true;
        vt_output_abandon_all();
    }
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
    fputs(message, stderr);
    fputs(is_reading ? "Ask for a part, with --since, --until, --process or --vcpu; or use --jobs "
                       "1; or run it with more memory or a higher ulimit.\n"
                     : "Run it with more memory or a higher ulimit.\n",
          stderr);
    _exit(VT_EXIT_FAILED);
}

/* The sanitizers have allocators of their own, and map terabytes. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define IS_SANITIZED false

static void *checked(void *memory, size_t size_bytes)
{
    if (G_UNLIKELY(!memory) && size_bytes && is_fatal)
        end_with("virt-trace: out of memory.\n");
    return memory;
}

/* GLib aborts when an allocation fails, and has no hook for that. Other libraries return a null
 * that could pass for a missing value or a damaged file. All of them call these. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t size_bytes);
void *__libc_calloc(size_t count, size_t size_bytes);
void *__libc_realloc(void *memory, size_t size_bytes);
void *__libc_memalign(size_t alignment, size_t size_bytes);

void *malloc(size_t size_bytes)
{
    return checked(__libc_malloc(size_bytes), size_bytes);
}

void *calloc(size_t count, size_t size_bytes)
{
    return checked(__libc_calloc(count, size_bytes), size_bytes);
}

void *realloc(void *memory, size_t size_bytes)
{
    return checked(__libc_realloc(memory, size_bytes), size_bytes);
}

int posix_memalign(void **memory, size_t alignment, size_t size_bytes)
{
    *memory = checked(__libc_memalign(alignment, size_bytes), size_bytes);
    return *memory ? 0 : ENOMEM;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#else
#define IS_SANITIZED true
#endif

/* g_thread_new() and the thread pools end with such an error if a stack cannot be mapped. */
static void take_glib_error(const char *domain, GLogLevelFlags level, const char *message,
                            G_GNUC_UNUSED void *context)
{
    if (g_str_has_prefix(message, "creating thread"))
        end_with("virt-trace: cannot start a thread: out of memory, or too many processes.\n");
    g_log_default_handler(domain, level, message, NULL);
}

void vt_memory_fail_with_message(void)
{
    is_fatal = true;
    g_log_set_handler("GLib", G_LOG_LEVEL_ERROR | G_LOG_FLAG_FATAL, take_glib_error, NULL);
}

static uint64_t read_data_bytes(void)
{
    g_autofree char *text = vt_read_text("/proc/self/status");
    g_autofree char *kilobytes = text ? vt_text_field(text, "VmData") : NULL;

    return kilobytes ? g_ascii_strtoull(kilobytes, NULL, 10) << 10 : 0;
}

void vt_memory_keep_within_host(unsigned n_jobs)
{
    struct vt_host_load host;

    vt_load_read_host("", &host);

    /* The kernel charges a cgroup for page tables and the like too. */
    uint64_t room_bytes =
        MIN(MAX(host.free_bytes, MIN_BYTES), vt_load_read_memory_room("") / 8 * 7);
    uint64_t most_bytes = read_data_bytes() + room_bytes + (n_jobs + 1) * STACK_BYTES;
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    struct rlimit limit;

    is_reading = true;
    if (fd >= 0) {
        dprintf(fd, "1000");
        close(fd);
    }
    if (IS_SANITIZED || !host.free_bytes || getrlimit(RLIMIT_DATA, &limit))
        return;
    limit.rlim_cur = MIN(limit.rlim_cur, most_bytes);
    setrlimit(RLIMIT_DATA, &limit);
}
