/* virt-trace-agent: answers the host's questions on a virtio-serial port. */

#include "guest-agent/config.h"
#include "guest-agent/log/rings.h"
#include "guest-agent/log/sideband.h"
#include "guest-agent/protocol.h"
#include "guest-agent/requests.h"
#include "guest-agent/util.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <glob.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>

static const char usage[] =
    "Usage: virt-trace-agent [--config FILE] [--stdio]\n"
    "Tells virt-trace on the host which processes this guest runs, and their functions' names.\n"
    "It serves the virtio-serial port " VT_AGENT_PORT_NAME ", and needs root.\n"
    "\n"
    "  --config FILE  what to withhold (" CONFIG_PATH ")\n"
    "  --stdio        serve standard input and output instead, until the input ends\n"
    "  --version      print the version\n";

/* By way of sysfs, since /dev/virtio-ports needs udev. */
static int open_port(void)
{
    char name[128], device[128] = "";
    glob_t found = {0};

    glob("/sys/class/virtio-ports/*/name", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (read_small_file(found.gl_pathv[i], name, sizeof name) &&
            !strcmp(name, VT_AGENT_PORT_NAME "\n"))
            snprintf(device, sizeof device, "/dev/%s", basename(dirname(found.gl_pathv[i])));
    globfree(&found);
    if (!device[0])
        errx(4, "this guest has no virtio-serial port named " VT_AGENT_PORT_NAME ".\n"
                "Have the host add that channel to the VM, and load the virtio_console module.");

    int fd = open(device, O_RDWR | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0)
        errx(errno == EACCES ? 3 : 1, "cannot open %s: %s.\nRun one agent only, as root.", device,
             strerror(errno));
    return fd;
}

/* Gives up if the host leaves: the next client does not want the rest. */
static void send_all(int fd, const char *text, size_t size)
{
    while (size) {
        struct pollfd wait = {.fd = fd, .events = POLLOUT};
        ssize_t sent = write(fd, text, size);

        if (sent > 0) {
            text += sent;
            size -= sent;
        } else if (errno != EAGAIN || poll(&wait, 1, -1) < 0 || (wait.revents & ~POLLOUT)) {
            return;
        }
    }
}

static void answer(const char *line, int out)
{
    json_object *reply = request_answer(line);
    AUTO_FREE char *text = NULL;

    if (!reply)
        return;

    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    int size = asprintf(&text, "\n%s\n", json_object_to_json_string_ext(reply, flags));

    json_object_put(reply);
    send_all(out, must(size < 0 ? NULL : text), size);
}

/* Answers the whole lines that can be read now. */
static void serve(int in, int out)
{
    static char line[VT_AGENT_MAX_REQUEST_BYTES];
    static size_t length;
    char input[4096];

    for (ssize_t got; (got = read(in, input, sizeof input)) > 0;) {
        for (ssize_t i = 0; i < got; i++) {
            if (length < sizeof line)
                line[length] = input[i] == '\n' ? '\0' : input[i];
            if (input[i] == '\n' && length < sizeof line)
                answer(line, out);
            length = input[i] == '\n' ? 0 : length + 1;
        }
    }
}

/* A port polls as hung up for as long as no host is connected, so only edges can be slept on. */
static void serve_port(void)
{
    int port = open_port();
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};

    if (epoll_ctl(epoll, EPOLL_CTL_ADD, port, &event) < 0 ||
        epoll_ctl(epoll, EPOLL_CTL_ADD, rings_fd(), &event) < 0)
        err(1, "cannot wait on the port");
    for (;;) {
        struct pollfd host = {.fd = port, .events = POLLIN};

        errno = 0;
        serve(port, port);
        if (errno == ENODEV)
            errx(1, "the port was unplugged");
        poll(&host, 1, 0);
        if (host.revents & ~POLLIN)
            sideband_stop();
        sideband_drain();
        /* A poll takes new input off the queue, and the interrupt for it then wakes nobody. */
        if (host.revents != POLLIN)
            epoll_wait(epoll, &event, 1, -1);
    }
}

/* Any user can truncate a file that we have mapped. Its lost pages then read as zeros. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    void *page = (void *)((uintptr_t)info->si_addr & -(uintptr_t)VT_AGENT_PAGE_BYTES);

    (void)context;
    if (mmap(page, VT_AGENT_PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == MAP_FAILED)
        _exit(128 + number);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"stdio", no_argument, NULL, 's'},
                                            {"version", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *config_path = NULL;
    bool stdio = false;
    int option;

    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'c' || option == 's') {
        config_path = option == 'c' ? optarg : config_path;
        stdio |= option == 's';
    }
    if (option == 'v' || option == 'h') {
        fputs(option == 'v' ? "virt-trace-agent " VT_VERSION "\n" : usage, stdout);
        return 0;
    }
    if (option != -1 || optind < argc) {
        fputs(usage, stderr);
        return 2;
    }
    if (!config_read(config_path))
        return 1;
    signal(SIGPIPE, SIG_IGN);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              NULL);
    if (stdio)
        serve(STDIN_FILENO, STDOUT_FILENO);
    else
        serve_port();
    return 0;
}
