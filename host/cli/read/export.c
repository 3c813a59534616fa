#include "decoder/convert/export-pt.h"
#include "host/cli/read/reading.h"

bool vt_command_export(struct vt_cli *cli, GError **error)
{
    static const char *const formats[] = {"pt", NULL};
    VT_AUTO_READING reading = {0};
    g_autofree char *format_name = NULL, *output = NULL;
    const GOptionEntry entries[] = {
        VT_OPTION("format", 0, &format_name, "pt", "pt is a folder of streams and code"),
        VT_OPTION("output", 'o', &output, "OUT", "Where to write it"),
        {0},
    };
    unsigned format;

    if (!vt_reading_parse(&reading, cli, entries, error) ||
        !vt_parse_choice("--format", format_name, formats, &format, error))
        return false;
    if (!format_name || !output)
        return vt_cli_fail_usage(cli, error, "both --format and -o are needed");
    if (!vt_reading_open(&reading, cli, error) ||
        !vt_export_pt(reading.capture, &reading.selection, output, error))
        return false;
    if (cli->json) {
        json_object *result = json_object_new_object();

        vt_json_text(result, "path", output);
        vt_json_print(result);
    } else {
        puts(output);
    }
    return true;
}
