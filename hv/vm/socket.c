#include "hv/vm/socket.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const char *fix_for(int errnum)
{
    if (errnum == EACCES || errnum == EPERM)
        return "Run this as root.";
    if (errnum == EAGAIN)
        return "Other clients hold the socket: close them and try again.";
    return "Check the path, and that its QEMU is running.";
}

int vt_socket_connect(const char *path, int timeout_ms, GError **error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool fits =
        g_strlcpy(address.sun_path, path, sizeof address.sun_path) < sizeof address.sun_path;

    if (fd >= 0 && fits && !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) &&
        !connect(fd, (struct sockaddr *)&address, sizeof address))
        return fd;

    int errnum = fits ? errno : ENAMETOOLONG;

    if (fd >= 0)
        close(fd);
    vt_hv_fail(error, vt_hv_error_from_errno(errnum), "cannot connect to %s: %s.\n%s", path,
               g_strerror(errnum), fix_for(errnum));
    return -1;
}
