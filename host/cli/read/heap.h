#pragma once

/* Sets up malloc() for a command that reads captures and then exits. Call it before its jobs start.
 */
void vt_heap_prepare(void);
