/* `virt-trace record ... 2>&1 | shuffle TID...` moves these threads between CPUs 0 and 1, from when
 * the window opens until the command ends. It passes the messages on. */

#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STAY_MS 100

static void pin(const char *tid, unsigned first_cpu, unsigned last_cpu)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(first_cpu, &cpus);
    CPU_SET(last_cpu, &cpus);
    if (sched_setaffinity(strtol(tid, NULL, 10), sizeof cpus, &cpus))
        perror(tid);
}

int main(int argc, char **argv)
{
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    bool is_open = false;

    for (unsigned step = 0;;) {
        char text[4096] = "";

        if (!poll(&input, 1, is_open ? STAY_MS : -1)) {
            step++;
            for (int i = 1; i < argc; i++)
                pin(argv[i], (step + i) % 2, (step + i) % 2);
        } else if (read(STDIN_FILENO, text, sizeof text - 1) > 0) {
            is_open |= strstr(text, "Recording") != NULL;
            fputs(text, stderr);
        } else {
            break;
        }
    }
    for (int i = 1; i < argc; i++)
        pin(argv[i], 0, 1);
    return 0;
}
