#include "host/policy/keys.h"

#include "decoder/file.h"
#include "hv/files.h"

#include <errno.h>
#include <ini.h>
#include <unistd.h>

#define MAX_FILE_BYTES (4u << 20)
#define MAX_SECTIONS 50000
#define MAX_WARNINGS 100

struct parser {
    struct vt_config *config;
    const char *path;
    char *rest; /* of the text */
    int line;
    struct vt_value *values; /* of the section; NULL before the first */
    GError *error;
    enum vt_place_of_key place;
};

static void clear_values(struct vt_value *values)
{
    for (int key = 0; key < VT_N_KEYS; key++)
        g_free(values[key].text);
}

static void section_free(void *pointer)
{
    struct vt_section *section = pointer;

    clear_values(section->values);
    g_free(section->match);
    g_free(section);
}

void vt_config_free(struct vt_config *config)
{
    clear_values(config->host);
    clear_values(config->fleet);
    g_ptr_array_unref(config->sections);
    g_ptr_array_unref(config->files);
    g_ptr_array_unref(config->warnings);
    g_free(config);
}

/* Takes off a comment and quotes, in place. */
static char *bare(char *text)
{
    for (char *at = text; *at; at++)
        if (*at == '#' && (at == text || g_ascii_isspace(at[-1])))
            *at-- = '\0';

    size_t length = strlen(g_strstrip(text));

    if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0])
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static enum vt_section_kind kind_of(const char *word, const char *match)
{
    return !g_ascii_strcasecmp(word, "project") ? VT_SECTION_PROJECT
           : g_uuid_string_is_valid(match)      ? VT_SECTION_UUID
           : strpbrk(match, "*?[")              ? VT_SECTION_PATTERN
                                                : VT_SECTION_NAME;
}

/* By hand, since inih cuts a long name short, and one with a bracket. */
static void open_section(struct parser *parser, const char *line)
{
    g_autoptr(GRegex) form =
        g_regex_new("^\\[\\s*(?:host|(fleet)|(vm|project)\\s+(\\S.*?))\\s*\\]\\s*(?:[#;].*)?$",
                    G_REGEX_CASELESS, 0, NULL);
    g_autoptr(GMatchInfo) parts = NULL;

    if (!g_regex_match(form, line, 0, &parts)) {
        vt_fail(&parser->error, VT_EXIT_FAILED,
                "%s is not a section.\nWrite [host], [vm NAME], [project ID] or [fleet].", line);
        return;
    }

    int n_parts = g_match_info_get_match_count(parts);

    parser->place = n_parts == 1 ? VT_IN_HOST : n_parts == 2 ? VT_IN_FLEET : VT_IN_VM;
    parser->values = parser->place == VT_IN_HOST ? parser->config->host : parser->config->fleet;
    if (parser->place != VT_IN_VM)
        return;
    if (parser->config->sections->len == MAX_SECTIONS) {
        vt_fail(&parser->error, VT_EXIT_FAILED,
                "there are more than %d sections.\nUse patterns or projects.", MAX_SECTIONS);
        return;
    }

    g_autofree char *word = g_match_info_fetch(parts, 2), *match = g_match_info_fetch(parts, 3);
    struct vt_section *section = g_new0(struct vt_section, 1);

    section->match = g_strdup(bare(match));
    section->kind = kind_of(word, section->match);
    g_ptr_array_add(parser->config->sections, section);
    parser->values = section->values;
}

/* Without its indentation, which inih would take for a continued value. */
static char *next_line(char *buffer, int size, void *context)
{
    struct parser *parser = context;
    char *line = parser->error ? NULL : strsep(&parser->rest, "\n");

    if (!line)
        return NULL;
    parser->line++;
    buffer[0] = '\0';
    if (*g_strstrip(line) == '[')
        open_section(parser, line);
    else if (!strchr("#;", *line) && g_strlcpy(buffer, line, size) + 3 > (size_t)size)
        vt_fail(&parser->error, VT_EXIT_FAILED, "the line is too long.\nKeep it under %d bytes.",
                size - 3);
    return parser->error ? NULL : buffer;
}

static void warn_of_key(const struct parser *parser, const char *name)
{
    const char *nearest = vt_key_name(vt_key_nearest(name));

    g_ptr_array_add(
        parser->config->warnings,
        g_strdup_printf(
            "%s, line %d: there is no key '%s' in this section; the nearest is '%s'%s",
            parser->path, parser->line, name, nearest,
            vt_key_find(nearest, parser->place) == VT_N_KEYS ? ", which belongs in another" : ""));
}

static bool is_consent(enum vt_key key)
{
    return key == VT_KEY_DEFAULT_ALLOW || key == VT_KEY_REQUIRE_REASON || key == VT_KEY_ALLOW ||
           key == VT_KEY_EXPIRES || key == VT_KEY_GROUPS;
}

static int take_pair(void *context, G_GNUC_UNUSED const char *section, const char *name,
                     const char *text)
{
    struct parser *parser = context;
    enum vt_key key = vt_key_find(name, parser->place);
    g_autofree char *copy = g_strdup(text);

    if (!parser->values)
        return vt_fail(&parser->error, VT_EXIT_FAILED,
                       "%s comes before any section.\nPut [host] or [vm NAME] above it.", name);
    if (key != VT_N_KEYS)
        return text && vt_key_parse(key, bare(copy), &parser->values[key], &parser->error);
    if (is_consent(vt_key_find(name, VT_ANYWHERE)))
        return vt_fail(&parser->error, VT_EXIT_FAILED,
                       "%s has no meaning in this section.\nMove it to %s.", name,
                       vt_key_find(name, VT_IN_HOST) == VT_N_KEYS ? "[vm NAME] or [project ID]"
                                                                  : "[host]");
    if (parser->config->warnings->len < MAX_WARNINGS)
        warn_of_key(parser, name);
    return true;
}

static bool read_file(struct vt_config *config, const char *path, GError **error)
{
    size_t size = 0;
    g_autofree char *text = vt_file_read(path, MAX_FILE_BYTES, &size, error);
    const char *bad = NULL;

    if (!text)
        return false;

    struct parser parser = {.config = config,
                            .path = path,
                            .rest = text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0)};

    if (!g_utf8_validate(text, size, &bad)) {
        for (parser.line = 1; bad-- > text;)
            parser.line += *bad == '\n';
        vt_fail(&parser.error, VT_EXIT_FAILED, "it is not UTF-8 text.\nSave it as that.");
    }
    /* A lone CR would hide the lines after it in a comment. */
    for (char *at = text; (at = strchr(at, '\r')); at++)
        *at = at[1] == '\n' ? ' ' : '\n';

    int line = ini_parse_stream(next_line, &parser, take_pair, &parser);

    g_ptr_array_add(config->files, g_strdup(path));
    if (line && (!parser.error || line != parser.line))
        vt_fail(error, VT_EXIT_FAILED,
                "%s, line %d: this is neither a section nor a setting.\nWrite KEY = VALUE.", path,
                line);
    else if (parser.error)
        vt_fail(error, VT_EXIT_FAILED, "%s, line %d: %s", path, parser.line, parser.error->message);
    line |= parser.error != NULL;
    g_clear_error(&parser.error);
    return !line;
}

/* A folder that cannot be read may hold a refusal, so it does not count as empty. */
static bool read_folder(struct vt_config *config, GError **error)
{
    static const char first[] = VT_CONFIG_FOLDER "/virt-trace.conf",
                      more[] = VT_CONFIG_FOLDER "/conf.d";
    g_auto(GStrv) others = vt_glob_in(more, "*.conf");

    if ((!access(first, F_OK) || errno != ENOENT) && !read_file(config, first, error))
        return false;
    if (access(more, R_OK) && errno != ENOENT)
        return vt_decoder_fail_file(error, "read", more, errno);
    for (char **path = others; *path; path++)
        if (!read_file(config, *path, error))
            return false;
    return true;
}

struct vt_config *vt_config_read(const char *path, GError **error)
{
    g_autoptr(vt_config) config = g_new0(struct vt_config, 1);

    config->sections = g_ptr_array_new_with_free_func(section_free);
    config->files = g_ptr_array_new_with_free_func(g_free);
    config->warnings = g_ptr_array_new_with_free_func(g_free);
    for (int key = 0; key < VT_N_KEYS; key++)
        if (vt_key_default(key))
            vt_key_parse(key, vt_key_default(key), &config->host[key], NULL);
    if (!(path ? read_file(config, path, error) : read_folder(config, error)))
        return NULL;

    bool has_fleet = false;

    for (int key = 0; key < VT_N_KEYS; key++)
        has_fleet |= config->fleet[key].text != NULL;
    if (has_fleet && !config->fleet[VT_KEY_SERVERS].text)
        g_ptr_array_add(config->warnings,
                        g_strdup("[fleet] has no 'servers', so this host joins no fleet"));
    return g_steal_pointer(&config);
}

/* A dot would part a subject. */
json_object *vt_config_fleet(const struct vt_config *config)
{
    json_object *settings = json_object_new_object();
    g_autofree char *name = g_strndup(g_get_host_name(), strcspn(g_get_host_name(), "."));

    vt_json_text(settings, vt_key_name(VT_KEY_NAME), name);
    for (int key = 0; key < VT_N_KEYS; key++)
        if (config->fleet[key].text)
            vt_json_text(settings, vt_key_name(key), config->fleet[key].text);
    return settings;
}

char **vt_config_qmp_sockets(const struct vt_config *config)
{
    g_auto(GStrv) patterns = vt_config_words(config->host[VT_KEY_QMP_SOCKETS].text);
    g_autoptr(GStrvBuilder) all = g_strv_builder_new();

    for (char **pattern = patterns; *pattern; pattern++) {
        g_auto(GStrv) paths = vt_glob("%s", *pattern);

        g_strv_builder_addv(all, (const char **)paths);
    }
    return g_strv_builder_end(all);
}
