#pragma once

/* The worker's process: confines itself, then does the job that comes over its link. */
int vt_worker_main(void);
