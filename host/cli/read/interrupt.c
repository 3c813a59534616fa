#include "host/cli/read/interrupt.h"

#include "decoder/export/output.h"

#include <signal.h>

static void *await(void *signals)
{
    int number;

    if (sigwait(signals, &number))
        return NULL;
    vt_output_abandon_all();
    pthread_sigmask(SIG_UNBLOCK, signals, NULL);
    raise(number);
    return NULL;
}

void vt_interrupt_removes_outputs(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    static sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction action;

        /* As under nohup. */
        if (!sigaction(numbers[i], NULL, &action) && action.sa_handler != SIG_IGN)
            sigaddset(&signals, numbers[i]);
    }
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    GThread *thread = g_thread_try_new("vt-signals", await, &signals, NULL);

    if (thread)
        g_thread_unref(thread);
    else
        pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}
