#include "decoder/file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define FIRST_BYTES 4096u

char *vt_file_read_fd(int fd, const char *name, size_t max_bytes, size_t *size_bytes,
                      GError **error)
{
    g_autofree char *bytes = NULL;
    size_t size = 0, room = 0;
    ssize_t got = 1;

    for (; got > 0 && size <= max_bytes; size += MAX(got, 0)) {
        if (size == room) {
            room = MIN(MAX(2 * room, FIRST_BYTES), max_bytes + 1);
            bytes = g_realloc(bytes, room);
        }
        got = TEMP_FAILURE_RETRY(read(fd, bytes + size, room - size));
    }
    if (got < 0) {
        vt_decoder_fail_file(error, "read", name, errno);
        return NULL;
    }
    if (got) {
        g_autofree char *most = g_format_size_full(max_bytes, G_FORMAT_SIZE_IEC_UNITS);

        (void)vt_decoder_fail(error,
                              "%s has more than the limit of %s.\nCheck that it is the right file.",
                              name, most);
        return NULL;
    }
    bytes[size] = '\0';
    if (size_bytes)
        *size_bytes = size;
    return g_steal_pointer(&bytes);
}

char *vt_file_read(const char *path, size_t max_bytes, size_t *size_bytes, GError **error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        vt_decoder_fail_file(error, "read", path, errno);
        return NULL;
    }

    char *bytes = vt_file_read_fd(fd, path, max_bytes, size_bytes, error);

    close(fd);
    return bytes;
}
