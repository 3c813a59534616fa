/* An input is all that a QEMU says while it is being looked at. */

#include "hv/vm/vm.h"
#include "tests/fuzz/target.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

struct script {
    int listener;
    const uint8_t *data;
    size_t size;
};

static void *play(void *pointer)
{
    const struct script *script = pointer;
    int fd = accept(script->listener, NULL, NULL);
    char ignored[4096];

    shutdown(script->listener, SHUT_RDWR);
    fuzz_send(fd, script->data, script->size);
    while (read(fd, ignored, sizeof ignored) > 0)
        ;
    close(fd);
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct script script = {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), data, size};

    g_snprintf(address.sun_path, sizeof address.sun_path, "%s/qmp", fuzz_folder());
    if (bind(script.listener, (struct sockaddr *)&address, sizeof address) ||
        listen(script.listener, 1))
        abort();

    GThread *player = g_thread_new("qemu", play, &script);
    g_autofree char *spec = g_strconcat("qmp:", address.sun_path, NULL);
    g_autoptr(vt_hv) hv = vt_hv_new("test:///default", fuzz_folder(), NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(vt_vm) vm = vt_hv_find(hv, spec, &error);

    g_assert(!vm != !error);
    g_thread_join(player);
    close(script.listener);
    unlink(address.sun_path);
    return 0;
}
