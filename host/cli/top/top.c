#include "host/cli/top/hottest.h"
#include "host/cli/top/screen.h"
#include "host/cli/top/source.h"
#include "host/cli/top/table.h"

#include <unistd.h>

#define USUAL_INTERVAL "2s"
#define MIN_INTERVAL_NS 100000000

struct top {
    const struct vt_cli *cli;
    int64_t interval_ns;
    uint64_t count; /* 0 for no end */
    unsigned order;
    struct vt_top_source *source;
};

static void print_text(json_object *frame, bool is_of_one)
{
    json_object *vm = is_of_one ? vt_json_get_item(frame, "vms", 0) : NULL;
    g_autoptr(GArray) lines = vm ? vt_table_of_vm(vm, 0) : vt_table_of_all(frame, true, 0);
    g_autofree char *title = vt_table_title(frame);
    g_auto(GStrv) notes = vt_table_notes(frame);

    puts(title);
    for (unsigned i = 0; i < lines->len; i++)
        puts(g_array_index(lines, struct vt_table_line, i).text);
    for (char **note = notes; *note; note++)
        puts(*note);
}

/* A failure to write is left for the caller's check of the output. */
static bool run_batch(const struct top *top, GError **error)
{
    g_autoptr(vt_hottest) hottest = vt_hottest_new();

    for (uint64_t i = 0; (!top->count || i < top->count) && !fflush(stdout); i++) {
        g_usleep(top->interval_ns / 1000);

        g_autoptr(json_object) frame = vt_top_source_next(top->source, error);

        if (!frame)
            return false;
        vt_hottest_fill(hottest, frame, true);
        vt_frame_sort(frame, top->order, false);
        if (top->cli->json) {
            vt_json_print(g_steal_pointer(&frame));
            continue;
        }
        if (i)
            putchar('\n');
        print_text(frame, top->cli->n_arguments);
    }
    return true;
}

/* The terminal is given back before the wait for a round that is being decoded. */
static bool run_screen(const struct top *top, GError **error)
{
    g_autoptr(vt_hottest) hottest = vt_hottest_new();
    g_autoptr(vt_screen) screen = vt_screen_open(top->order, top->cli->n_arguments, error);
    int64_t interval_us = top->interval_ns / 1000, wait_us = MIN(interval_us, G_USEC_PER_SEC);

    if (!screen)
        return false;
    vt_screen_show(screen, NULL);
    for (uint64_t i = 0; vt_screen_wait(screen, g_get_monotonic_time() + wait_us) &&
                         (!top->count || i < top->count);
         i++, wait_us = interval_us) {
        json_object *frame = vt_top_source_next(top->source, error);

        if (!frame)
            return false;
        vt_hottest_fill(hottest, frame, false);
        vt_screen_show(screen, frame);
    }
    return true;
}

bool vt_command_top(struct vt_cli *cli, GError **error)
{
    g_autofree char *interval = NULL, *count = NULL, *order = NULL, *reason = NULL;
    gboolean batch = false;
    const GOptionEntry entries[] = {
        VT_FLAG("batch", &batch, "Print text, as it does without a terminal"),
        VT_OPTION("interval", 0, &interval, "DURATION", "Between frames (" USUAL_INTERVAL ")"),
        VT_OPTION("count", 0, &count, "N", "Frames; 0 for no end (1 with --batch or --json)"),
        VT_OPTION("sort", 0, &order, "COLUMN",
                  "name, running, waiting (the default), throttled, halted, exits or budget"),
        VT_OPTION("reason", 0, &reason, "TEXT", "Why, for the audit log"),
        {0},
    };
    struct top top = {.cli = cli, .order = VT_ORDER_WAITING};

    if (!vt_cli_parse(cli, entries, error) ||
        !vt_parse_duration("--interval", interval ?: USUAL_INTERVAL, &top.interval_ns, error) ||
        !vt_parse_choice("--sort", order, vt_order_names, &top.order, error))
        return false;
    batch = batch || cli->json || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO);
    top.count = batch;
    if (top.interval_ns < MIN_INTERVAL_NS)
        return vt_cli_fail_usage(cli, error, "--interval must be at least 100ms");
    if (count && !g_ascii_string_to_unsigned(count, 10, 0, G_MAXUINT64, &top.count, NULL))
        return vt_cli_fail_usage(cli, error, "--count must be a number of frames, or 0 for no end");

    g_autoptr(vt_top_source) source = vt_top_source_open(cli, cli->arguments[0], reason, error);

    top.source = source;
    return source && (batch ? run_batch : run_screen)(&top, error);
}
