#include "host/worker/main.h"
#include "host/cli/cli.h"
#include "host/cli/memory.h"
#include "host/worker/link.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>

static const struct vt_command commands[] = {
    {"doctor", "[VM]", "Check each capability of this host, or of a VM", 0, 1, vt_command_doctor},
    {"list", "", "List the VMs of this host", 0, 0, vt_command_list},
    {"top", "[VM]", "Show live how the VMs run, wait and exit", 0, 1, vt_command_top},
    {"why", "VM|CAPTURE", "Say why a VM is slow, with the evidence", 1, 1, vt_command_why},
    {"functions", "VM", "List the functions that a VM's agent can name", 1, 1,
     vt_command_functions},
    {"record", "VM --for DURATION", "Trace a running VM into a capture", 1, 1, vt_command_record},
    {"report", "CAPTURE|VM", "Show which functions ran, and for how long", 1, 1, vt_command_report},
    {"diff", "A B", "Compare two captures, or periods of VMs, by function", 2, 2, vt_command_diff},
    {"query", "CAPTURE SQL", "Run SQL over a capture's functions, calls, exits and vCPU states", 2,
     2, vt_command_query},
    {"dump", "CAPTURE --packets|--instructions|--calls|--events", "Print a capture, item by item",
     1, 1, vt_command_dump},
    {"import", "PERF.DATA|--pt FILE -o CAPTURE", "Make a capture of another tool's recording", 0, 1,
     vt_command_import},
    {"export", "CAPTURE|VM --format FORMAT -o OUT", "Write a capture or a profile for other tools",
     1, 1, vt_command_export},
    {"agent", "attach VM", "Add the guest agent's channel to a domain", 2, 2, vt_command_agent},
    {"watch", "[list|add VM|rm ID]", "Keep a ring running, and store it when a trigger fires", 0, 2,
     vt_command_watch},
    {"snapshot", "VM", "Save a watched VM's ring", 1, 1, vt_command_snapshot},
    {"sessions", "[list|stop NAME]", "List the daemon's sessions, or end one", 0, 2,
     vt_command_sessions},
    {"captures", "[list|get ID|rm ID|keep ID]", "Manage the daemon's store", 0, 2,
     vt_command_captures},
    {"budget", "", "Show who is traced, who waits, and why", 0, 0, vt_command_budget},
    {"pause", "", "Have the daemon release the PT hardware", 0, 0, vt_command_pause},
    {"resume", "", "Allow tracing again", 0, 0, vt_command_pause},
    {"audit", "[--vm VM] [--since DATE]", "Show who has looked at what", 0, 0, vt_command_audit},
    {"fleet", "list|record|status|report|get|serve", "Trace VMs across many hosts", 1, UINT_MAX,
     vt_command_fleet},
    {"config", "check [FILE]|reload", "Try a configuration, or put it in force", 1, 2,
     vt_command_config},
};

static void print_help(FILE *out)
{
    fputs("Usage: virt-trace [-c URI] COMMAND [OPTION]...\n"
          "Shows from the host what a KVM guest executes, with Intel Processor Trace.\n\n",
          out);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i].name, commands[i].summary);
    fputs("\nA VM is a libvirt name, id or UUID, a Nova name, or qmp:SOCKET.\n"
          "A capture is a file, or @ID in the daemon's store.\n"
          "Each command has --help. Start with: virt-trace record VM --for 500ms\n",
          out);
}

/* The command's name may follow -c URI or --json, which it then parses as its own. */
static int find_command_word(int argc, char **argv)
{
    int index = 1;

    while (index < argc && argv[index][0] == '-')
        index += g_str_equal(argv[index], "-c") || g_str_equal(argv[index], "--connect") ? 2 : 1;
    return index;
}

static bool run(int argc, char **argv, int word, GError **error)
{
    const struct vt_command *command = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (g_str_equal(argv[word], commands[i].name))
            command = &commands[i];
    if (!command)
        return vt_fail(error, VT_EXIT_USAGE, "there is no command '%s'.\nSee 'virt-trace --help'.",
                       argv[word]);

    struct vt_cli cli = {.arguments = g_new0(char *, argc)};

    for (int i = 0, count = 0; i < argc; i++)
        if (i != word)
            cli.arguments[count++] = g_strdup(argv[i]);

    bool done = vt_cli_run(&cli, command, error);

    g_strfreev(cli.arguments);
    g_free(cli.uri);
    g_free(cli.config_path);
    g_clear_pointer(&cli.config, vt_config_free);
    if (done && (fflush(stdout) || ferror(stdout)))
        return vt_decoder_fail_file(error, "write", "the output", errno);
    return done;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    int word = find_command_word(argc, argv);

    if (argc == 1 && g_str_equal(argv[0], VT_WORKER_NAME))
        return vt_worker_main();
    vt_memory_fail_with_message();
    /* Only for the encoding of GLib's help: all that we print ourselves is the same everywhere. */
    setlocale(LC_CTYPE, "C.UTF-8");
    /* A limit on file size is then a failed write, like a full disk. */
    signal(SIGXFSZ, SIG_IGN);

    if (argc > 1 && g_str_equal(argv[1], "--version")) {
        puts("virt-trace " VT_VERSION);
    } else if (argc > 1 &&
               g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, argv[1])) {
        print_help(stdout);
    } else if (word >= argc) {
        print_help(stderr);
        return VT_EXIT_USAGE;
    } else if (!run(argc, argv, word, &error)) {
        fprintf(stderr, "virt-trace: %s\n", error->message);
        return error->code;
    }
    return 0;
}
