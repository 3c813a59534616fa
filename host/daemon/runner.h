#pragma once

/* A runner is the daemon's own program, started under this name for one session. It finds the VM
 * and records it, so that nothing which can hang or crash does so in the daemon. It dies with that.
 *
 * Its messages have "say", and the daemon's "do":
 *
 *     find {vm, uri}                    found {the subject, vcpus, no_pt: {error?}}
 *     record {the request, path,        opened {us}
 *             limit_bytes, tolerant?}   closed {window_ns, ended_early, raw_bytes, mode, scope}
 *     last {window_ns}, end {why}, abandon
 *     cut {cuts: [{path, user, reason,  done {captures: [entry or {error}, ...]}
 *          begin_ns, end_ns, ended}]}
 *
 * Any message of the runner's may be a failure instead. "us" is of CLOCK_MONOTONIC, and
 * other times count from then. */

#define VT_RUNNER_NAME "virt-trace-runner"
#define VT_RUNNER_FD 3
#define VT_RUNNER_MAX_BYTES (64u << 20)

int vt_runner_main(void);
