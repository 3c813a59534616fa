#include "host/worker/confine.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <malloc.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOBODY 65534

/* The sanitizers reserve terabytes of address space. */
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
#define MEMORY_BYTES (RLIM_INFINITY / 2)
#else
#define MEMORY_BYTES (UINT64_C(2) << 30)
#endif

static bool limit(int resource, rlim_t value)
{
    struct rlimit now;

    return !getrlimit(resource, &now) &&
           (now.rlim_max < value || !setrlimit(resource, &(struct rlimit){value, value}));
}

/* A root without CAP_SETUID, or in a namespace that lacks the user, keeps its id and nothing else.
 */
bool vt_drop_privileges(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (!geteuid() && !setgroups(0, NULL) && !setresgid(NOBODY, NOBODY, NOBODY) &&
        setresuid(NOBODY, NOBODY, NOBODY) && errno != EPERM)
        return false;
    /* A change of user clears both settings, so they come after it. */
    return !syscall(SYS_capset, &header, none) && !prctl(PR_SET_DUMPABLE, 0) &&
           !prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static bool filter_system_calls(void)
{
    static const int allowed[] = {
        SCMP_SYS(brk),
        SCMP_SYS(clock_gettime),
        SCMP_SYS(close),
        SCMP_SYS(exit),
        SCMP_SYS(exit_group),
        SCMP_SYS(futex),
        SCMP_SYS(getrandom),
        SCMP_SYS(mmap),
        SCMP_SYS(mremap),
        SCMP_SYS(munmap),
        SCMP_SYS(poll),
        SCMP_SYS(recvfrom),
        SCMP_SYS(restart_syscall),
        SCMP_SYS(sendto),
    };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    bool done = filter && !seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);

    for (size_t i = 0; done && i < sizeof allowed / sizeof *allowed; i++)
        done = !seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
    done = done && !seccomp_load(filter);
    seccomp_release(filter);
    return done;
}

bool vt_confine_with_threads(size_t more_bytes, void (*start)(void *context), void *context)
{
    if (!limit(RLIMIT_AS, MEMORY_BYTES + more_bytes) || !limit(RLIMIT_CORE, 0) ||
        !limit(RLIMIT_FSIZE, 0) || !vt_drop_privileges())
        return false;
    /* A thread's own arena would take 64 MiB of address space, and need mprotect(). */
    mallopt(M_ARENA_MAX, 1);
    if (start)
        start(context);
    return filter_system_calls();
}

bool vt_confine(void)
{
    return vt_confine_with_threads(0, NULL, NULL);
}
