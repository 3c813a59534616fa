#include "hv/vm/libvirt.h"

#include <dlfcn.h>

struct vt_libvirt vt_libvirt;

#define FIND(name) whole = whole && (vt_libvirt.name = dlsym(library, #name))

/* Returns what is wrong, or NULL. */
static void *load(G_GNUC_UNUSED void *context)
{
    void *library = dlopen("libvirt.so.0", RTLD_LAZY);
    bool whole = library;

    VT_LIBVIRT_FUNCTIONS(FIND);
    return whole ? NULL : g_strdup(dlerror());
}

bool vt_libvirt_load(GError **error)
{
    static GOnce once = G_ONCE_INIT;
    const char *failure = g_once(&once, load, NULL);

    return !failure ||
           vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                      "cannot load libvirt: %s.\nInstall it, or name a QEMU as qmp:SOCKET.",
                      failure);
}
