#include "decoder/pt/seam.h"

#define FULL_IP 6

struct vt_seam vt_seam_read(const struct vt_chunk *chunk)
{
    size_t size =
        chunk->size_bytes < VT_PSB_PLUS_MAX_BYTES ? chunk->size_bytes : VT_PSB_PLUS_MAX_BYTES;
    struct vt_seam seam = {0};

    while (chunk->joint == VT_CHUNK_CONTINUES && seam.size_bytes < size) {
        struct vt_packet packet =
            vt_packet_read(chunk->bytes + seam.size_bytes, chunk->bytes + size);

        if (!packet.size || packet.type == VT_PACKET_OVF ||
            (packet.type == VT_PACKET_PSB) != !seam.size_bytes)
            break;
        seam.size_bytes +=
            packet.size + (packet.type == VT_PACKET_TMA && vt_packet_tma_is_corrupt(&packet));
        if (packet.type == VT_PACKET_PSBEND)
            return seam;
        if (packet.type == VT_PACKET_FUP) {
            seam.is_on = packet.ip_bytes;
            seam.ip = vt_ip_expand(0, packet.ip_bytes, packet.payload);
        }
    }
    return (struct vt_seam){0};
}

size_t vt_seam_close(const struct vt_seam *seam, const struct vt_chunk *next, uint8_t *out)
{
    uint8_t *at = mempcpy(out, next->bytes, seam->size_bytes);

    if (seam->is_on) {
        *at++ = VT_OPCODE_FUP | FULL_IP << 5;
        at = mempcpy(at, &seam->ip, sizeof seam->ip);
        *at++ = VT_OPCODE_TIP_PGD;
    }
    return at - out;
}
