#include "host/policy/keys.h"

#include "host/fleet/labels.h"
#include "host/recording/request.h"
#include "host/values.h"

#include <math.h>

const char *const vt_allow_names[] = {"none", "host", "kernel", "all", NULL};

typedef bool parse_fn(const char *key, const char *text, int64_t *number, GError **error);

static const char *unit_of(const char *text)
{
    return text + strspn(text, "0123456789. ");
}

static bool parse_bytes(const char *key, const char *text, int64_t *number, GError **error)
{
    if (*text && !*unit_of(text))
        return vt_fail(error, VT_EXIT_USAGE, "%s: '%s' has no unit.\nWrite %sK, %sM or %sG.", key,
                       text, text, text, text);
    return vt_parse_size(key, text, (uint64_t *)number, error);
}

static bool parse_size(const char *key, const char *text, int64_t *number, GError **error)
{
    *number = 0;
    return g_str_equal(text, "0") || parse_bytes(key, text, number, error);
}

static bool parse_choice(const char *key, const char *text, const char *const *choices,
                         int64_t *number, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(text, -1);
    unsigned index = 0;
    bool known = vt_parse_choice(key, lower, choices, &index, error);

    *number = index;
    return known;
}

static bool parse_allow(const char *key, const char *text, int64_t *number, GError **error)
{
    return parse_choice(key, text, vt_allow_names, number, error);
}

static bool parse_method(const char *key, const char *text, int64_t *number, GError **error)
{
    return parse_choice(key, text, vt_method_names, number, error);
}

static bool parse_flag(const char *key, const char *text, int64_t *number, GError **error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", NULL};
    bool known = parse_choice(key, text, words, number, error);

    *number %= 2;
    return known;
}

/* Months taken for minutes would empty the store. */
static bool parse_age(const char *key, const char *text, int64_t *number, GError **error)
{
    *number = 0;
    if (!g_ascii_strcasecmp(text, "never"))
        return true;
    if (!g_ascii_strcasecmp(unit_of(text), "m"))
        return vt_fail(error, VT_EXIT_USAGE,
                       "%s: the unit of '%s' may be minutes or months.\n"
                       "Write minutes as min, and months as days: 90min, 180d.",
                       key, text);
    if (!vt_parse_duration(key, text, number, NULL))
        return vt_fail(error, VT_EXIT_USAGE,
                       "%s: '%s' is not a duration.\nGive a number and a unit (min, h, d or w), "
                       "such as 30d; or never.",
                       key, text);
    return *number > 0 ||
           vt_fail(error, VT_EXIT_USAGE,
                   "%s must be more than 0.\nTo keep captures for good, write never.", key);
}

static bool parse_expiry(const char *key, const char *text, int64_t *number, GError **error)
{
    *number = VT_NEVER;
    return !g_ascii_strcasecmp(text, "never") || vt_parse_date(key, text, number, error);
}

static bool parse_share(const char *key, const char *text, int64_t *number, GError **error)
{
    char *end;
    double percent = g_ascii_strtod(text, &end);

    if (!(percent > 0 && percent <= 100) || !g_str_equal(end + strspn(end, " "), "%"))
        return vt_fail(error, VT_EXIT_USAGE,
                       "%s: '%s' is not a share.\nGive a percentage, such as 0.5%%.", key, text);
    *number = MAX(lround(percent * 10000), 1);
    return true;
}

static bool parse_rate(const char *key, const char *text, int64_t *number, GError **error)
{
    g_autofree char *size = g_strndup(text, strlen(text) - (g_str_has_suffix(text, "/s") ? 2 : 0));

    return parse_bytes(key, size, number, error);
}

static bool parse_between(const char *key, const char *text, int64_t least_ns, int64_t most_ns,
                          int64_t *number, GError **error)
{
    return vt_parse_duration(key, text, number, error) &&
           ((*number >= least_ns && *number <= most_ns) ||
            vt_fail(error, VT_EXIT_USAGE, "%s cannot be '%s'.\nGive a time from %s to %s.", key,
                    text, vt_format_duration(least_ns).text, vt_format_duration(most_ns).text));
}

static bool parse_slot(const char *key, const char *text, int64_t *number, GError **error)
{
    return parse_between(key, text, 50e6, 10e9, number, error);
}

static bool parse_round(const char *key, const char *text, int64_t *number, GError **error)
{
    return parse_between(key, text, 1e9, 300e9, number, error);
}

static bool parse_switch_cost(const char *key, const char *text, int64_t *number, GError **error)
{
    return parse_between(key, text, 0, 1e6, number, error);
}

static bool parse_count(const char *key, const char *text, int most, int64_t *number,
                        GError **error)
{
    return g_ascii_string_to_signed(text, 10, 1, most, number, NULL) ||
           vt_fail(error, VT_EXIT_USAGE, "%s cannot be '%s'.\nGive a whole number from 1 to %d.",
                   key, text, most);
}

static bool parse_weight(const char *key, const char *text, int64_t *number, GError **error)
{
    return parse_count(key, text, 1000, number, error);
}

static bool parse_action(const char *key, const char *text, int64_t *number, GError **error)
{
    const char *rest = g_ascii_strncasecmp(text, "record", 6) ? NULL : text + 6;

    if (parse_flag(key, text, number, NULL) && !*number)
        return true;
    return (rest && vt_parse_duration(key, rest + strspn(rest, " \t"), number, NULL) &&
            *number > 0) ||
           vt_fail(error, VT_EXIT_USAGE,
                   "%s cannot be '%s'.\nWrite no, or record and a duration: record 2s", key, text);
}

static bool parse_path(const char *key, const char *text, G_GNUC_UNUSED int64_t *number,
                       GError **error)
{
    return g_path_is_absolute(text) ||
           vt_fail(error, VT_EXIT_USAGE, "%s: '%s' is not a full path.\nStart it with /.", key,
                   text);
}

static bool parse_listener(const char *key, const char *text, int64_t *number, GError **error)
{
    struct sockaddr_storage address;

    if (parse_flag(key, text, number, NULL) && !*number)
        return true;
    *number = 1;
    return vt_parse_listener(key, text, &address, error);
}

/* An empty list would read as no limit. */
static bool parse_words(const char *key, const char *text, G_GNUC_UNUSED int64_t *number,
                        GError **error)
{
    g_autoptr(GArray) words = vt_words_split(text, error);

    return words &&
           (words->len || vt_fail(error, VT_EXIT_USAGE,
                                  "%s is empty.\nGive at least one, or remove the line.", key));
}

static bool parse_labels(const char *key, const char *text, G_GNUC_UNUSED int64_t *number,
                         GError **error)
{
    g_autoptr(json_object) labels = json_object_new_object();

    return vt_labels_parse(labels, key, text, error);
}

/* A password in an address would show in logs and in `config check`. */
static bool parse_servers(const char *key, const char *text, int64_t *number, GError **error)
{
    g_auto(GStrv) urls = vt_words(text);

    for (char **url = urls; *url; url++)
        if (!g_regex_match_simple(
                "^((nats|tls)://)?([\\w.-]+|\\[[[:xdigit:]:.]+\\])(:\\d{1,5})?\\z", *url,
                G_REGEX_RAW, 0))
            return vt_fail(error, VT_EXIT_USAGE,
                           "%s has something other than a server's address.\nWrite tls://HOST:PORT "
                           "or nats://HOST:PORT. A password belongs in password-file.",
                           key);
    return parse_words(key, text, number, error);
}

static bool parse_name(const char *key, const char *text, G_GNUC_UNUSED int64_t *number,
                       GError **error)
{
    return vt_fleet_is_name(text) ||
           vt_fail(error, VT_EXIT_USAGE, "%s cannot be '%s'.\n" VT_FLEET_NAME_RULE, key, text);
}

static bool parse_replicas(const char *key, const char *text, int64_t *number, GError **error)
{
    return parse_count(key, text, 5, number, error);
}

static const struct {
    const char *name;
    parse_fn *parse;
    const char *otherwise;
} keys[VT_N_KEYS] = {
    [VT_KEY_MEMORY] = {"memory", parse_size, "512M"},
    [VT_KEY_DEFAULT_ALLOW] = {"default-allow", parse_allow, NULL},
    [VT_KEY_REQUIRE_REASON] = {"require-reason", parse_flag, "no"},
    [VT_KEY_MIN_FREE] = {"min-free", parse_size, "256M"},
    [VT_KEY_MAX_AGE] = {"max-age", parse_age, "30d"},
    [VT_KEY_STORE_DIR] = {"store-dir", parse_path, "/var/lib/virt-trace"},
    [VT_KEY_AUDIT_LOG] = {"audit-log", parse_path, "/var/log/virt-trace/audit.jsonl"},
    [VT_KEY_QMP_SOCKETS] = {"qmp-sockets", parse_words, NULL},
    [VT_KEY_METRICS] = {"metrics", parse_listener, "no"},
    [VT_KEY_STORE_RATE] = {"store-rate", parse_rate, "1M"},
    [VT_KEY_SAMPLE] = {"sample", parse_share, "5%"},
    [VT_KEY_SLOT] = {"slot", parse_slot, "1s"},
    [VT_KEY_ROUND] = {"round", parse_round, "30s"},
    [VT_KEY_PT_COST] = {"pt-cost", parse_share, "5%"},
    [VT_KEY_SWITCH_COST] = {"switch-cost", parse_switch_cost, "10us"},
    [VT_KEY_STORE] = {"store", parse_size, "10G"},
    [VT_KEY_OVERHEAD] = {"overhead", parse_share, "1%"},
    [VT_KEY_ALLOW] = {"allow", parse_allow, NULL},
    [VT_KEY_EXPIRES] = {"expires", parse_expiry, NULL},
    [VT_KEY_ON_START] = {"on-start", parse_action, NULL},
    [VT_KEY_WEIGHT] = {"weight", parse_weight, NULL},
    [VT_KEY_PROFILE] = {"profile", parse_flag, NULL},
    [VT_KEY_METHOD] = {"method", parse_method, NULL},
    [VT_KEY_GROUPS] = {"groups", parse_words, NULL},
    [VT_KEY_LABELS] = {"labels", parse_labels, NULL},
    [VT_KEY_SERVERS] = {"servers", parse_servers, NULL},
    [VT_KEY_NAME] = {"name", parse_name, NULL},
    [VT_KEY_REPLICAS] = {"replicas", parse_replicas, NULL},
    [VT_KEY_USER] = {"user", parse_words, NULL},
    [VT_KEY_PASSWORD_FILE] = {"password-file", parse_path, NULL},
    [VT_KEY_CREDENTIALS] = {"credentials", parse_path, NULL},
    [VT_KEY_TLS_CA] = {"tls-ca", parse_path, NULL},
    [VT_KEY_TLS_CERT] = {"tls-cert", parse_path, NULL},
    [VT_KEY_TLS_KEY] = {"tls-key", parse_path, NULL},
};

const char *vt_key_name(enum vt_key key)
{
    return keys[key].name;
}

bool vt_key_is_allow(enum vt_key key)
{
    return keys[key].parse == parse_allow;
}

const char *const *vt_key_choices(enum vt_key key)
{
    if (key == VT_KEY_METHOD)
        return vt_method_names;
    return vt_key_is_allow(key) ? vt_allow_names : NULL;
}

bool vt_key_is_number(enum vt_key key)
{
    parse_fn *parse = keys[key].parse;

    return !vt_key_choices(key) && parse != parse_path && parse != parse_words &&
           parse != parse_listener && parse != parse_labels && parse != parse_servers &&
           parse != parse_name;
}

bool vt_key_is_list(enum vt_key key)
{
    return key == VT_KEY_GROUPS || key == VT_KEY_QMP_SOCKETS || key == VT_KEY_SERVERS;
}

bool vt_key_can_restrict(enum vt_key key)
{
    return key == VT_KEY_ALLOW || key == VT_KEY_EXPIRES || key == VT_KEY_GROUPS ||
           key == VT_KEY_OVERHEAD || key == VT_KEY_ON_START || key == VT_KEY_PROFILE;
}

bool vt_value_restricts(enum vt_key key, const struct vt_value *value)
{
    if (!value->text)
        return false;
    switch (key) {
    case VT_KEY_ALLOW:
        return value->number < VT_ALLOW_ALL;
    case VT_KEY_EXPIRES:
        return value->number < VT_NEVER;
    case VT_KEY_ON_START:
    case VT_KEY_PROFILE:
        return !value->number;
    default:
        return vt_key_can_restrict(key);
    }
}

const char *vt_key_default(enum vt_key key)
{
    return keys[key].otherwise;
}

enum vt_key vt_key_find(const char *name, enum vt_place_of_key place)
{
    static const struct {
        int first, end;
    } ranges[] = {
        [VT_IN_HOST] = {0, VT_KEY_ALLOW},
        [VT_IN_VM] = {VT_KEY_STORE, VT_KEY_SERVERS},
        [VT_IN_FLEET] = {VT_KEY_GROUPS, VT_N_KEYS},
        [VT_ANYWHERE] = {0, VT_N_KEYS},
    };
    g_autofree char *plain = g_strdelimit(g_ascii_strdown(name, -1), "_ ", '-');

    for (int key = ranges[place].first; key < ranges[place].end; key++)
        if (g_str_equal(plain, keys[key].name))
            return key;
    return VT_N_KEYS;
}

static size_t distance_to(const char *name, enum vt_key key, enum vt_place_of_key place)
{
    return 2 * vt_words_distance(name, keys[key].name) +
           (vt_key_find(keys[key].name, place) == VT_N_KEYS);
}

enum vt_key vt_key_nearest(const char *name, enum vt_place_of_key place)
{
    enum vt_key best = 0;

    for (int key = 1; key < VT_N_KEYS; key++)
        if (distance_to(name, key, place) < distance_to(name, best, place))
            best = key;
    return best;
}

bool vt_key_parse(enum vt_key key, const char *text, struct vt_value *value, GError **error)
{
    int64_t number = 0;

    if (!keys[key].parse(keys[key].name, text, &number, error))
        return false;
    g_free(value->text);
    *value =
        (struct vt_value){vt_key_is_list(key) ? vt_words_normalize(text) : g_strdup(text), number};
    return true;
}
