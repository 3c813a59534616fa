#include "tests/unit/support/encoder.h"

void encode(GByteArray *stream, struct pt_packet packet)
{
    uint8_t bytes[32];
    struct pt_config config = {.size = sizeof config, .begin = bytes, .end = bytes + sizeof bytes};
    struct pt_encoder *encoder = pt_alloc_encoder(&config);
    int size = pt_enc_next(encoder, &packet);

    g_assert_cmpint(size, >, 0);
    g_byte_array_append(stream, bytes, size);
    pt_free_encoder(encoder);
}

void encode_ip(GByteArray *stream, enum pt_packet_type type, uint64_t ip, uint64_t *last_ip)
{
    uint64_t changed = ip ^ *last_ip;
    enum pt_ip_compression form = !(changed >> 16)   ? pt_ipc_update_16
                                  : !(changed >> 32) ? pt_ipc_update_32
                                  : changed >> 48    ? pt_ipc_sext_48
                                                     : pt_ipc_update_48;

    encode(stream, (struct pt_packet){.type = type, .payload.ip = {form, ip}});
    *last_ip = ip;
}
