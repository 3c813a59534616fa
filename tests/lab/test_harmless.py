"""Whatever happens to us, nothing happens to the VM."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from product import VIRT_TRACE, assert_error, output_of, report
from rig import Recording, perf_event_holders, record, recording, running

RAM_RSS = """awk '/^Size:/ {ram = $2 > 200000} ram && /^Rss:/ {kib += $2} END {print kib}' \\
    /proc/$(cat /run/libvirt/qemu/mute.pid)/smaps"""


def worker_of(lab, window):
    return int(lab.check(f"pgrep -P {window.pid} -x vt-worker"))


def test_never_paused_or_tainted(lab):
    watcher = lab.start("echo $$; exec stdbuf -oL virsh event web --event lifecycle --loop")
    try:
        # Until a pause of our own shows that the watcher listens.
        while "Resumed" not in watcher.stdout.read_text():
            lab.check("virsh -q 'suspend web; resume web'")
        lab.check("virsh -q dominfo web")
        before = watcher.stdout.read_text()
        record(lab, "web", "--for 200ms")
        lab.check("virt-trace doctor web")
        assert watcher.stdout.read_text() == before
    finally:
        lab.run(f"kill {watcher.stdout.read_text().split()[0]}")
    # The lab's own set-up earns this one, by running QEMU as root.
    taints = re.findall("<taint flag='(.*)'", lab.check("cat /run/libvirt/qemu/web.xml"))
    assert taints == ["high-privileges"]


def test_reads_fault_nothing_in(lab):
    with running(lab, "mute", "stranger"):
        lab.check("sleep 1")
        before_kib = int(lab.check(RAM_RSS))
        capture = record(lab, "mute", "--for 200ms")
        assert int(lab.check(RAM_RSS)) == before_kib
    assert 20_000 < before_kib < 250_000, "the guest should have RAM that it never touched"
    assert report(capture)["instructions"] > 0


def test_kill_leaves_no_event_and_no_file(lab):
    window = Recording(lab, "web")
    worker = worker_of(lab, window)
    assert perf_event_holders(lab)
    assert window.stop("KILL").returncode == 128 + 9

    lab.check(f"while grep -qs '^State:.[^Z]' /proc/{worker}/status; do sleep 0.1; done")
    assert not perf_event_holders(lab)
    assert not window.capture.exists()
    assert lab.in_guest("web", "echo alive").strip() == "alive"
    assert "no other program is using PT" in lab.check("virt-trace doctor")


def test_interrupt_keeps_the_capture(lab):
    with running(lab, "web", "castor") as pids:
        with recording(lab, "web", "--reason 'ticket 7'") as window:
            lab.let_run("web", *pids)
    result = report(window.capture)
    assert (result["ended_early"], result["reason"]) == ("interrupted", "ticket 7")
    assert result["window_ns"] < 60e9
    assert "castor_step" in {row["name"] for row in result["functions"]}
    assert window.capture.stat().st_mode & 0o777 == 0o600


@pytest.mark.full
def test_a_listing_does_not_take_the_agent_from_a_recording(lab):
    with running(lab, "web", "castor") as pids, recording(lab, "web") as window:
        assert_error(lab.run("virt-trace functions web"), 1, "a recording is using its agent")
        lab.let_run("web", *pids)
    assert "castor_step" in {row["name"] for row in report(window.capture)["functions"]}


def test_worker_is_confined_and_its_death_loses_nothing(lab):
    with running(lab, "web", "castor"), recording(lab, "web") as window:
        worker = worker_of(lab, window)
        status = dict(re.findall(r"(\w+):\t(\S+)", lab.check(f"cat /proc/{worker}/status")))
        descriptors = lab.check(f"readlink /proc/{worker}/fd/*").split()
        maps = lab.check(f"cat /proc/{worker}/maps")
        lab.check(f"kill -KILL {worker}")
    assert (status["Seccomp"], status["NoNewPrivs"], status["Uid"]) == ("2", "1", "65534")
    assert int(status["CapPrm"], 16) == 0
    assert [name.split(":")[0] for name in descriptors] == ["/dev/null"] * 3 + ["socket"] * 2
    assert "perf_event" not in maps

    result = report(window.capture)
    assert "started again" in result["warnings"][0]
    assert result["decode_errors"] == 0
    assert "castor_step" in {row["name"] for row in result["functions"]}


def test_trace_outlives_every_worker(lab):
    with running(lab, "web", "castor"), recording(lab, "web") as window:
        for _ in range(3):
            lab.check(f"until pkill -KILL -P {window.pid} -x vt-worker; do sleep 0.1; done")
            lab.check("sleep 0.5")
    assert "the trace is kept" in report(window.capture)["warnings"][-1]
    assert " tnt.8 " in output_of("dump", window.capture, "--packets")


def test_report_is_the_same_anywhere_for_anyone(lab):
    with running(lab, "web", "castor"):
        capture = record(lab, "web", "--for 100ms")
    inside = lab.check(f"virt-trace report {capture} --json")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for source in (VIRT_TRACE, capture):
            Path(shutil.copy(source, folder)).chmod(0o555)
        folder.chmod(0o555)
        nobody = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}
        command = ["./virt-trace", "report", capture.name, "--json"]
        outside = subprocess.check_output(command, cwd=folder, text=True, **nobody)
        folder.chmod(0o700)
    assert outside == inside
    assert json.loads(outside)["functions"]
