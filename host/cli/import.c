#include "decoder/convert/import.h"
#include "host/cli/cli.h"

/* Reads `count` numbers with slashes between them, such as 6/94/3. */
static bool parse_numbers(const char *option, const char *text, const char *example,
                          uint32_t *const *numbers, unsigned count, GError **error)
{
    g_auto(GStrv) parts = text ? g_strsplit(text, "/", -1) : NULL;
    bool valid = !text || g_strv_length(parts) == count;

    for (unsigned i = 0; text && valid && i < count; i++) {
        bool hex = g_str_has_prefix(parts[i], "0x");
        guint64 number = 0;

        valid = g_ascii_string_to_unsigned(parts[i] + 2 * hex, hex ? 16 : 10, 0, G_MAXUINT32,
                                           &number, NULL);
        *numbers[i] = number;
    }
    return valid || vt_fail(error, VT_EXIT_USAGE, "%s cannot be '%s'.\nWrite it like %s.", option,
                            text, example);
}

static bool parse_filter(char *text, struct vt_pt_params *params, GError **error)
{
    char *dash = strchr(text, '-');

    if (dash) {
        *dash = '\0';
        if (!vt_parse_address("--filter", text, &params->filters[0].first, error) ||
            !vt_parse_address("--filter", dash + 1, &params->filters[0].last, error))
            return false;
    }
    return params->filters[0].first < params->filters[0].last ||
           vt_fail(error, VT_EXIT_USAGE,
                   "--filter needs a low and a higher address.\nWrite it like 0x400000-0x4b6000.");
}

static bool parse_code(char **words, GArray *code, GError **error)
{
    for (; words && *words; words++) {
        char *at = strrchr(*words, '@');
        struct vt_code_file file = {.path = *words};

        if (!at)
            return vt_fail(error, VT_EXIT_USAGE,
                           "--code %s has no address.\nWrite it like %s@0x400000.", *words, *words);
        *at = '\0';
        if (!vt_parse_address("--code", at + 1, &file.address, error))
            return false;
        g_array_append_val(code, file);
    }
    return true;
}

static bool is_input(const struct vt_import_options *options, const char *path)
{
    g_auto(GStrv) inputs = vt_import_list_inputs(options);

    for (char **input = inputs; *input; input++)
        if (vt_cli_is_same_file(g_str_equal(*input, "-") ? "/dev/stdin" : *input, path))
            return true;
    return false;
}

static bool import(const struct vt_cli *cli, const struct vt_import_options *options,
                   const char *output, GError **error)
{
    if (is_input(options, output))
        return vt_cli_fail_usage(cli, error, "the capture would replace its own input");

    __attribute__((cleanup(vt_capture_info_clear))) struct vt_capture_info info = {
        .source = g_strdup("import"),
        .host = g_strdup(g_get_host_name()),
        .version = g_strdup(VT_VERSION)};
    g_autoptr(json_object) description = json_object_new_object();
    g_autoptr(vt_writer) writer = vt_writer_create(output, error);

    if (!writer || !vt_import(options, writer, &info, error) ||
        !vt_cli_commit(writer, &info, description, error))
        return false;
    vt_cli_print_capture(cli, output, description, NULL);
    return true;
}

bool vt_command_import(struct vt_cli *cli, GError **error)
{
    g_autofree char *output = NULL, *raw = NULL, *cpu = NULL, *filter = NULL, *timing = NULL;
    g_autofree char *kallsyms = NULL, *guest_kallsyms = NULL;
    g_auto(GStrv) code_words = NULL;
    gboolean guest = false;
    gint64 tsc_hz = 0;
    const GOptionEntry entries[] = {
        VT_OPTION("output", 'o', &output, "CAPTURE", "The capture to make"),
        VT_OPTION("pt", 0, &raw, "FILE", "A bare PT stream, taken as it is"),
        {"code", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &code_words,
         "Raw bytes or an ELF file, in every address space; may be repeated", "FILE@ADDRESS"},
        VT_OPTION("cpu-model", 0, &cpu, "F/M/S", "Family, model and stepping, for the errata"),
        VT_OPTION("filter", 0, &filter, "LO-HI", "The address filter that was in force"),
        VT_OPTION("timing", 0, &timing, "EAX/EBX/MTC/NOM",
                  "CPUID 0x15, the MTC period and the nominal ratio"),
        {"tsc-hz", 0, 0, G_OPTION_ARG_INT64, &tsc_hz, "The rate of the TSC", "N"},
        VT_OPTION("kallsyms", 0, &kallsyms, "FILE", "Names for the kernel's code"),
        VT_FLAG("guest", &guest, "Keep only what ran in guests"),
        VT_OPTION("guest-kallsyms", 0, &guest_kallsyms, "FILE",
                  "Both of those, for a guest's kernel"),
        {0},
    };
    g_autoptr(GArray) code = g_array_new(false, false, sizeof(struct vt_code_file));
    struct vt_pt_params params = {0};

    if (!vt_cli_parse(cli, entries, error))
        return false;
    if (!raw == !cli->n_arguments)
        return vt_cli_fail_usage(cli, error, "give either a perf.data or --pt FILE");
    if (!output)
        return vt_cli_fail_usage(cli, error, "name the capture with -o");
    if (tsc_hz < 0)
        return vt_cli_fail_usage(cli, error, "--tsc-hz cannot be negative");
    if (!parse_numbers("--cpu-model", cpu, "6/94/3",
                       (uint32_t *[]){&params.family, &params.model, &params.stepping}, 3, error) ||
        !parse_numbers("--timing", timing, "2/250/3/30",
                       (uint32_t *[]){&params.cpuid_0x15_eax, &params.cpuid_0x15_ebx,
                                      &params.mtc_period, &params.nominal_ratio},
                       4, error) ||
        (filter && !parse_filter(filter, &params, error)) || !parse_code(code_words, code, error))
        return false;

    return import(cli,
                  &(struct vt_import_options){raw ?: cli->arguments[0], raw, params, tsc_hz,
                                              (const void *)code->data, code->len,
                                              guest_kallsyms ?: kallsyms, guest || guest_kallsyms},
                  output, error);
}
