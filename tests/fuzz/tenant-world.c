#include "tests/fuzz/tenant-world.h"

#include <errno.h>

const char *tenant_file;

int tenant_stat(struct stat *status)
{
    int result = fstatat(AT_FDCWD, tenant_file, status, 0);

    status->st_ino = 1;
    return result;
}

long tenant_refuse(long number, ...)
{
    (void)number;
    errno = ENOSYS;
    return -1;
}
