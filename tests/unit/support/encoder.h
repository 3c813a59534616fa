#pragma once

/* Writes packets with libipt's encoder, so that no test depends on our own reading of them. */

#include <glib.h>
#include <intel-pt.h>

void encode(GByteArray *stream, struct pt_packet packet);

/* Compresses `ip` against `*last_ip`, and updates that. */
void encode_ip(GByteArray *stream, enum pt_packet_type type, uint64_t ip, uint64_t *last_ip);

#define PACKET(name) ((struct pt_packet){.type = ppt_##name})
#define PACKET_WITH(name, member, ...) \
    ((struct pt_packet){.type = ppt_##name, .payload.member = {__VA_ARGS__}})
#define PACKET_IP(name, address) PACKET_WITH(name, ip, pt_ipc_full, address)
#define PACKET_TNT(count, bits) PACKET_WITH(tnt_8, tnt, count, bits)
#define PACKET_MODE(long_mode)                   \
    PACKET_WITH(mode, mode, .leaf = pt_mol_exec, \
                .bits.exec = {.csl = (long_mode), .csd = !(long_mode)})
