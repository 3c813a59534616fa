#include "host/cli/dump/dump.h"

#include <inttypes.h>
#include <unistd.h>

static void print_event(void *context, const struct vt_capture_event *event)
{
    const struct vt_dump *dump = context;
    const char *kind = vt_event_kind_names[event->kind];

    if (!vt_selection_has_time(dump->selection, event->tsc))
        return;
    if (dump->json) {
        json_object *item = vt_dump_item(dump, event->tsc);

        vt_json_text(item, "event", kind);
        vt_json_number_if(item, "cpu", event->cpu >= 0, event->cpu);
        vt_json_number_if(item, "reason", event->reason >= 0, event->reason);
        vt_json_text(item, "ip", NULL);
        if (event->ip)
            vt_json_hex(item, "ip", event->ip);
        json_object_object_add(item, "tsc", json_object_new_uint64(event->tsc));
        vt_json_print(item);
        return;
    }
    printf("%12" PRId64 " ns  vCPU %u  CPU %d  %s", vt_dump_time_ns(dump, event->tsc), dump->vcpu,
           event->cpu, kind);
    printf(event->reason >= 0 ? " 0x%" PRIx64 "\n" : "\n", event->reason);
}

static bool dump_events(const struct vt_dump *dump, GError **error)
{
    return vt_capture_read_events(dump->capture, dump->vcpu, print_event, (void *)dump, error);
}

bool vt_command_dump(struct vt_cli *cli, GError **error)
{
    VT_AUTO_READING reading = {0};
    gboolean packets = false, instructions = false, calls = false, events = false, lines = false;
    const GOptionEntry entries[] = {
        VT_FLAG("packets", &packets, "A line for each PT packet"),
        VT_FLAG("instructions", &instructions, "A line for each executed instruction"),
        VT_FLAG("calls", &calls, "A line for each frame that is entered or left"),
        VT_FLAG("events", &events, "A line for each context switch, VM entry and VM exit"),
        VT_FLAG("lines", &lines, "With --instructions, their source lines from debug files"),
        {0},
    };

    if (!vt_reading_parse(&reading, cli, entries, error))
        return false;
    if (packets + instructions + calls + events != 1)
        return vt_cli_fail_usage(cli, error, "choose one thing to dump");
    if (lines && !instructions)
        return vt_cli_fail_usage(cli, error, "--lines needs --instructions");
    if (!vt_reading_open(&reading, cli, error))
        return false;

    g_autofree char *no_flow = events ? NULL : vt_capture_no_flow_warning(&reading.capture->info);

    if (no_flow)
        vt_cli_warn(no_flow);
    /* Unless they go to a file, the lines end up on the terminal, and a bar would garble them. */
    if (isatty(STDOUT_FILENO) || lseek(STDOUT_FILENO, 0, SEEK_CUR) < 0)
        reading.decoding.progress = reading.capture->progress.fn = NULL;

    struct vt_dump dump = {reading.capture,
                           &reading.selection,
                           &reading.decoding,
                           cli->json,
                           0,
                           lines ? reading.debug_files : NULL};

    if (calls)
        return vt_dump_calls(&dump, error);
    for (unsigned i = 0; i < reading.selection.vcpus->len; i++) {
        dump.vcpu = g_array_index(reading.selection.vcpus, unsigned, i);
        if (!(packets        ? vt_dump_packets
              : instructions ? vt_dump_instructions
                             : dump_events)(&dump, error))
            return false;
    }
    return true;
}
