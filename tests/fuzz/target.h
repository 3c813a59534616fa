#pragma once

/* What the libFuzzer targets share. */

#include <glib.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The path of a file that holds the input, until the next call. */
const char *fuzz_file(const uint8_t *data, size_t size);

/* A folder of this process's own. */
const char *fuzz_folder(void);

/* Sends the input and ends the sending. It must fit in the socket's buffer. */
void fuzz_send(int fd, const uint8_t *data, size_t size);
