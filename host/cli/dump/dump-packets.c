#include "decoder/flow/errata.h"
#include "decoder/pt/clock.h"
#include "host/cli/dump/dump.h"

#include <inttypes.h>

struct printer {
    const struct vt_dump *dump;
    struct vt_pt_clock clock;
    bool has_skz84;
    uint64_t offset, last_ip;
    bool in_process;
};

static void describe(const struct printer *printer, const struct vt_packet *packet, char *text,
                     size_t size)
{
    static const char *const modes[] = {"16-bit", "64-bit", "32-bit", "invalid"};
    uint64_t payload = packet->payload;

    *text = '\0';
    switch (packet->type) {
    case VT_PACKET_TNT_8:
    case VT_PACKET_TNT_64:
        for (int bit = 62 - __builtin_clzll(payload); bit >= 0; bit--)
            *text++ = payload >> bit & 1 ? '!' : '.';
        *text = '\0';
        break;
    case VT_PACKET_TIP ... VT_PACKET_FUP:
        g_snprintf(text, size, packet->ip_bytes ? "0x%" PRIx64 : "suppressed", printer->last_ip);
        break;
    case VT_PACKET_MODE_EXEC:
        g_strlcpy(text, modes[payload], size);
        break;
    case VT_PACKET_PIP:
        g_snprintf(text, size, "0x%" PRIx64 "%s", vt_packet_root(packet),
                   vt_packet_non_root(packet) ? " nr" : "");
        break;
    case VT_PACKET_VMCS:
        g_snprintf(text, size, "0x%" PRIx64, payload << 12);
        break;
    case VT_PACKET_TMA:
        g_snprintf(text, size, "0x%" PRIx64 " 0x%" PRIx64, payload & 0xffff, payload >> 24);
        break;
    case VT_PACKET_MODE_TSX:
    case VT_PACKET_TSC:
    case VT_PACKET_MTC ... VT_PACKET_EVD:
        g_snprintf(text, size, "0x%" PRIx64, payload);
        break;
    default:
        break;
    }
}

static void print_packet(const struct printer *printer, const struct vt_packet *packet,
                         uint64_t offset)
{
    const struct vt_dump *dump = printer->dump;
    char text[64];

    describe(printer, packet, text, sizeof text);
    if (!dump->json) {
        printf("%u:%016" PRIx64 "  %s%s%s\n", dump->vcpu, offset, vt_packet_name(packet->type),
               *text ? " " : "", text);
        return;
    }

    json_object *item = vt_dump_item(dump, printer->clock.tsc);

    vt_json_number(item, "offset", offset);
    vt_json_text(item, "packet", vt_packet_name(packet->type));
    vt_json_text(item, "payload", *text ? text : NULL);
    vt_json_print(item);
}

static void follow(struct printer *printer, const struct vt_packet *packet)
{
    const struct vt_dump *dump = printer->dump;

    vt_pt_clock_apply(&printer->clock, packet);
    if (packet->type == VT_PACKET_PSB || packet->type == VT_PACKET_OVF)
        printer->last_ip = 0;
    printer->last_ip = vt_ip_expand(printer->last_ip, packet->ip_bytes, packet->payload);
    if (packet->type == VT_PACKET_PIP)
        printer->in_process = vt_selection_has_space(
            dump->selection,
            vt_image_space_at(dump->capture->image, vt_packet_root(packet), printer->clock.tsc));
}

static void print_chunk(void *context, const struct vt_chunk *chunk)
{
    struct printer *printer = context;
    const uint8_t *end = chunk->bytes + chunk->size_bytes;

    printer->clock.near_tsc = chunk->begin_tsc;
    for (const uint8_t *at = chunk->bytes; at && at < end;) {
        struct vt_packet packet = vt_packet_read(at, end);
        bool has_junk =
            packet.type == VT_PACKET_TMA && printer->has_skz84 && vt_packet_tma_is_corrupt(&packet);

        if (!has_junk)
            follow(printer, &packet);
        if (printer->in_process &&
            vt_selection_has_time(printer->dump->selection, printer->clock.tsc))
            print_packet(printer, &packet, printer->offset + (at - chunk->bytes));
        at = packet.size ? at + packet.size + has_junk : vt_packet_find_psb(at + 1, end);
    }
    printer->offset += chunk->size_bytes;
}

bool vt_dump_packets(const struct vt_dump *dump, GError **error)
{
    const struct vt_pt_params *params = &dump->capture->info.params;
    struct printer printer = {.dump = dump,
                              .has_skz84 = vt_libipt_config(params).errata.skz84,
                              .in_process = !dump->selection->process};

    vt_pt_clock_init(&printer.clock, params, 0);
    return vt_capture_read_chunks(dump->capture, dump->vcpu, print_chunk, &printer, error);
}
