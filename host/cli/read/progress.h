#pragma once

/* A progress bar on stderr, for work that takes long enough to need one. */

#include <glib.h>
#include <stdbool.h>

struct vt_progress {
    const char *label;
    int64_t due_us;
};

/* Returns whether stderr is a terminal, without which there must be no bar. */
bool vt_progress_init(struct vt_progress *progress, const char *label);

void vt_progress_show(void *pointer, size_t done, size_t total);

/* Takes the bar off the screen. */
void vt_progress_clear(struct vt_progress *progress);

/* For steps whose length is not known: while no bar is shown, a line has the label and the seconds
 * so far. Nothing else may be written to the terminal until it is stopped. */
void vt_progress_start_clock(const char *label);

/* Does nothing if it does not run. */
void vt_progress_stop_clock(void);

/* Whether stdout can be written while the clock runs. A pipe may lead to a pager. */
bool vt_progress_spares_stdout(void);
