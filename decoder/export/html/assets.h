#pragma once

/* The page around its data, which `bundle` makes of page/ and the libraries. Both are empty in a
 * build without those. */

extern const char vt_html_before[], vt_html_after[];
