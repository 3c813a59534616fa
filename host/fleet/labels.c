#include "host/fleet/labels.h"

#include <fnmatch.h>

#define MAX_NAME_BYTES 64
#define MAX_VALUE_BYTES 255
#define MAX_TERMS 16
#define ALPHANUMERIC G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS

static bool is_word(const char *text, const char *letters)
{
    return text && g_ascii_isalnum(*text) && strlen(text) <= MAX_NAME_BYTES &&
           !text[strspn(text, letters)];
}

bool vt_label_is_name(const char *text)
{
    return is_word(text, ALPHANUMERIC "._/-");
}

bool vt_fleet_is_name(const char *text)
{
    return is_word(text, ALPHANUMERIC "_-");
}

static bool is_value(const char *text)
{
    return text && *text && strlen(text) <= MAX_VALUE_BYTES && g_utf8_validate(text, -1, NULL);
}

bool vt_label_is_literal(const char *text)
{
    return is_value(text) && !strpbrk(text, "*?[\\,") && *text != '=' && !g_ascii_isspace(*text) &&
           !g_ascii_isspace(text[strlen(text) - 1]);
}

bool vt_labels_add(json_object *labels, const char *name, const char *value)
{
    bool fits =
        vt_label_is_name(name) && is_value(value) &&
        (json_object_object_length(labels) < VT_MAX_LABELS || json_object_object_get(labels, name));

    if (fits)
        vt_json_text(labels, name, value);
    return fits;
}

bool vt_labels_parse(json_object *labels, const char *option, const char *text, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text ?: "", ",", -1);

    for (char **part = parts; *part; part++) {
        g_auto(GStrv) pair = g_strsplit(g_strstrip(*part), "=", -1);

        if (*pair && (g_strv_length(pair) != 2 ||
                      !vt_labels_add(labels, g_strstrip(pair[0]), g_strstrip(pair[1]))))
            return vt_fail(error, VT_EXIT_USAGE,
                           "%s: '%s' is not a label.\nWrite NAME=VALUE, with commas between "
                           "labels: app=web, tier=front",
                           option, *part);
    }
    return true;
}

static void term_clear(void *pointer)
{
    struct vt_term *term = pointer;

    g_free(term->name);
    g_free(term->pattern);
}

static bool add_term(GArray *selector, const char *text)
{
    const char *sign = strchr(text, '=');
    bool is_negated = sign ? sign > text && sign[-1] == '!' : *text == '!';
    struct vt_term term = {sign ? g_strndup(text, sign - text - is_negated)
                                : g_strdup(text + is_negated),
                           g_strdup(sign ? sign + 1 + (sign[1] == '=') : "*"), is_negated};

    g_array_append_val(selector, term);
    return vt_label_is_name(g_strstrip(term.name)) && is_value(g_strstrip(term.pattern));
}

GArray *vt_selector_parse(const char *text, GError **error)
{
    g_autoptr(GArray) selector = g_array_new(false, false, sizeof(struct vt_term));
    g_auto(GStrv) parts = g_strsplit(text, ",", MAX_TERMS + 1);
    bool is_good = *parts && g_strv_length(parts) <= MAX_TERMS;

    g_array_set_clear_func(selector, term_clear);
    for (char **part = parts; is_good && *part; part++)
        is_good = g_str_equal(g_strstrip(*part), "*") || add_term(selector, *part);
    if (is_good)
        return g_steal_pointer(&selector);
    vt_fail(error, VT_EXIT_USAGE,
            "that is not a selector.\nGive up to %d terms, such as app=web,zone!=b-* or vm=web-3; "
            "or '*' for all.",
            MAX_TERMS);
    return NULL;
}

bool vt_selector_matches(const GArray *selector, json_object *labels)
{
    for (unsigned i = 0; i < selector->len; i++) {
        const struct vt_term *term = &g_array_index(selector, struct vt_term, i);
        const char *value = vt_json_get_text(labels, term->name);

        if ((value && !fnmatch(term->pattern, value, 0)) == term->is_negated)
            return false;
    }
    return true;
}
