/* An input is a perf.data. Its last byte also says whether it is sieved. */

#include "decoder/convert/import.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct vt_import_options options = {.input = fuzz_file(data, size),
                                        .guest_only = size && data[size - 1] & 1};
    g_autofree char *path = g_build_filename(fuzz_folder(), "out.vtrace", NULL);
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);
    struct vt_capture_info info = {0};

    vt_import(&options, writer, &info, NULL);
    vt_capture_info_clear(&info);
    return 0;
}
