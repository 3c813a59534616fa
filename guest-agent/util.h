#pragma once

/* Small helpers. The agent does without GLib, to stay small in every guest. */

#include <json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define AUTO_FREE __attribute__((cleanup(free_indirect)))
#define AUTO_CLOSE __attribute__((cleanup(close_indirect)))
#define AUTO_FCLOSE __attribute__((cleanup(fclose_indirect)))

static inline void free_indirect(void *pointer)
{
    free(*(void **)pointer);
}

static inline void close_indirect(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

static inline void fclose_indirect(FILE **file)
{
    if (*file)
        fclose(*file);
}

static inline int64_t ns_of(struct timespec time)
{
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return ns_of(now);
}

/* The clock of the log. */
static inline int64_t now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC_RAW);
}

/* Returns `pointer`, or exits if an allocation has failed. */
void *must(void *pointer);

/* Returns `array` with room for one more than `count` elements, if it grew only through here. */
void *grow(void *array, size_t count, size_t element_bytes);

/* A copy of `name` as the protocol writes names: printable, valid UTF-8, and not too long. */
char *escape_name(const char *name);

json_object *new_hex(uint64_t value);
json_object *new_name(const char *name);
json_object *new_base64(const uint8_t *bytes, size_t size);

/* Reads a short file under /proc, and ends it with a NUL. */
bool read_small_file(const char *path, char *buffer, size_t size);
