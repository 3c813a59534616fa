#pragma once

/* From here on, SIGINT and its like remove every unfinished struct vt_output before they end the
 * program. Call it before any thread is started. */
void vt_interrupt_removes_outputs(void);
