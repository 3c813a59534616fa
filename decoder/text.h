#pragma once

#define VT_MAX_TEXT_BYTES 4096

/* A copy of a guest's text that is safe in a terminal, JSON or SQL: valid UTF-8, at most 4 KiB,
 * with control and format characters written as \xNN. */
char *vt_printable(const char *text);

/* The same for a message, whose lines are joined. */
char *vt_printable_line(const char *text);
