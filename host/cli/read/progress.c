#include "host/cli/read/progress.h"

#include <stdio.h>
#include <unistd.h>

#define INTERVAL_US 100000
#define WIDTH 30

bool vt_progress_init(struct vt_progress *progress, const char *label)
{
    *progress = (struct vt_progress){label, g_get_monotonic_time() + INTERVAL_US, false};
    return isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

void vt_progress_show(void *pointer, size_t done, size_t total)
{
    struct vt_progress *progress = pointer;
    int64_t now_us = g_get_monotonic_time();
    char bar[WIDTH + 1] = "";

    if (done >= total)
        vt_progress_clear(progress);
    if (done >= total || now_us < progress->due_us)
        return;
    memset(bar, '#', WIDTH * done / total);
    fprintf(stderr, "\r%s [%-*s] %3zu%%\033[K", progress->label, WIDTH, bar, 100 * done / total);
    progress->due_us = now_us + INTERVAL_US;
    progress->shown = true;
}

void vt_progress_clear(struct vt_progress *progress)
{
    if (progress->shown)
        fputs("\r\033[K", stderr);
    progress->shown = false;
}
