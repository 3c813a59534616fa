#include "host/cli/top/table.h"

#include "decoder/text.h"
#include "host/values.h"

#include <math.h>

#define MIN_NAME_CELLS 10
#define REASON_CELLS 14

/* Of a row, from after the name to the end of the budget. */
#define FIGURES_CELLS 66

static int cells_of(gunichar c)
{
    return g_unichar_iszerowidth(c) ? 0 : g_unichar_iswide(c) ? 2 : 1;
}

static int count_cells(const char *text)
{
    int cells = 0;

    for (; *text; text = g_utf8_next_char(text))
        cells += cells_of(g_utf8_get_char(text));
    return cells;
}

void vt_table_fit(GString *line, const char *text, int cells)
{
    for (; *text && cells_of(g_utf8_get_char(text)) <= cells; text = g_utf8_next_char(text)) {
        g_string_append_unichar(line, g_utf8_get_char(text));
        cells -= cells_of(g_utf8_get_char(text));
    }
    g_string_append_printf(line, "%*s", MAX(cells, 0), "");
}

/* A name that is cut ends in a plus, as in top(1). */
static void add_name(GString *line, const char *name, int cells)
{
    g_autofree char *safe = vt_printable(name ?: "-");
    bool is_cut = count_cells(safe) > cells;

    vt_table_fit(line, safe, cells - is_cut);
    g_string_append(line, is_cut ? "+" : "");
}

static void line_clear(void *line)
{
    g_free(((struct vt_table_line *)line)->text);
}

static void add_line(GArray *lines, GString *text, json_object *vm, bool is_heading)
{
    struct vt_table_line line = {g_strchomp(g_string_free(text, false)), vm, is_heading};

    g_array_append_val(lines, line);
}

static void add_heading(GArray *lines, const char *text)
{
    add_line(lines, g_string_new(NULL), NULL, false);
    add_line(lines, g_string_new(text), NULL, true);
}

static GArray *begin_table(int name_cells)
{
    GArray *lines = g_array_new(false, false, sizeof(struct vt_table_line));
    GString *text = g_string_new(NULL);

    g_array_set_clear_func(lines, line_clear);
    g_string_printf(text, "%-*s %5s %5s %5s %5s %9s %-*s %10s  %s", name_cells, "VM", "RUN%",
                    "WAIT%", "THRT%", "HALT%", "EXITS/S", REASON_CELLS, "TOP EXIT", "BUDGET%",
                    "HOTTEST");
    add_line(lines, text, NULL, true);
    return lines;
}

static void add_figures(GString *line, json_object *row)
{
    static const char *const shares[] = {"running", "waiting", "throttled", "halted"};

    for (size_t i = 0; i < G_N_ELEMENTS(shares); i++)
        if (vt_json_get(row, shares[i], json_type_double))
            g_string_append_printf(line, " %5.1f", 100 * vt_json_get_real(row, shares[i]));
        else
            g_string_append_printf(line, " %5s", "-");
    g_string_append_printf(line, " %9s ",
                           vt_json_get(row, "exits_per_s", json_type_double)
                               ? vt_format_count(llround(vt_json_get_real(row, "exits_per_s"))).text
                               : "-");
    add_name(line, vt_json_get_text(row, "top_exit"), REASON_CELLS);
}

static void add_budget(GString *line, json_object *budget)
{
    double limit = 100 * vt_json_get_real(budget, "overhead_limit");
    g_autofree char *text =
        !budget ? g_strdup("")
        : vt_json_get(budget, "overhead_used", json_type_double)
            ? g_strdup_printf("%.2f/%.3g", 100 * vt_json_get_real(budget, "overhead_used"), limit)
            : g_strdup_printf("-/%.3g", limit);

    g_string_append_printf(line, " %10s  ", text);
}

static void add_text(GString *line, const char *text)
{
    g_autofree char *safe = vt_printable(text);

    g_string_append(line, safe);
}

static void add_hottest(GString *line, json_object *profile)
{
    json_object *function = vt_json_get_item(profile, "functions", 0);

    if (!function)
        return;
    g_string_append_printf(line, "%.0f%% ", 100 * vt_json_get_real(function, "share"));
    add_text(line, vt_json_get_text(function, "name") ?: "[unknown]");
}

static void add_vm(GArray *lines, json_object *vm, int name_cells)
{
    const char *state = vt_json_get_text(vm, "state") ?: "running";
    GString *line = g_string_new(NULL);

    add_name(line, vt_json_get_text(vm, "name"), name_cells);
    if (!g_strcmp0(vt_json_get_text(vm, "allow"), "none")) {
        g_string_append(line, "  (allow = none)");
    } else if (!g_str_equal(state, "running")) {
        g_string_append(line, "  (");
        add_text(line, state);
        g_string_append(line, ")");
    } else {
        add_figures(line, vm);
        add_budget(line, vt_json_get(vm, "budget", json_type_object));
        add_hottest(line, vt_json_get(vm, "profile", json_type_object));
    }
    add_line(lines, line, vm, false);
}

static json_object *profile_of(json_object *vm, int64_t vcpu)
{
    json_object *profile = vt_json_get(vm, "profile", json_type_object), *item;

    for (size_t i = 0; (item = vt_json_get_item(profile, "vcpus", i)); i++)
        if (vt_json_get_number(item, "vcpu") == vcpu)
            break;
    return item;
}

static void add_vcpus(GArray *lines, json_object *vm, int name_cells)
{
    bool runs = !g_strcmp0(vt_json_get_text(vm, "state"), "running");
    json_object *vcpu;

    for (size_t i = 0; runs && (vcpu = vt_json_get_item(vm, "vcpus", i)); i++) {
        int index = (int)vt_json_get_number(vcpu, "vcpu");
        GString *line = g_string_new(NULL);

        g_string_printf(line, "  vcpu%-*d", name_cells - (int)strlen("  vcpu"), index);
        add_figures(line, vcpu);
        add_budget(line, NULL);
        add_hottest(line, profile_of(vm, index));
        add_line(lines, line, NULL, false);
    }
}

static int widen(int name_cells, json_object *vm, int width)
{
    g_autofree char *safe = vt_printable(vt_json_get_text(vm, "name") ?: "");
    int cells = count_cells(safe), most = MAX(width - FIGURES_CELLS, 0) / 2 + MIN_NAME_CELLS;

    return MAX(name_cells, width ? MIN(cells, most) : cells);
}

GArray *vt_table_of_all(json_object *frame, bool with_vcpus, int width)
{
    int name_cells = MIN_NAME_CELLS;
    json_object *vm;

    for (size_t i = 0; (vm = vt_json_get_item(frame, "vms", i)); i++)
        name_cells = widen(name_cells, vm, width);

    GArray *lines = begin_table(name_cells);

    for (size_t i = 0; (vm = vt_json_get_item(frame, "vms", i)); i++) {
        add_vm(lines, vm, name_cells);
        if (with_vcpus)
            add_vcpus(lines, vm, name_cells);
    }
    return lines;
}

static void add_exits(GArray *lines, json_object *vm)
{
    json_object *item;

    for (size_t i = 0; (item = vt_json_get_item(vm, "exits", i)); i++) {
        double per_s = vt_json_get_real(item, "per_s");
        GString *line = g_string_new(NULL);

        if (!i)
            add_heading(lines, "SHARE%   EXITS/S  REASON, from samples");
        g_string_printf(line, "%6.1f %9s  ",
                        100 * per_s / fmax(vt_json_get_real(vm, "exits_per_s"), per_s),
                        vt_format_count(llround(per_s)).text);
        add_text(line, vt_json_get_text(item, "reason"));
        add_line(lines, line, NULL, false);
    }
}

static char *describe_basis(json_object *profile)
{
    double error = 0;
    json_object *item;

    if (!vt_json_get(profile, "samples", json_type_int))
        return g_strdup("instructions");
    for (size_t i = 0; (item = vt_json_get_item(profile, "functions", i)); i++)
        error = fmax(error, vt_json_get_real(item, "share_error"));
    return g_strdup_printf("%s samples (error %.0f%%)",
                           vt_format_count(vt_json_get_number(profile, "samples")).text,
                           ceil(100 * error));
}

static void add_functions(GArray *lines, json_object *profile)
{
    int64_t age_s = time(NULL) - vt_json_get_number(profile, "end_unix_ns") / 1000000000;
    g_autofree char *basis = describe_basis(profile);
    g_autofree char *heading =
        g_strdup_printf("SHARE%%  PROCESS          MODULE           FUNCTION, by %s, %d s ago",
                        basis, (int)MAX(age_s, 0));
    json_object *item;

    for (size_t i = 0; (item = vt_json_get_item(profile, "functions", i)); i++) {
        const char *module = vt_json_get_text(item, "module");
        const char *slash = module ? strrchr(module, '/') : NULL;
        GString *line = g_string_new(NULL);

        if (!i)
            add_heading(lines, heading);
        g_string_printf(line, "%6.1f  ", 100 * vt_json_get_real(item, "share"));
        add_name(line, vt_json_get_text(item, "process"), 16);
        g_string_append_c(line, ' ');
        add_name(line, slash ? slash + 1 : module, 16);
        g_string_append_c(line, ' ');
        add_text(line, vt_json_get_text(item, "name") ?: "[unknown]");
        add_line(lines, line, NULL, false);
    }
}

GArray *vt_table_of_vm(json_object *vm, int width)
{
    int name_cells = widen(MIN_NAME_CELLS, vm, width);
    GArray *lines = begin_table(name_cells);

    add_vm(lines, vm, name_cells);
    add_vcpus(lines, vm, name_cells);
    add_exits(lines, vm);
    add_functions(lines, vt_json_get(vm, "profile", json_type_object));
    return lines;
}

char *vt_table_title(json_object *frame)
{
    g_autoptr(GDateTime) time =
        g_date_time_new_from_unix_utc(vt_json_get_number(frame, "unix_ns") / 1000000000);
    g_autofree char *when = g_date_time_format(time, "%F %T UTC");
    size_t count = 0;
    double busy = 0;

    for (json_object *vm; (vm = vt_json_get_item(frame, "vms", count)); count++)
        busy += vt_json_get_real(vm, "running") *
                json_object_array_length(vt_json_get(vm, "vcpus", json_type_array));
    return g_strdup_printf("%s  %zu VM%s using %.1f CPUs", when, count, count == 1 ? "" : "s",
                           busy);
}

static void add_note(GPtrArray *notes, const char *text)
{
    GString *note = g_string_new("Not seen: ");

    add_text(note, text);
    g_ptr_array_add(notes, g_string_free(note, false));
}

GStrv vt_table_notes(json_object *frame)
{
    GPtrArray *notes = g_ptr_array_new();
    json_object *item;

    for (size_t i = 0; (item = vt_json_get_item(frame, "not_seen", i)); i++)
        add_note(notes, json_object_get_string(item));
    for (size_t i = 0; (item = vt_json_get_item(frame, "vms", i)); i++) {
        const char *trouble =
            vt_json_get_text(vt_json_get(item, "profile", json_type_object), "trouble");
        g_autofree char *text = trouble ? g_strdup_printf("the functions of %s: %s",
                                                          vt_json_get_text(item, "name"), trouble)
                                        : NULL;

        if (text)
            add_note(notes, text);
    }
    g_ptr_array_add(notes, NULL);
    return (GStrv)g_ptr_array_free(notes, false);
}
