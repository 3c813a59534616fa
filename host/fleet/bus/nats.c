#include "host/fleet/bus/private.h"

struct vt_nats vt_nats;

/* Its structures change with each minor version. */
VT_LIBRARY_LOADER(load, vt_nats,
                  "libnats.so." G_STRINGIFY(NATS_VERSION_MAJOR) "." G_STRINGIFY(NATS_VERSION_MINOR),
                  VT_NATS_FUNCTIONS)

bool vt_nats_load(GError **error)
{
    const char *failure = load();

    return !failure ||
           vt_fail(error, VT_EXIT_UNSUPPORTED, "a fleet needs libnats: %s.\nInstall it.", failure);
}

struct vt_letter vt_letter_of(natsMsg *message)
{
    struct vt_letter letter = {
        vt_nats.natsMsg_GetSubject(message), vt_nats.natsMsg_GetData(message),
        vt_nats.natsMsg_GetDataLength(message), vt_nats.natsMsg_GetSequence(message),
        vt_nats.natsMsg_GetTime(message)};
    jsMsgMetaData *place = NULL;

    if (vt_nats.natsMsg_GetReply(message) && !vt_nats.natsMsg_GetMetaData(&place, message)) {
        letter.sequence = place->Sequence.Stream;
        letter.stored_unix_ns = place->Timestamp;
        vt_nats.jsMsgMetaData_Destroy(place);
    }
    return letter;
}
