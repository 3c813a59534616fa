#include "decoder/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/stat.h>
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

char *vt_file_sha256(const char *path, GError **error)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    uint8_t buffer[1 << 16];
    ssize_t got = -1;

    while (fd >= 0 && (got = read(fd, buffer, sizeof buffer)) > 0)
        g_checksum_update(sum, buffer, got);
    if (got < 0)
        vt_decoder_fail_file(error, "read", path, errno);
    if (fd >= 0)
        close(fd);
    return got < 0 ? NULL : g_strdup(g_checksum_get_string(sum));
}

int vt_file_begin(const char *path, char **temporary_path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *temporary = g_strdup_printf("%s/.virt-trace-XXXXXX", folder);
    struct stat status;

    /* The rename would replace /dev/null itself. */
    if (!stat(path, &status) && !S_ISREG(status.st_mode)) {
        (void)vt_decoder_fail(error,
                              "cannot write %s: it is not a regular file.\n"
                              "Name a file with -o.",
                              path);
        return -1;
    }

    int fd = g_mkstemp_full(temporary, O_RDWR | O_CLOEXEC, 0600);

    if (fd < 0)
        vt_decoder_fail_file(error, "write", path, errno);
    else
        *temporary_path = g_canonicalize_filename(temporary, NULL);
    return fd;
}
