/* packet-loop: the bytes that a bare loop over libipt's packet decoder reads in a second of CPU, of
 * the raw stream that the replay in $REPLAY_FOLDER makes for its first vCPU. */

#include "tests/replay/stream.h"

#include <intel-pt.h>
#include <stdio.h>
#include <time.h>

#define STREAM_BYTES (16u << 20)
#define MTC_PERIOD 6

int main(void)
{
    g_autofree uint8_t *bytes = g_malloc(STREAM_BYTES);
    struct stream stream = {.vcpu = host.vcpus,
                            .mtc_ticks = TICKS_PER_CRYSTAL << MTC_PERIOD,
                            .buffer = bytes,
                            .size_bytes = STREAM_BYTES,
                            .limit = STREAM_BYTES};

    host_calibrate();
    stream_start(&stream, host_now());
    while (stream_run(&stream, UINT64_MAX))
        continue;

    struct pt_config config = {.size = sizeof config, .begin = bytes, .end = bytes + STREAM_BYTES};
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    struct pt_packet packet;
    clock_t began = clock();
    int status = pt_pkt_sync_forward(decoder);

    while (status >= 0)
        status = pt_pkt_next(decoder, &packet, sizeof packet);
    g_assert_cmpint(status, ==, -pte_eos);
    printf("%.0f\n", (double)STREAM_BYTES * CLOCKS_PER_SEC / (clock() - began));
    pt_pkt_free_decoder(decoder);
    return 0;
}
