/* An input is a capture. */

#include "host/fleet/member/summary.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(vt_capture) capture = vt_capture_open_bytes(data, size, NULL);

    if (capture)
        json_object_put(vt_summary_make(capture, NULL));
    return 0;
}
