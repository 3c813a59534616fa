#include "host/worker/link.h"

#include <errno.h>
#include <sys/socket.h>

/* From a message's first piece to its last, so that no peer can drip one for ever. */
#define PIECES_US (60 * G_USEC_PER_SEC)

struct header {
    uint32_t kind, size_bytes;
};

static const char *type_of(unsigned kind)
{
    static const char *const types[VT_N_MESSAGES] = {
        [VT_MESSAGE_JOB] = "(aya(uix)msms)",
        [VT_MESSAGE_READ] = "t",
        [VT_MESSAGE_PAGE] = "ay",
        [VT_MESSAGE_READ_PAGES] = "at",
        [VT_MESSAGE_DIGEST] = "at",
        [VT_MESSAGE_DIGESTS] = "ay",
        [VT_MESSAGE_READY] = "a(tt)",
        [VT_MESSAGE_ROOTS] = "a(tt)",
        [VT_MESSAGE_READ_ROW] = "(tu)",
        [VT_MESSAGE_POLL] = "u",
        [VT_MESSAGE_NEWS] = "(bba(tt))",
        [VT_MESSAGE_LIST] = "x",
        [VT_MESSAGE_CHUNKS] = "ay",
        [VT_MESSAGE_FETCH] = "x",
        [VT_MESSAGE_FRAME] = "ay",
        [VT_MESSAGE_WINDOW] = "(ttayat)",
        [VT_MESSAGE_RECALL] = "s",
        [VT_MESSAGE_TEXT] = "ay",
        [VT_MESSAGE_KEEP] = "(say)",
        [VT_MESSAGE_RESET] = "b",
        [VT_MESSAGE_LOST] = "t",
        [VT_MESSAGE_SAMPLES] = "ay",
        [VT_MESSAGE_KERNEL_ROOT] = "(tb)",
    };

    return kind < VT_N_CODE_TABLES ? vt_tables[kind].row_type : types[kind] ?: "()";
}

static bool transfer(int fd, void *bytes, size_t size, bool sending)
{
    int64_t until_us = 0;

    for (char *at = bytes; size;) {
        ssize_t done = sending ? send(fd, at, size, MSG_NOSIGNAL) : recv(fd, at, size, 0);

        if (done < 0 && errno == EINTR)
            continue;
        if (done <= 0)
            return false;
        at += done;
        size -= done;
        until_us = until_us ?: g_get_monotonic_time() + PIECES_US;
        if (size && g_get_monotonic_time() > until_us)
            return false;
    }
    return true;
}

bool vt_link_send(int fd, unsigned kind, GVariant *body)
{
    g_autoptr(GVariant) owned = g_variant_ref_sink(body ?: g_variant_new("()"));
    size_t size = g_variant_get_size(owned);
    g_autofree struct header *message = g_malloc(sizeof *message + size);

    *message = (struct header){kind, size};
    g_variant_store(owned, message + 1);
    return transfer(fd, message, sizeof *message + size, true);
}

GVariant *vt_link_receive(int fd, size_t max_bytes, unsigned *kind)
{
    struct header header;

    if (!transfer(fd, &header, sizeof header, false) || header.kind >= VT_N_MESSAGES ||
        header.size_bytes > max_bytes)
        return NULL;

    void *bytes = g_malloc(header.size_bytes);

    if (!transfer(fd, bytes, header.size_bytes, false)) {
        g_free(bytes);
        return NULL;
    }
    *kind = header.kind;
    return g_variant_ref_sink(g_variant_new_from_data(G_VARIANT_TYPE(type_of(header.kind)), bytes,
                                                      header.size_bytes, false, g_free, bytes));
}

GVariant *vt_link_bytes(const void *bytes, size_t size)
{
    return g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, bytes, size, 1);
}
