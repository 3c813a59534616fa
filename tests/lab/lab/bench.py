"""What the benchmarks of reading a capture share: real workloads, and a stopwatch."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from .common import VIRT_TRACE
from .guest import Guest
from .host import Lab

# Debian's redis-server is redis-check-rdb under another name.
WORKLOADS = {
    "redis": "cp /usr/bin/redis-check-rdb /tmp/redis-server; /tmp/redis-server --save '' & "
    "until redis-cli ping; do sleep 0.2; done; "
    "redis-benchmark -n 1000000000 -c 4 -P 32 -r 1000 -t get --csv >/dev/null &",
    "sqlite": "sqlite3 :memory: 'create table t(k primary key, v); "
    "with recursive n(i) as (values(1) union all select i + 1 from n) "
    "replace into t select abs(random()) % 5000, hex(i) from n' &",
}
PROGRAMS = ("redis-check-rdb", "redis-cli", "redis-benchmark", "sqlite3")


def guest() -> Guest:
    return Guest("web", files=[Path("/usr/bin") / program for program in PROGRAMS])


def record(lab: Lab, workload: str, share_of_enough: Callable[[Path], float], out: Path) -> Path:
    """The first try also has the emulator translate the code, and shows how long is enough."""
    capture, seconds = lab.work / "bench.vtrace", 5.0
    lab.in_guest("web", WORKLOADS[workload])
    while True:
        command = f"virt-trace record web --for {seconds:.1f}s --over-budget -o {capture}"
        lab.check(command, timeout_s=600 + 5 * seconds)
        share = share_of_enough(capture)
        if share >= 1:
            break
        seconds *= 1.2 / share
    lab.in_guest("web", "killall redis-server redis-benchmark sqlite3; true")
    return Path(shutil.move(capture, out))


def measure(*words: str | Path, at_once: int = 1) -> tuple[float, int]:
    """Runs virt-trace. Returns seconds, and the most memory in bytes."""
    command = [str(word) for word in (VIRT_TRACE, *words)]
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    began = time.perf_counter()
    pids = [
        os.posix_spawn(command[0], command, os.environ, file_actions=quiet) for _ in range(at_once)
    ]
    ends = [os.wait4(pid, 0) for pid in pids]
    if any(status for _, status, _ in ends):
        sys.exit(f"'{' '.join(command)}' failed")
    return time.perf_counter() - began, ends[0][2].ru_maxrss << 10


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
