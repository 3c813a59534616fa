#include "host/trigger/kinds.h"
#include "host/values.h"

#define MAX_RATE 1e9

static const struct vt_trigger_kind kinds[] = {
    {"wait", "wait > 5ms", 0, VT_UNIT_DURATION, .needs_wakes = true,
     .evaluate_event = vt_evaluate_wait, .explain = vt_explain_wait},
    {"exits", "exits > 50000/s", 0, VT_UNIT_RATE, .evaluate_event = vt_evaluate_exits,
     .explain = vt_explain_exits},
    {"panic", "panic", 0, VT_UNIT_NONE, .evaluate_alarm = vt_evaluate_panic},
    {"wall", "wall(FUNCTION) > 10ms", 1, VT_UNIT_DURATION, .evaluate_window = vt_evaluate_wall,
     .explain = vt_explain_wall},
    {"chain", "chain(CALLER, CALLEE)", 2, VT_UNIT_NONE, .evaluate_window = vt_evaluate_chain,
     .explain = vt_explain_chain},
    {"drift", "drift > 20%", 0, VT_UNIT_SHARE, .takes_samples = true,
     .evaluate_window = vt_evaluate_drift, .explain = vt_explain_drift},
};

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " ");
}

static bool is_one_line(const char *text)
{
    if (strlen(text) > VT_TRIGGER_MAX_BYTES || !g_utf8_validate(text, -1, NULL))
        return false;
    for (; *text; text = g_utf8_next_char(text))
        if (g_unichar_iscntrl(g_utf8_get_char(text)))
            return false;
    return true;
}

/* A C++ name has commas and brackets of its own, and operator< need not close its bracket. */
static const char *find_comma(const char *from, const char *to)
{
    for (int depth = 0; from < to; from++) {
        if (g_str_has_prefix(from, "operator"))
            from += strlen("operator") - 1 + strspn(from + strlen("operator"), "<>=-");
        else if (*from == ',' && !depth)
            return from;
        else
            depth += !!strchr("(<[", *from) - !!strchr(")>]", *from);
    }
    return NULL;
}

/* Returns what follows them, or NULL. */
static const char *parse_functions(struct vt_trigger *trigger, const char *text)
{
    unsigned count = trigger->kind->n_functions;
    const char *last = strrchr(text, ')');

    if (!count)
        return text;
    if (*text != '(' || !last)
        return NULL;
    for (unsigned i = 0; i < count; i++) {
        const char *comma = find_comma(++text, last), *end = comma ?: last;

        trigger->functions[i] = g_strstrip(g_strndup(text, end - text));
        if (!*trigger->functions[i] || !comma != (i == count - 1))
            return NULL;
        text = end;
    }
    return skip_spaces(last + 1);
}

static bool parse_number(const char *text, const char *suffix, double *value)
{
    g_autofree char *digits = g_strndup(text, strspn(text, "0123456789."));
    char *end;

    *value = g_ascii_strtod(digits, &end);
    return !*end && g_str_equal(skip_spaces(text + strlen(digits)), suffix);
}

static bool parse_limit(struct vt_trigger *trigger, const char *text)
{
    enum vt_unit unit = trigger->kind->unit;
    int64_t ns = 0;

    if (unit == VT_UNIT_NONE || *text != '>')
        return unit == VT_UNIT_NONE && !*text;
    text = skip_spaces(text + 1);
    if (unit == VT_UNIT_DURATION && vt_parse_duration("", text, &ns, NULL))
        trigger->limit = ns;
    else if (unit == VT_UNIT_SHARE && parse_number(text, "%", &trigger->limit) &&
             trigger->limit < 100)
        trigger->limit /= 100;
    else if (unit != VT_UNIT_RATE || !parse_number(text, "/s", &trigger->limit) ||
             trigger->limit > MAX_RATE)
        return false;
    return trigger->limit > 0;
}

static void fail_unknown(const char *text, GError **error)
{
    g_autoptr(GString) examples = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        g_string_append_printf(examples, "%s'%s'", i ? ", " : "", kinds[i].example);
    vt_fail(error, VT_EXIT_USAGE, "--when: '%s' is no trigger.\nUse one of %s.", text,
            examples->str);
}

struct vt_trigger *vt_trigger_parse(const char *text, GError **error)
{
    g_autoptr(vt_trigger) trigger = g_new0(struct vt_trigger, 1);

    if (!is_one_line(text)) {
        vt_fail(error, VT_EXIT_USAGE,
                "--when: that is not one line of UTF-8, of up to %d bytes.\nQuote it, as in --when "
                "'%s'.",
                VT_TRIGGER_MAX_BYTES, kinds[0].example);
        return NULL;
    }
    text = trigger->text = g_strstrip(g_strdup(text));

    g_autofree char *name = g_strndup(text, strcspn(text, " (<=>"));

    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (g_str_equal(name, kinds[i].name))
            trigger->kind = &kinds[i];
    if (!trigger->kind) {
        fail_unknown(text, error);
        return NULL;
    }

    const char *rest = parse_functions(trigger, skip_spaces(text + strlen(name)));

    if (rest && parse_limit(trigger, rest))
        return g_steal_pointer(&trigger);
    vt_fail(
        error, VT_EXIT_USAGE,
        "--when: '%s' is malformed, or its limit is out of range.\nWrite it as '%s', in quotes.",
        text, trigger->kind->example);
    return NULL;
}

void vt_trigger_free(struct vt_trigger *trigger)
{
    for (int i = 0; i < VT_TRIGGER_MAX_FUNCTIONS; i++)
        g_free(trigger->functions[i]);
    g_free(trigger->text);
    g_free(trigger);
}

const char *vt_trigger_evaluated_on(const struct vt_trigger *trigger)
{
    return trigger->kind->evaluate_window ? "windows" : "host";
}

void vt_tally_init(struct vt_tally *tally, uint64_t tsc_hz)
{
    *tally = (struct vt_tally){.tsc_hz = tsc_hz,
                               .since_tscs = g_array_new(false, true, sizeof(uint64_t))};
}

void vt_tally_finish(struct vt_tally *tally)
{
    g_array_unref(tally->since_tscs);
}
