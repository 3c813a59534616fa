/* Until the process PID has gone, prints each new peak of the bytes of perf_event mappings that it
 * and its children have together. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_PROCESSES 64

static unsigned long bytes_of(long pid)
{
    char path[64], line[512], *rest;
    unsigned long bytes = 0;

    snprintf(path, sizeof path, "/proc/%ld/maps", pid);

    FILE *maps = fopen(path, "re");

    while (maps && fgets(line, sizeof line, maps)) {
        unsigned long start = strtoul(line, &rest, 16);

        bytes += strstr(line, "[perf_event]") ? strtoul(rest + 1, NULL, 16) - start : 0;
    }
    if (maps)
        fclose(maps);
    return bytes;
}

/* The first is there. Returns how many there are, or 0 if that has gone. */
static int add_children(long *pids)
{
    char path[64], line[1024] = "", *rest = line;
    int count = 1;

    snprintf(path, sizeof path, "/proc/%ld/task/%ld/children", *pids, *pids);

    FILE *children = fopen(path, "re");

    if (!children)
        return 0;
    if (fgets(line, sizeof line, children))
        while (count < MAX_PROCESSES && (pids[count] = strtol(rest, &rest, 10)))
            count++;
    fclose(children);
    return count;
}

/* Processes cannot be read at one moment. What each had in both of two passes, it had between them.
 */
int main(int argc, char **argv)
{
    long pids[MAX_PROCESSES] = {argc > 1 ? strtol(argv[1], NULL, 10) : 0};
    unsigned long first[MAX_PROCESSES], peak = 0;

    for (int count; (count = add_children(pids)); usleep(50000)) {
        unsigned long sum = 0;

        for (int i = 0; i < count; i++)
            first[i] = bytes_of(pids[i]);
        for (int i = 0; i < count; i++) {
            unsigned long second = first[i] ? bytes_of(pids[i]) : 0;

            sum += second < first[i] ? second : first[i];
        }
        if (sum > peak)
            printf("%lu\n", peak = sum);
    }
    return 0;
}
