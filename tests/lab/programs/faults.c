/* What goes wrong in guests, for ever:
 *
 *     faults lock         a thread on CPU 0 spins on a lock that one on CPU 1 mostly holds
 *     faults plain-lock   the same, with no PAUSE in the loop
 *     faults storm        makes VM exits
 *     faults read DEVICE  reads a disk, one block at a time
 *     faults touch MIB    goes through so much memory
 */

#include "tests/lab/programs/exact.h"

#include <cpuid.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic int turn;
static bool pauses;

static void stay_on(int cpu)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

EXACT static void await_lock(int own)
{
    if (pauses)
        while (turn != own)
            __builtin_ia32_pause();
    else
        while (turn != own)
            ;
}

EXACT static void serve_request(void)
{
    await_lock(0);
    turn = 1;
}

static void *hold_lock(void *unused)
{
    stay_on(1);
    for (;; turn = 0) {
        await_lock(1);
        for (volatile int i = 0; i < 100000; i++)
            ;
    }
    return unused;
}

EXACT static void ask_the_cpu(void)
{
    unsigned a, b, c, d;

    __cpuid(0, a, b, c, d);
}

static void read_disk(const char *path)
{
    static char block[4096] __attribute__((aligned(4096)));
    int fd = open(path, O_RDWR | O_DIRECT);

    while (pread(fd, block, sizeof block, 0) > 0 && pwrite(fd, block, sizeof block, 0) > 0)
        ;
}

static void touch(size_t size_bytes)
{
    volatile char *memory = malloc(size_bytes);

    if (!memory)
        return;
    for (size_t at = 0;; at = (at + 4096) % size_bytes)
        memory[at] = 1;
}

int main(int argc, char **argv)
{
    const char *fault = argc > 1 ? argv[1] : "", *argument = argc > 2 ? argv[2] : "";
    pthread_t holder;

    pauses = !strcmp(fault, "lock");
    if (pauses || !strcmp(fault, "plain-lock")) {
        pthread_create(&holder, NULL, hold_lock, NULL);
        for (stay_on(0);;)
            serve_request();
    }
    while (!strcmp(fault, "storm"))
        ask_the_cpu();
    if (!strcmp(fault, "read"))
        read_disk(argument);
    if (!strcmp(fault, "touch"))
        touch(strtoul(argument, NULL, 10) << 20);
    return 1;
}
