/* Makes a fixed series of system calls, in three processes and across an exec. It has no C library,
 * whose own calls would depend on the machine. */

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#define RESTORER 0x04000000 /* SA_RESTORER */
#define ROUNDS 20

void caller_main(long *stack);
void caller_restore(void);

__asm__(".globl _start\n"
        ".type _start, @function\n"
        "_start: mov %rsp, %rdi; call caller_main\n"
        ".size _start, . - _start\n"
        ".type caller_restore, @function\n"
        "caller_restore: mov $15, %eax; syscall\n"
        ".size caller_restore, . - caller_restore");

static long call(long number, long a, long b, long c, long d)
{
    register long fourth __asm__("r10") = d;

    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth)
                     : "rcx", "r11", "memory");
    return number;
}

static void on_signal(void)
{
    call(SYS_getpgid, 0, 0, 0, 0);
}

/* Each is made another number of times, so that no two can be mistaken. With no arguments, those
 * that take some only fail. */
static void call_each(void)
{
    static const int numbers[] = {
        /* These share their addresses with other symbols. */
        SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
        SYS_getpgrp, SYS_sched_yield, SYS_munlockall,
        /* These have handlers of other names. */
        SYS_stat, SYS_fstat, SYS_lstat, SYS_uname, SYS_sendfile, SYS_umount2,
        /* These look as if they had, or call each other's code. */
        SYS_newfstatat, SYS_pread64, SYS_prlimit64, SYS_open, SYS_openat, SYS_sysinfo};

    for (unsigned i = 0; i < sizeof numbers / sizeof *numbers; i++)
        for (unsigned j = 0; j <= i; j++)
            call(numbers[i], 0, 0, 0, 0);
}

static void converse(void)
{
    static int there[2], back[2];
    static char byte;

    call(SYS_pipe, (long)there, 0, 0, 0);
    call(SYS_pipe2, (long)back, O_CLOEXEC, 0, 0);

    long child = call(SYS_fork, 0, 0, 0, 0);

    for (int i = 0; i < ROUNDS; i++) {
        if (child)
            call(SYS_write, there[1], (long)&byte, 1, 0);
        call(SYS_read, child ? back[0] : there[0], (long)&byte, 1, 0);
        if (!child)
            call(SYS_write, back[1], (long)&byte, 1, 0);
    }
    call(child ? SYS_wait4 : SYS_exit, child, 0, 0, 0);
}

void caller_main(long *stack)
{
    static const struct timespec nap = {.tv_nsec = 20000000};
    /* Under ptrace, even a signal that is ignored makes a call start again. */
    static const unsigned long blocked = 1ul << (SIGCHLD - 1);
    const long action[] = {(long)on_signal, RESTORER, (long)caller_restore, 0};
    const long arguments[] = {stack[1], (long)"again", 0};

    call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&blocked, 0, sizeof blocked);
    call(SYS_rt_sigaction, SIGUSR1, (long)action, 0, sizeof blocked);
    call(SYS_prctl, PR_SET_NAME, (long)"caller", 0, 0);
    for (int i = 0; i < ROUNDS; i++) {
        call_each();
        call(SYS_kill, call(SYS_getpid, 0, 0, 0, 0), SIGUSR1, 0, 0);
    }
    converse();
    call(SYS_nanosleep, (long)&nap, 0, 0, 0);
    if (stack[0] == 1)
        call(SYS_execve, stack[1], (long)arguments, 0, 0);
    call(SYS_exit_group, stack[0] == 1, 0, 0, 0);
}
