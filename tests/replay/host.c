#include "tests/replay/host.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CALIBRATION_US 20000

struct host host;
static int log_fd;
static GMappedFile *flow_file;

static cpu_set_t read_cpus(GKeyFile *file, const char *group, const char *key)
{
    size_t count = 0;
    g_autofree int *list = g_key_file_get_integer_list(file, group, key, &count, NULL);
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    for (size_t i = 0; i < count; i++)
        CPU_SET(list[i], &cpus);
    return cpus;
}

static struct vcpu read_vcpu(GKeyFile *file, unsigned index)
{
    g_autofree char *group = g_strdup_printf("vcpu%u", index);

    return (struct vcpu){.index = index,
                         .tid = g_key_file_get_integer(file, group, "tid", NULL),
                         .cpu = g_key_file_get_integer(file, group, "cpu", NULL),
                         .allowed = read_cpus(file, group, "allowed"),
                         .tsc_offset = g_key_file_get_int64(file, group, "tsc_offset", NULL),
                         .bytes_per_s = g_key_file_get_double(file, group, "bytes_per_s", NULL),
                         .later_bytes_per_s =
                             g_key_file_get_double(file, group, "later_bytes_per_s", NULL),
                         .exits_per_s = g_key_file_get_double(file, group, "exits_per_s", NULL),
                         .busy = g_key_file_get_double(file, group, "busy", NULL)};
}

static void read_flow(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, "flow", NULL);

    flow_file = g_mapped_file_new(path, false, NULL);

    const uint64_t *words = (const void *)g_mapped_file_get_contents(flow_file);

    host.flow.n_pieces = words[0];
    host.flow.pieces = (const void *)(words + 1);
    host.flow.bytes = (const void *)(host.flow.pieces + words[0] + 1);
}

__attribute__((constructor)) static void read_host(void)
{
    const char *folder = getenv("REPLAY_FOLDER");

    if (!folder)
        return;

    g_autofree char *path = g_build_filename(folder, "host.ini", NULL);
    g_autofree char *log = g_build_filename(folder, "log", NULL);
    g_autoptr(GKeyFile) file = g_key_file_new();

    if (!g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, NULL))
        g_error("%s cannot be read", path);
    host.pid = g_key_file_get_integer(file, "host", "pid", NULL);
    host.n_cpus = g_key_file_get_integer(file, "host", "cpus", NULL);
    host.n_vcpus = g_key_file_get_integer(file, "host", "vcpus", NULL);
    host.own_cpus = read_cpus(file, "host", "own_cpus");
    host.begin_us = g_key_file_get_int64(file, "host", "begin_us", NULL);
    host.later_s = g_key_file_get_double(file, "host", "later_s", NULL);
    host.vcpus = g_new(struct vcpu, host.n_vcpus);
    for (unsigned i = 0; i < host.n_vcpus; i++)
        host.vcpus[i] = read_vcpu(file, i);
    read_flow(folder);
    log_fd = open(log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    host.folder = folder;
}

/* The best of several tries, since any one may be interrupted. */
static uint64_t pair_with_ns(int64_t *ns)
{
    uint64_t best_tsc = 0, shortest = UINT64_MAX;

    for (int i = 0; i < 8; i++) {
        struct timespec time;
        uint64_t before = host_now();

        clock_gettime(CLOCK_MONOTONIC_RAW, &time);

        uint64_t took = host_now() - before;

        if (took < shortest) {
            shortest = took;
            best_tsc = before + took / 2;
            *ns = time.tv_sec * 1000000000 + time.tv_nsec;
        }
    }
    return best_tsc;
}

static void calibrate(void)
{
    int64_t first_ns = 0, last_ns = 0;
    uint64_t first_tsc = pair_with_ns(&first_ns);

    g_usleep(CALIBRATION_US);

    uint64_t last_tsc = pair_with_ns(&last_ns);

    host.tsc_hz = 1e9 * (last_tsc - first_tsc) / (last_ns - first_ns);
}

void host_calibrate(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, calibrate);
}

const struct vcpu *host_vcpu_of(pid_t tid)
{
    for (unsigned i = 0; i < host.n_vcpus; i++)
        if (host.vcpus[i].tid == tid)
            return &host.vcpus[i];
    return NULL;
}

const struct vcpu *host_vcpu_on(int cpu)
{
    for (unsigned i = 0; i < host.n_vcpus; i++)
        if (host.vcpus[i].cpu == cpu)
            return &host.vcpus[i];
    return NULL;
}

void host_log(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *members = g_strdup_vprintf(format, args);
    va_end(args);

    g_autofree char *line = g_strdup_printf("{%s}\n", members);

    if (write(log_fd, line, strlen(line)) < 0)
        g_error("the replay's log cannot be written");
}
