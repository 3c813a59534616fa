"""Where our threads run, and at what priority."""

import os
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import pytest
from lab.replay import Replay, Vcpu

CAP_SYS_NICE = 23


def quiet(cpu, allowed=None, busy=1):
    return Vcpu(1e6, exits_per_s=1000, cpu=cpu, allowed=allowed, busy=busy)


@pytest.mark.parametrize(
    "vcpus, own, wanted",
    [
        ([quiet(2, [2]), quiet(5, [5])], None, [0, 1, 6, 7]),
        ([quiet(2), quiet(5)], None, [0, 1, 6, 7]),
        ([quiet(2, range(4))], None, [4, 5, 6, 7]),
        ([quiet(2), quiet(5, busy=0)], None, [0, 1, 4, 5, 6, 7]),
        ([quiet(2)], [1, 2, 3], [1]),
        ([quiet(2)], [2, 3], [3]),
        ([quiet(2), quiet(4)], [1, 2, 3, 4, 5], [1, 3, 5]),
        ([quiet(2), quiet(3, busy=0.1)], [2, 3], [3]),
        ([quiet(2), quiet(3)], [2, 3], [2, 3]),
    ],
    ids=["pinned", "unpinned", "confined", "halted", "cpuset", "sibling", "few", "light", "none"],
)
def test_we_keep_off_the_vcpus_and_their_siblings(tmp_path, vcpus, own, wanted):
    with Replay(tmp_path, vcpus, cpus=8, own_cpus=own, smt=True) as host:
        done = host.run("record", host.vm, "--for", "200ms", "-o", "a.vtrace")
        assert done.returncode == 0, done.stderr
        last = {it["tid"]: it["cpus"] for it in host.log("affinity")}
    # The command's two threads, and the worker.
    assert len(last) >= 3 and all(cpus == wanted for cpus in last.values())


def may_leave_idle_priority():
    status = Path("/proc/self/status").read_text()
    return int(status.split("CapEff:")[1].split()[0], 16) >> CAP_SYS_NICE & 1


def look_at_threads(pid, seen):
    for task in Path(f"/proc/{pid}/task").iterdir():
        try:
            seen[(task / "comm").read_text().strip()].add(os.sched_getscheduler(int(task.name)))
            for child in (task / "children").read_text().split():
                seen["worker"].add(os.sched_getscheduler(int(child)))
        except OSError:
            pass


@pytest.mark.skipif(not may_leave_idle_priority(), reason="it needs CAP_SYS_NICE")
@pytest.mark.parametrize(
    "command, cpus, is_idle", [("why", 1, True), ("why", 2, False), ("record", 1, False)]
)
def test_only_what_can_wait_is_idle_and_only_with_no_cpu_to_spare(tmp_path, command, cpus, is_idle):
    seen = defaultdict(set)
    with Replay(tmp_path, [Vcpu(5e6, cpu=0)], cpus=cpus) as host:
        words = [command, host.vm, "--for", "1s", "-o", "a.vtrace"]
        with host.start(*words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            while not process.stderr.readline().startswith("Recording"):
                assert process.poll() is None
            for _ in range(10):
                time.sleep(0.05)
                look_at_threads(process.pid, seen)
            process.communicate()
        assert process.returncode == 0
        assert [it["lost"] for it in host.log("events")] == [0]
    assert [os.SCHED_IDLE in seen[name] for name in ("vt-drain", "worker")] == [is_idle] * 2
    assert seen["vt-write"] == seen["virt-trace"] == {os.SCHED_OTHER}
