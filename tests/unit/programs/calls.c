/* Runs many kinds of frame between two breakpoints. Before the first, it writes glibc's own
 * backtrace of that place to its standard output. With an argument, it only runs the frames, so
 * many times. */

#include <alloca.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define OUT_OF_LINE __attribute__((noinline))

static volatile long sink;

OUT_OF_LINE static long leaf(long number)
{
    return number * sink + 1;
}

OUT_OF_LINE static long recurse(long depth)
{
    if (depth < 2)
        return leaf(depth);
    sink = recurse(depth - 1);
    return sink += recurse(depth - 2);
}

OUT_OF_LINE static long jump_to_leaf(long number)
{
    return leaf(number + 1);
}

OUT_OF_LINE static long with_alloca(size_t size)
{
    volatile char *room = alloca(size);

    room[0] = 1;
    return jump_to_leaf(room[0]) + room[0];
}

/* gcc describes this frame with expressions. */
OUT_OF_LINE static long with_alignment(size_t size)
{
    _Alignas(64) volatile char aligned[64] = {1};
    volatile char *room = alloca(size);

    room[0] = aligned[0];
    return with_alloca(size) + room[0] + aligned[0];
}

static int compare(const void *left, const void *right)
{
    return (int)(leaf(*(const int *)left) - leaf(*(const int *)right));
}

static void handle(int number)
{
    sink = recurse(number % 4 + 2);
}

OUT_OF_LINE static void work(void)
{
    int numbers[] = {5, 3, 8, 1, 9, 2};
    struct timespec now;
    char text[32];

    sink = recurse(6);
    sink = with_alignment(sink % 2 + 40);
    qsort(numbers, sizeof numbers / sizeof *numbers, sizeof *numbers, compare);
    clock_gettime(CLOCK_MONOTONIC, &now);
    sink = snprintf(text, sizeof text, "%d", numbers[0]);
    raise(SIGUSR1);
    sink = 0;
}

OUT_OF_LINE static int run(void)
{
    void *callers[16];
    ssize_t size = (backtrace(callers, 16) - 1) * (ssize_t)sizeof *callers;

    if (write(STDOUT_FILENO, callers + 1, size) != size)
        return 1;
    __asm__ volatile("int3");
    work();
    __asm__ volatile("int3");
    return 0;
}

int main(int argc, char **argv)
{
    signal(SIGUSR1, handle);
    if (argc > 1) {
        work();
        puts("running");
        fflush(stdout);
    }
    for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 0; left > 0; left--)
        work();
    sink = argc > 1 ? 0 : run();
    return 0;
}
