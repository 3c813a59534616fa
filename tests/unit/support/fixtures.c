#include "tests/unit/support/fixtures.h"

#include <ftw.h>
#include <stdio.h>

char *fixture_root;

void fixture_put_bytes(const char *name, const char *bytes, gssize size)
{
    fixture_root = fixture_root ?: g_dir_make_tmp(NULL, NULL);

    g_autofree char *path = g_build_filename(fixture_root, name, NULL);
    g_autofree char *folder = g_path_get_dirname(path);

    g_mkdir_with_parents(folder, 0700);
    if (!g_file_set_contents_full(path, bytes, size, G_FILE_SET_CONTENTS_CONSISTENT, 0600, NULL))
        g_error("cannot write %s", path);
}

void fixture_put(const char *name, const char *text)
{
    fixture_put_bytes(name, text, -1);
}

static int remove_one(const char *path, G_GNUC_UNUSED const struct stat *status,
                      G_GNUC_UNUSED int kind, G_GNUC_UNUSED struct FTW *walk)
{
    return remove(path);
}

void fixture_remove(void)
{
    nftw(fixture_root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    g_clear_pointer(&fixture_root, g_free);
}
