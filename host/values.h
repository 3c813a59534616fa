#pragma once

/* Parses the values of options, and formats figures for people. A failure is a usage error that
 * names `option`. */

#include "host/error.h"

#include <stdint.h>
#include <sys/socket.h>

#define VT_SECOND_NS INT64_C(1000000000)

/* "500ms", "1.5 s", "-10m". */
bool vt_parse_duration(const char *option, const char *text, int64_t *ns, GError **error);

/* "512K", "4MiB", "1 gb", "65536": all in powers of 1024. */
bool vt_parse_size(const char *option, const char *text, uint64_t *bytes, GError **error);

/* "0,2-3", as rising unsigned numbers. */
GArray *vt_parse_list(const char *option, const char *text, GError **error);

/* Hex, with or without 0x. */
bool vt_parse_address(const char *option, const char *text, uint64_t *address, GError **error);

/* "2026-03-01", "2026-03-01 18:00", "2026-03-01T18:00:00+01:00". Without a zone, it is UTC. */
bool vt_parse_date(const char *option, const char *text, int64_t *unix_s, GError **error);

/* A date, or a time before now: "-10m". A NULL text leaves it alone. */
bool vt_parse_moment(const char *option, const char *text, int64_t *seconds, GError **error);

/* "9477" and ":9477", which are on loopback; "10.0.0.5:9477", "[::1]:9477". */
bool vt_parse_listener(const char *option, const char *text, struct sockaddr_storage *address,
                       GError **error);

/* The index of `text` in `choices`, which end with NULL. A NULL text leaves it alone. */
bool vt_parse_choice(const char *option, const char *text, const char *const *choices,
                     unsigned *index, GError **error);

struct vt_text {
    char text[32];
};

/* "1.25ms", and "1,234,567". */
struct vt_text vt_format_duration(uint64_t ns);
struct vt_text vt_format_count(uint64_t count);

/* An estimate as a count. */
uint64_t vt_whole(double estimate);
