/* sampled THREADS SEED: runs for ever, with stacks that test_sample.py knows. Each thread keeps a
 * secret on its stack, which is made from the seed and so is in no file. */

#include "tests/lab/programs/sampled.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define SPINS 300000ul
#define DEPTH 6
#define SECRET_WORDS 64
#define SIGNAL_STACK_BYTES 40008

/* It keeps a frame of its own: it is neither inlined, nor cloned, nor left by a tail call. */
#define FRAME static __attribute__((noinline, used))
#define STAY() __asm__ volatile("")

static uint64_t seed;
static int zero_fd;
static char buffer[1 << 18];

FRAME void heavy(void)
{
    sampled_spin(3 * SPINS);
    STAY();
}

FRAME void recurse(int depth)
{
    if (depth > 1)
        recurse(depth - 1);
    else
        sampled_spin(SPINS);
    STAY();
}

FRAME void ask_kernel(void)
{
    for (int i = 0; i < 2; i++)
        if (read(zero_fd, buffer, sizeof buffer) < 0)
            _exit(1);
}

FRAME void on_signal(int number)
{
    (void)number;
    sampled_spin(SPINS);
    STAY();
}

FRAME void signal_self(void)
{
    raise(SIGUSR1);
    STAY();
}

/* `signal_stack` may be NULL. */
FRAME void *work(void *signal_stack)
{
    volatile uint64_t secret[SECRET_WORDS];

    for (int i = 0; i < SECRET_WORDS; i++)
        secret[i] = seed * seed;
    if (signal_stack)
        sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = SIGNAL_STACK_BYTES}, NULL);
    while (secret[0]) {
        heavy();
        recurse(DEPTH);
        ask_kernel();
        signal_self();
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread;

    if (argc != 3)
        return 2;
    seed = strtoull(argv[2], NULL, 0);
    zero_fd = open("/dev/zero", O_RDONLY);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    for (long i = 1; i < strtol(argv[1], NULL, 0); i++)
        pthread_create(&thread, NULL, work, i % 2 ? calloc(1, SIGNAL_STACK_BYTES) : NULL);
    work(NULL);
    return 1;
}
