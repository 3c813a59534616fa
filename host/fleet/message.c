#include "host/fleet/message.h"

#include "decoder/text.h"

#include <inttypes.h>

#define HASH_DIGITS 24

json_object *vt_fleet_message(void)
{
    json_object *message = json_object_new_object();

    vt_json_number(message, "major", VT_FLEET_MAJOR);
    vt_json_number(message, "minor", VT_FLEET_MINOR);
    return message;
}

json_object *vt_letter_open(const struct vt_letter *letter, size_t max_bytes, GError **error)
{
    static const char fix[] = "Find what else publishes under vt.";

    if (letter->size > max_bytes) {
        vt_fail(error, VT_EXIT_REFUSED, "the message has %zu bytes, and the limit is %zu.\n%s",
                letter->size, max_bytes, fix);
        return NULL;
    }

    g_autofree char *text = g_strndup(letter->bytes ?: "", letter->size);
    g_autoptr(json_object) message =
        g_utf8_validate(text, letter->size, NULL) ? vt_json_parse(text, VT_FLEET_MAX_VALUES) : NULL;
    int64_t major = vt_json_get_number(message, "major");

    if (major == VT_FLEET_MAJOR)
        return g_steal_pointer(&message);
    if (major)
        vt_fail(error, VT_EXIT_REFUSED,
                "the message is of version %" PRId64 " of the fleet's protocol, not %d.\nInstall "
                "the same major version throughout the fleet.",
                major, VT_FLEET_MAJOR);
    else
        vt_fail(error, VT_EXIT_REFUSED, "the message is not a JSON object with a version.\n%s",
                fix);
    return NULL;
}

json_object *vt_fleet_capture(json_object *entry)
{
    static const char *const texts[] = {"id", "sha256", "scope", "ended_early", NULL};
    static const char *const numbers[] = {"size_bytes", "start_unix_ns", "window_ns", NULL};
    json_object *capture = entry ? json_object_new_object() : NULL;

    for (const char *const *key = texts; capture && *key; key++)
        vt_json_text(capture, *key, vt_json_get_text(entry, *key));
    for (const char *const *key = numbers; capture && *key; key++)
        vt_json_number_if(capture, *key, vt_json_get(entry, *key, json_type_int),
                          vt_json_get_number(entry, *key));
    return capture;
}

void vt_fleet_tame(GError *error)
{
    g_auto(GStrv) lines = g_strsplit(error->message, "\n", 2);
    g_autofree char *cause = vt_printable(lines[0] ?: "");
    g_autofree char *fix = lines[0] && lines[1] ? vt_printable(lines[1]) : NULL;

    g_free(error->message);
    error->message = g_strjoin("\n", cause, fix, NULL);
}

char *vt_letter_token(const struct vt_letter *letter, unsigned index)
{
    g_auto(GStrv) tokens = g_strsplit(letter->subject, ".", index + 2);

    return g_strv_length(tokens) > index && vt_fleet_is_name(tokens[index])
               ? g_strdup(tokens[index])
               : NULL;
}

char *vt_fleet_hash(const char *text)
{
    char *sum = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    sum[HASH_DIGITS] = '\0';
    return sum;
}

char *vt_label_subject(const char *name, const char *value, const char *host)
{
    g_autofree char *label = g_strconcat(name, "=", value, NULL), *hash = vt_fleet_hash(label);

    return g_strconcat("vt.label.", hash, ".", host, NULL);
}
