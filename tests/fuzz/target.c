#include "tests/fuzz/target.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

const char *fuzz_file(const uint8_t *data, size_t size)
{
    static char path[32];
    static int fd = -1;

    fd = fd < 0 ? memfd_create("input", MFD_CLOEXEC) : fd;
    if (ftruncate(fd, 0) || pwrite(fd, data, size, 0) != (ssize_t)size)
        abort();
    g_snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

/* tests/fuzz/fuzz gives each run a TMPDIR, and removes that. */
const char *fuzz_folder(void)
{
    static char *folder;

    return folder = folder ?: g_dir_make_tmp(NULL, NULL);
}

void fuzz_send(int fd, const uint8_t *data, size_t size)
{
    send(fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    shutdown(fd, SHUT_WR);
}
