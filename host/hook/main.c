/* libvirt's hook for QEMU domains. If it fails, libvirt cancels a start or kills a running VM; if
 * it prints, that replaces a migrating VM's XML; and if it waits for anything that calls libvirt,
 * both hang. So it sends one datagram, without waiting, and that is all. */

#include "host/protocol.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

int main(int argc, char **argv)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char notice[VT_HOOK_MAX_BYTES];

    if (argc < 3)
        return 0;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/" VT_HOOK_SOCKET,
             getenv(VT_RUNTIME_VARIABLE) ?: VT_RUNTIME_FOLDER);
    snprintf(notice, sizeof notice, "%s %s", argv[2], argv[1]);

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd >= 0)
        sendto(fd, notice, strlen(notice), MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&address,
               sizeof address);
    return 0;
}
