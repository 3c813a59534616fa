#include "host/cli/read/progress.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define INTERVAL_US 100000
#define CLOCK_INTERVAL_US 500000
#define WIDTH 30

/* The terminal's last line, which the bars and the clock share. */
static struct {
    GMutex lock;
    GCond stopped;
    GThread *thread;
    const char *label; /* the clock's; NULL once it is to stop */
    int64_t bar_shown_us;
    /* Steps can run within one another, or on two threads. The first to show a bar keeps the line.
     */
    const struct vt_progress *owner;
} line;

static bool is_wanted(void)
{
    return isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

bool vt_progress_init(struct vt_progress *progress, const char *label)
{
    *progress = (struct vt_progress){label, g_get_monotonic_time() + INTERVAL_US};
    return is_wanted();
}

void vt_progress_show(void *pointer, size_t done, size_t total)
{
    struct vt_progress *progress = pointer;
    int64_t now_us = g_get_monotonic_time();
    char bar[WIDTH + 1] = "";

    if (done >= total) {
        vt_progress_clear(progress);
        return;
    }

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&line.lock);

    if (now_us < progress->due_us || (line.owner && line.owner != progress))
        return;
    memset(bar, '#', WIDTH * done / total);
    fprintf(stderr, "\r%s [%-*s] %3zu%%\033[K", progress->label, WIDTH, bar, 100 * done / total);
    line.bar_shown_us = now_us;
    line.owner = progress;
    progress->due_us = now_us + INTERVAL_US;
}

void vt_progress_clear(struct vt_progress *progress)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&line.lock);

    if (line.owner != progress)
        return;
    fputs("\r\033[K", stderr);
    line.owner = NULL;
}

static void *run_clock(G_GNUC_UNUSED void *context)
{
    int64_t began_us = g_get_monotonic_time(), now_us = began_us;
    bool is_shown = false;

    g_mutex_lock(&line.lock);
    while (line.label) {
        if (g_cond_wait_until(&line.stopped, &line.lock, now_us + CLOCK_INTERVAL_US))
            continue;
        now_us = g_get_monotonic_time();
        if (!line.label || now_us - line.bar_shown_us < CLOCK_INTERVAL_US)
            continue;
        fprintf(stderr, "\r%s: %d s\033[K", line.label,
                (int)((now_us - began_us) / G_USEC_PER_SEC));
        is_shown = true;
    }
    if (is_shown)
        fputs("\r\033[K", stderr);
    g_mutex_unlock(&line.lock);
    return NULL;
}

void vt_progress_start_clock(const char *label)
{
    if (!is_wanted())
        return;
    line.label = label;
    line.thread = g_thread_try_new("vt-progress", run_clock, NULL, NULL);
}

void vt_progress_stop_clock(void)
{
    if (!line.thread)
        return;
    g_mutex_lock(&line.lock);
    line.label = NULL;
    g_cond_signal(&line.stopped);
    g_mutex_unlock(&line.lock);
    g_thread_join(g_steal_pointer(&line.thread));
}

bool vt_progress_spares_stdout(void)
{
    struct stat status;

    return !isatty(STDOUT_FILENO) && !fstat(STDOUT_FILENO, &status) &&
           (S_ISREG(status.st_mode) || S_ISCHR(status.st_mode));
}
