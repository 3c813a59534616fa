"""What can take trace away behind our back: a host CPU that goes offline, and a nested guest."""

import json
import shutil
import sqlite3
from contextlib import contextmanager

import pytest
from lab.kernel import guest_kernel
from product import output_of, report
from rig import PLAIN, guest_of, new_capture, pinned, record, recording, running, variants

ONLINE = "/sys/devices/system/cpu/cpu1/online"
WITHOUT_TRACEFS = (
    "unshare -m sh -c 'umount -R /sys/kernel/debug /sys/kernel/tracing && exec \"$@\"' -"
)
NESTED_IP = 0x7000


def causes(result):
    return {gap["cause"] for gap in result["gaps"]}


def processes(result):
    return {row["process"] for row in result["functions"] if row["instructions"]}


def rows(capture, sql):
    with sqlite3.connect(capture) as db:
        return db.execute(sql).fetchall()


def queried(capture, sql):
    answer = json.loads(output_of("query", capture, sql, "--json"))
    return [tuple(row.values()) for row in answer["rows"]]


def let_one_run(lab, vm, program, ticks=5):
    with running(lab, guest_of(vm), program) as pids:
        lab.let_run(guest_of(vm), *pids, ticks=ticks)


@pytest.fixture
def hotplug(lab):
    """Sets CPU 1's state. Whatever loses its only CPU can be unpinned for good, so this pins it."""
    tasks = lab.check(r"grep -lP '^Cpus_allowed_list:\t1$' /proc/[0-9]*/task/*/status || true")
    tids = " ".join(path.split("/")[4] for path in tasks.split())
    yield lambda online: lab.check(f"echo {int(online)} >{ONLINE}")
    lab.check(f"echo 1 >{ONLINE}; for tid in {tids}; do taskset -pc 1 $tid || true; done 2>&1")


def test_core_mode_resumes_after_a_cpu_was_offline(lab, hotplug):
    with running(lab, "plain", "castor") as pids:
        with recording(lab, PLAIN, "--mode core --scope user") as window:
            hotplug(False)
            lab.let_run("plain", *pids, ticks=20)
            hotplug(True)
            let_one_run(lab, PLAIN, "pollux", ticks=20)
    result = report(window.capture)
    assert "pollux" in processes(result)
    assert "cpu-offline" in causes(result) and "no-flow" not in causes(result)
    assert result["coverage"] < 0.99


@pytest.mark.full
@pytest.mark.parametrize("mode", ["core", "thread"])
def test_a_cpu_that_was_offline_at_the_start_and_goes_again(lab, hotplug, mode):
    hotplug(False)
    with recording(lab, "web", f"--mode {mode} --scope user") as window:
        hotplug(True)
        with pinned(lab, "web", 1, 1):
            let_one_run(lab, "web", "castor", ticks=20)
            lab.check(f"echo 0 >{ONLINE}; echo 1 >{ONLINE}")
            let_one_run(lab, "web", "pollux", ticks=20)
    result = report(window.capture)
    assert {"castor", "pollux"} <= processes(result)
    # A CPU that comes late gets a small buffer, which a busy host can fill.
    allowed = {"cpu-offline", "unknown-owner", "buffer-full"} if mode == "core" else set()
    assert causes(result) <= allowed


def test_why_sees_who_has_a_cpu_that_has_come_back(lab, hotplug):
    capture = new_capture(lab)
    with running(lab, "plain", "castor"), running(lab, "mute", "stranger"):
        options = f"--for 10m --scope user --over-budget -o {capture}"
        job = lab.start(f"echo $$; exec virt-trace why {PLAIN} {options}")
        lab.wait_until(lambda: job.stderr.read_text() or job.done(), 300, "a window")
        lab.check(f"echo 0 >{ONLINE}; echo 1 >{ONLINE}")
        lab.check("taskset -apc 1 $(cat /run/lab/plain.pid); virsh vcpupin mute 0 1")
        let_one_run(lab, PLAIN, "pollux", ticks=20)
        lab.check(f"kill -INT {job.stdout.read_text().split()[0]}")
        assert job.wait().returncode == 0
    result = report(capture)
    assert any("went offline" in warning for warning in result["warnings"])
    assert "pollux" in processes(result) and not causes(result) & {"cpu-offline", "no-flow"}
    ((left_at,),) = queried(capture, "SELECT max(tsc) FROM host_events WHERE cpu = 0")
    after = f"FROM waits JOIN holders ON holder = id WHERE cpu = 1 AND begin_tsc > {left_at}"
    assert ("mute",) in rows(capture, f"SELECT name {after}")


@pytest.mark.parametrize("options", [*variants("--mode thread"), "--mode core --scope user"])
def test_flow_that_is_taken_from_a_real_capture_is_a_gap(lab, tmp_path, options):
    with running(lab, "plain", "castor") as pids, recording(lab, PLAIN, options) as window:
        lab.let_run("plain", *pids)
    assert report(window.capture)["gaps"] == []
    copy = shutil.copy(window.capture, tmp_path)
    rows(copy, "DELETE FROM chunks")
    result = report(copy)
    assert causes(result) == {"no-flow"}
    uncovered_ns = (1 - result["coverage"]) * result["window_ns"]
    assert uncovered_ns >= 0.999 * result["vcpus"][0]["guest_ns"] > 0


@pytest.mark.parametrize("vm", ["web", PLAIN], ids=["libvirt", "qmp"])
def test_without_tracefs_the_hypervisor_vouches_for_the_guest(lab, vm):
    with running(lab, guest_of(vm), "castor") as pids:
        with recording(lab, vm, prefix=WITHOUT_TRACEFS) as window:
            lab.let_run(guest_of(vm), *pids)
    result = report(window.capture)
    assert "castor" in processes(result) and result["coverage"] > 0.8
    assert not any("nested" in warning for warning in result["warnings"])


@contextmanager
def nested_guest(lab):
    modules = guest_kernel().modules("kvm_amd")
    lab.in_guest("plain", " && ".join(f"insmod {module}" for module in modules))
    try:
        with running(lab, "plain", "nest"):
            yield
    finally:
        lab.in_guest("plain", f"rmmod {' '.join(module.stem for module in modules[::-1])}")


def test_a_nested_guest_that_runs_as_the_window_opens_is_never_kept(lab):
    with nested_guest(lab):
        captures = [record(lab, PLAIN, f"--for 1s --mode {mode}") for mode in ("thread", "core")]
        blind = record(lab, PLAIN, "--for 1s", WITHOUT_TRACEFS)
    for capture in (*captures, blind):
        packets = output_of("dump", capture, "--packets")
        assert f" {NESTED_IP:#x}\n" not in packets and f" {NESTED_IP + 2:#x}\n" not in packets
        assert not queried(capture, f"SELECT * FROM host_events WHERE ip - {NESTED_IP} IN (0, 2)")
    for result in map(report, captures):
        assert "nested-guest" in causes(result) and "nest" in processes(result)
        assert "no-flow" not in causes(result)
    result = report(blind)
    assert (causes(result), result["coverage"]) == ({"unknown-owner"}, 0)
    assert any("a guest of its own" in warning for warning in result["warnings"])
