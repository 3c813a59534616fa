#pragma once

/* A frame as lines of text, which are safe to print whatever the names in it are. */

#include "host/objects.h"

struct vt_table_line {
    char *text;
    json_object *vm; /* the frame's, if this is its row */
    bool is_heading;
};

/* These return struct vt_table_line, of which the first heads the columns. `width` only decides how
 * much of a long name is shown; it is 0 for all. */
GArray *vt_table_of_all(json_object *frame, bool with_vcpus, int width);
GArray *vt_table_of_vm(json_object *vm, int width);

/* The time, and what there is in all. */
char *vt_table_title(json_object *frame);

/* One for each thing that the frame does not show. */
GStrv vt_table_notes(json_object *frame);

/* Appends printable text in exactly so many of a terminal's cells. */
void vt_table_fit(GString *line, const char *text, int cells);
