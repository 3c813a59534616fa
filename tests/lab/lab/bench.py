"""What the benchmarks share: real workloads, a stopwatch, and the table of targets."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from checksums import editing

from .common import BUILD, VIRT_TRACE
from .guest import Guest
from .host import Lab, boot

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
WORKLOAD_BYTES = 32 << 20
VERDICTS = {True: "met", False: "MISSED", None: "not measured"}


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


def run_libipt(capture: Path) -> dict[str, float]:
    """The `bytes` of a capture's trace, and the `seconds` of libipt's block loop over them."""
    result: dict[str, float] = json.loads(
        subprocess.check_output([BUILD / "tests/bench/libipt-loop", capture])
    )
    return result


def workload_captures(folder: Path) -> list[Path]:
    """A capture of each workload. The benchmarks of one run share them, in the run's own folder."""
    folder = Path(os.environ.get("VT_BENCH_FOLDER", folder))
    captures = [folder / f"{name}.vtrace" for name in WORKLOADS]
    if not all(capture.exists() for capture in captures):
        with boot([guest()]) as lab:
            for capture in captures:
                record(
                    lab, capture.stem, lambda it: run_libipt(it)["bytes"] / WORKLOAD_BYTES, capture
                )
    return captures


def repeat(capture: Path, copies: int, out: Path) -> Path:
    """The same trace again and again, with a gap before each copy."""
    shutil.copy(capture, out)
    with editing(out) as db:
        db.execute("ATTACH ? AS one", (str(capture),))
        for copy in range(1, copies):
            db.execute(
                "INSERT INTO chunks SELECT vcpu, turn + (? << 48), iif(rowid IN"
                " (SELECT min(rowid) FROM one.chunks GROUP BY vcpu), 2, joint), begin_tsc, end_tsc,"
                " data FROM one.chunks",
                (copy,),
            )
            db.execute(
                "INSERT INTO turns SELECT vcpu, tsc, kind, thread, number + (? << 32)"
                " FROM one.turns",
                (copy,),
            )
    return out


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


def target(name: str, wanted: str, figure: str, met: bool | None) -> None:
    """Prints a target's result, and keeps it for the table. `met` is None if not measured."""
    print(f"{name}: {figure}. The target is {wanted}: {VERDICTS[met]}.", flush=True)
    if folder := os.environ.get("VT_BENCH_FOLDER"):
        with open(Path(folder) / "targets", "a", encoding="utf-8") as table:
            print(name, wanted, figure, VERDICTS[met], sep="\t", file=table)
