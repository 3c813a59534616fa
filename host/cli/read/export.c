#include "decoder/export/ctf/ctf.h"
#include "decoder/export/facts.h"
#include "decoder/export/output.h"
#include "decoder/export/perfetto/perfetto.h"
#include "decoder/export/profile/folded.h"
#include "decoder/export/profile/pprof.h"
#include "decoder/export/pt.h"
#include "decoder/export/sqlite.h"
#include "decoder/sql/tables.h"
#include "decoder/why/disclose.h"
#include "host/cli/read/diff.h"
#include "host/cli/read/export-html.h"
#include "host/cli/read/export-period.h"
#include "host/cli/read/interrupt.h"
#include "host/cli/read/reading.h"

#include <unistd.h>

enum trait {
    TAKES_WEIGHT = 1 << 0,
    TAKES_MAX_SIZE = 1 << 1,
    TO_STDOUT = 1 << 2, /* it is one file, written from start to end */
    IS_BINARY = 1 << 3,
    TAKES_TABLES = 1 << 4,
    SHOWS_EXITS = 1 << 5, /* and so is of use without the flow */
};

static const struct format {
    const char *name;
    vt_export_fn *write;                 /* NULL if it has only the capture's profile */
    vt_profile_export_fn *write_profile; /* NULL if it needs the flow itself */
    unsigned traits;
} formats[] = {
    {"html", vt_export_html, vt_html_write_profile,
     TAKES_WEIGHT | TAKES_MAX_SIZE | TO_STDOUT | IS_BINARY},
    {"perfetto", vt_export_perfetto, NULL, TAKES_MAX_SIZE | TO_STDOUT | IS_BINARY | SHOWS_EXITS},
    {"ctf", vt_export_ctf, NULL, IS_BINARY | SHOWS_EXITS},
    {"pprof", NULL, vt_export_pprof, TAKES_WEIGHT | TO_STDOUT | IS_BINARY},
    {"folded", NULL, vt_export_folded, TAKES_WEIGHT | TO_STDOUT},
    {"sqlite", vt_export_sqlite, NULL, TAKES_TABLES | IS_BINARY | SHOWS_EXITS},
    {"pt", vt_export_pt, NULL, IS_BINARY},
};

struct export_options {
    char *format, *output, *weight, *max_size, *tables;
    gboolean for_tenant;
};

static void options_clear(struct export_options *options)
{
    g_free(options->format);
    g_free(options->output);
    g_free(options->weight);
    g_free(options->max_size);
    g_free(options->tables);
}

/* Of the formats with all those traits. */
static char **names_with(unsigned traits)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();

    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        if ((formats[i].traits & traits) == traits)
            g_strv_builder_add(names, formats[i].name);
    return g_strv_builder_end(names);
}

static char *list_with(unsigned traits)
{
    g_auto(GStrv) names = names_with(traits);

    return g_strjoinv(", ", names);
}

static bool check_takes(const struct vt_cli *cli, const struct format *format, bool is_given,
                        const char *option, enum trait trait, GError **error)
{
    g_autofree char *others = list_with(trait);

    return !is_given || format->traits & trait ||
           vt_cli_fail_usage(cli, error, "the format %s does not take %s; these do: %s",
                             format->name, option, others);
}

static bool check_options(const struct vt_cli *cli, const struct format *format,
                          const struct export_options *options, GError **error)
{
    bool to_stdout = g_str_equal(options->output, VT_OUTPUT_STDOUT);

    if (!check_takes(cli, format, options->weight, "--weight", TAKES_WEIGHT, error) ||
        !check_takes(cli, format, options->max_size, "--max-size", TAKES_MAX_SIZE, error) ||
        !check_takes(cli, format, options->tables, "--tables", TAKES_TABLES, error) ||
        !check_takes(cli, format, to_stdout, "-o -", TO_STDOUT, error))
        return false;
    if (to_stdout && cli->json)
        return vt_cli_fail_usage(cli, error, "--json and -o - both want stdout");
    if (to_stdout && format->traits & IS_BINARY && isatty(STDOUT_FILENO))
        return vt_cli_fail_usage(cli, error, "%s is not for a terminal; name a file with -o",
                                 format->name);
    return true;
}

static bool parse_tables(const char *text, unsigned *tables, GError **error)
{
    const char *choices[VT_N_SQL_TABLES + 2] = {[VT_N_SQL_TABLES] = "all"};
    g_auto(GStrv) names = g_strsplit(*text ? text : ",", ",", -1);

    for (int i = 0; i < VT_N_SQL_TABLES; i++)
        choices[i] = vt_sql_table_name(i);
    for (char **name = names; *name; name++) {
        unsigned index;

        if (!vt_parse_choice("--tables", *name, choices, &index, error))
            return false;
        *tables |= index == VT_N_SQL_TABLES ? VT_SQL_ALL_TABLES : 1u << index;
    }
    return true;
}

static bool parse_values(const struct export_options *options, struct vt_export *export,
                         GError **error)
{
    export->path = options->output;
    export->for_tenant = options->for_tenant;
    export->has_weight = options->weight;
    if (!vt_parse_choice("--weight", options->weight, vt_weight_names, &export->weight, error) ||
        (options->tables && !parse_tables(options->tables, &export->tables, error)))
        return false;
    return !options->max_size ||
           vt_parse_size("--max-size", options->max_size, &export->max_bytes, error);
}

static bool check_capture(const struct vt_cli *cli, const struct vt_export *export, GError **error)
{
    const struct vt_capture *capture = export->capture;

    if (vt_cli_is_same_file(capture->path, export->path))
        return vt_cli_fail_usage(cli, error, "-o names the capture itself, which would be lost");
    return export->weight != VT_WEIGHT_TIME || vt_export_is_timed(export) ||
           vt_fail(error, VT_EXIT_USAGE,
                   "%s has no times, so --weight time cannot be used.\n"
                   "If its trace has TSC packets, import it again with --tsc-hz.",
                   capture->path);
}

/* Samples make a profile, which only time can weigh. */
static bool check_samples(const struct format *format, const struct vt_reading *reading,
                          struct vt_export *export, GError **error)
{
    const struct vt_capture_info *info = &reading->capture->info;
    g_autofree char *what = g_strconcat("the format ", format->name, NULL);

    if (!info->sample_hz || (format->traits & SHOWS_EXITS && !vt_capture_skips_exits(info)))
        return true;
    if (!format->write_profile)
        return vt_reading_refuse_samples(reading, what, error);
    if (export->has_weight && export->weight != VT_WEIGHT_TIME)
        return vt_reading_refuse_samples(reading, "--weight instructions", error);
    export->weight = VT_WEIGHT_TIME;
    return true;
}

/* The operator still hears what the tenant does not. */
static void withhold(struct vt_capture *capture, json_object *warnings)
{
    vt_json_append_texts(warnings, capture->warnings);
    if (!capture->info.scope)
        vt_json_append_text(warnings, VT_WHY_IMPORT_WARNING);
    vt_why_withhold(capture);
}

static void start_clock(const struct vt_export *export)
{
    if (!g_str_equal(export->path, VT_OUTPUT_STDOUT) || vt_progress_spares_stdout())
        vt_progress_start_clock("Exporting");
}

static bool write_capture(const struct vt_cli *cli, const struct format *format,
                          struct vt_reading *reading, struct vt_export *export,
                          json_object *warnings, GError **error)
{
    if (!vt_reading_open(reading, cli, error))
        return false;
    export->capture = reading->capture;
    if (!check_capture(cli, export, error) || !check_samples(format, reading, export, error))
        return false;

    g_autofree char *no_flow = vt_capture_no_flow_warning(&export->capture->info);

    if (export->for_tenant)
        withhold(export->capture, warnings);
    start_clock(export);
    if (!(format->write ? format->write(export, error)
                        : vt_export_profile(export, format->write_profile, error)))
        return false;
    vt_json_append_texts(warnings, export->capture->warnings);
    if (no_flow && !(export->capture->info.sample_hz && format->write_profile))
        vt_json_append_text(warnings, no_flow);
    return true;
}

static bool write_period(const struct vt_cli *cli, const struct format *format,
                         struct vt_reading *reading, struct vt_export *export,
                         json_object *warnings, GError **error)
{
    if (!format->write_profile)
        return vt_fail(error, VT_EXIT_USAGE,
                       "the format %s needs the flow of one capture, and a VM's period has only a "
                       "profile.\nUse html, pprof or folded; or export one round as @ID, from "
                       "'virt-trace captures list --rounds'.",
                       format->name);
    start_clock(export);
    return vt_export_period(cli, reading, export, format->write_profile, warnings, error);
}

static bool run(const struct vt_cli *cli, const struct format *format, struct vt_reading *reading,
                struct vt_export *export, GError **error)
{
    g_autoptr(json_object) result = json_object_new_object();

    vt_json_text(result, "path", export->path);
    vt_json_text(result, "format", format->name);

    json_object *warnings = vt_json_array(result, "warnings");

    vt_interrupt_removes_outputs();
    if (!(vt_period_is_meant(cli->arguments[0]) ? write_period : write_capture)(
            cli, format, reading, export, warnings, error))
        return false;
    vt_progress_stop_clock();
    vt_progress_clear(&reading->progress);
    for (size_t i = 0; i < json_object_array_length(warnings); i++)
        vt_reading_warn(reading, json_object_get_string(json_object_array_get_idx(warnings, i)));
    if (cli->json)
        vt_json_print(g_steal_pointer(&result));
    else if (!g_str_equal(export->path, VT_OUTPUT_STDOUT))
        puts(export->path);
    return true;
}

bool vt_command_export(struct vt_cli *cli, GError **error)
{
    VT_AUTO_READING reading = {0};
    __attribute__((cleanup(options_clear))) struct export_options options = {0};
    struct vt_export export = {.selection = &reading.selection, .decoding = &reading.decoding};
    g_auto(GStrv) names = names_with(0);
    g_autofree char *all = list_with(0);
    const GOptionEntry entries[] = {
        VT_OPTION("format", 0, &options.format, "FORMAT", all),
        VT_OPTION("output", 'o', &options.output, "OUT", "The file or folder; - is stdout"),
        VT_FLAG("for-tenant", &options.for_tenant, "Name nothing of the host or of other VMs"),
        VT_OPTION("weight", 0, &options.weight, "WHAT",
                  "Weigh a profile by instructions (the default with PT) or time"),
        VT_OPTION("max-size", 0, &options.max_size, "SIZE", "Fold short calls to stay under this"),
        VT_OPTION("tables", 0, &options.tables, "LIST|all", "Only these tables, however large"),
        {0},
    };
    unsigned index;

    if (!vt_reading_parse(&reading, cli, entries, error) ||
        !vt_parse_choice("--format", options.format, (const char *const *)names, &index, error))
        return false;
    if (!options.format || !options.output || !*options.output)
        return vt_cli_fail_usage(cli, error, "both --format and -o are needed");
    if (g_str_equal(options.output, "/dev/stdout"))
        g_strlcpy(options.output, VT_OUTPUT_STDOUT, sizeof VT_OUTPUT_STDOUT);
    return check_options(cli, &formats[index], &options, error) &&
           parse_values(&options, &export, error) &&
           run(cli, &formats[index], &reading, &export, error);
}
