"""The daemon's sessions, store and metrics, and what it survives."""

import random
import subprocess
import time

import pytest
from lab.packages import promtool
from product import assert_error
from rig import PLAIN, perf_event_holders, running
from service import MEMBER, ONCALL, ROOT, recording_of, result_of

pytestmark = pytest.mark.usefixtures("idler")

STORE = "/var/lib/virt-trace/captures"


def test_equal_filters_share_a_window_and_others_queue(daemon):
    daemon.start("")
    first = daemon.begin(MEMBER, "spare --for 10m --name first --reason one")
    second = daemon.begin(ONCALL, "spare --for 50ms --reason two")
    third = daemon.begin(MEMBER, "spare --vcpu 0", until="Waiting")
    states = [session["state"] for session in daemon.ask(ROOT, "sessions")["sessions"]]
    assert states == ["recording", "recording", "queued"]
    daemon.ask(ROOT, recording_of("web --scope host"))
    daemon.ask(ROOT, "sessions stop first")

    one, two, three = (
        daemon.ask(ROOT, f"report {result_of(job)['path']}") for job in (first, second, third)
    )
    assert [it["shared"] for it in (one, two, three)] == [True, True, False]
    assert [(it["user"], it["reason"]) for it in (one, two)] == [("1001", "one"), ("1002", "two")]
    assert two["window_ns"] == pytest.approx(50e6, rel=0.01) and two["ended_early"] is None
    assert one["start_unix_ns"] < two["start_unix_ns"] < one["start_unix_ns"] + one["window_ns"]
    assert three["start_unix_ns"] > one["start_unix_ns"] + one["window_ns"]


def test_pause_releases_the_hardware_until_resume(lab, daemon):
    daemon.start("")
    job = daemon.begin(ROOT, "spare --for 10m")
    assert "no other program is using PT" in lab.check("virt-trace pause; virt-trace doctor")
    assert result_of(job)["ended_early"] == "paused" and not perf_event_holders(lab)
    daemon.stop()
    assert_error(daemon.run(ROOT, recording_of("spare")), 3, "paused")
    daemon.start()
    assert_error(daemon.run(ROOT, recording_of("spare")), 3, "paused", "resume")
    daemon.ask(ROOT, recording_of("spare --scope host"))
    daemon.ask(ROOT, "resume")
    assert daemon.ask(ROOT, recording_of("spare"))["scope"] == "all"


def test_a_bad_file_leaves_the_old_one_in_force(lab, daemon):
    daemon.start("[vm spare]\nallow = none")
    daemon.reload("[vm spare]\nallow = everything")
    assert "virt-trace.conf, line 6" in daemon.log()
    assert_error(daemon.run(MEMBER, recording_of("spare")), 3, "no tracing")
    lab.check("mkdir /etc/virt-trace/conf.d; cp /etc/virt-trace/{virt-trace.conf,conf.d/a.conf}")
    lab.check("sed -i s/everything/kernel/ /etc/virt-trace/conf.d/a.conf")
    daemon.reload("[vm spare]\nallow = none")
    assert {vm["name"]: vm["allow"] for vm in daemon.ask(MEMBER, "list")["vms"]}[
        "spare"
    ] == "kernel"
    assert "another virt-traced is running" in lab.run("virt-traced").stderr


def test_whoever_is_stuck_delays_no_other(lab, daemon):
    """A runner that is stopped stands for one that waits for its VM, however long."""
    daemon.start("qmp-sockets = /run/lab/*.qmp")
    daemon.await_listed(MEMBER, "plain")
    socat = "socat -u - UNIX-CONNECT:/run/virt-trace/socket"
    lab.check(f"mkfifo /run/hold; echo nonsense | {socat}")
    lab.start(f"{{ printf '{{\"op'; cat /run/hold; }} | {socat}")
    stuck = daemon.begin(MEMBER, "plain --for 10m")
    runner = int(lab.check(f"pgrep -P {daemon.pid} -x vt-runner"))
    lab.check(f"kill -STOP {runner} $(</run/lab/plain.pid)")
    try:
        asking = lab.start(f"{MEMBER} virt-trace {recording_of(PLAIN + ' --vcpu 0')}")
        daemon.ask(MEMBER, recording_of("spare"))
        assert not stuck.done()
        assert_error(asking.wait(), 1, "plain")
    finally:
        lab.check(f"kill -KILL {runner}; kill -CONT $(</run/lab/plain.pid)")
        lab.check("echo >/run/hold; rm /run/hold")
    assert_error(stuck.wait(), 1, "has died")
    assert daemon.ask(MEMBER, recording_of("plain"))["vm"] == "plain"
    assert len(lab.check(f"ls {STORE}").split()) == 2 * 2


def test_a_client_that_is_killed_and_the_limit_on_memory(lab, daemon):
    daemon.start("memory = 3M\n[vm *]\nallow = all")
    job = daemon.begin(MEMBER, "spare --for 10m --reason orphan")
    assert_error(daemon.run(MEMBER, recording_of("mute --buffer 2M")), 3, "'memory'")
    lab.check("pkill -KILL -u 1001 -x virt-trace")
    assert job.wait().returncode == 128 + 9
    (entry,) = daemon.await_captures(1)
    assert (entry["reason"], entry["ended_early"]) == ("orphan", "interrupted")
    daemon.ask(MEMBER, recording_of("mute --buffer 2M"))


def test_quota_keep_and_age(lab, daemon):
    daemon.start("")
    kept, old, other = (
        daemon.ask(MEMBER, recording_of(vm))["id"] for vm in ("spare", "spare", "web")
    )
    daemon.ask(MEMBER, f"captures keep {kept}")
    daemon.stop()
    lab.check(f"""sed -Ei 's/"size_bytes":[0-9]+/"size_bytes":3000000/' {STORE}/*.json""")
    daemon.start("[vm spare]\nstore = 8M")
    new = daemon.ask(MEMBER, recording_of("spare"))["id"]
    assert {entry["id"] for entry in daemon.captures()} == {kept, other, new}

    daemon.reload("store = 3M")
    assert_error(daemon.run(MEMBER, recording_of("web")), 3, "quota for the host")
    daemon.reload("max-age = 1ms")
    lab.wait_until(lambda: daemon.reload("max-age = 1ms") or len(daemon.captures()) == 1, 60, "age")
    assert sorted(lab.check(f"ls {STORE}").split()) == [f"{kept}.json", f"{kept}.vtrace"]
    causes = {it["capture"]: it["cause"] for it in daemon.audit() if it["event"] == "deletion"}
    assert causes == {old: "quota", other: "age", new: "age"}


def test_a_full_disk_ends_the_capture_and_nothing_else(lab, daemon):
    lab.check("mkdir /run/small; mount -t tmpfs -o size=5m small /run/small")
    try:
        daemon.start("store-dir = /run/small")
        job = daemon.begin(MEMBER, "web --for 10m")
        lab.run("cat /dev/zero >/run/small/ballast")
        assert_error(daemon.run(MEMBER, recording_of("spare")), 1, "is full")
        with running(lab, "web", "helper exits"):
            result = result_of(job)
        assert result["ended_early"] == "store-full" and result["size_bytes"] < 2.5 * 2**20
        assert daemon.ask(MEMBER, f"report @{result['id']}")["vcpus"][0]["switches"] > 0
        lab.check("rm /run/small/ballast")
        daemon.ask(MEMBER, recording_of("spare"))
    finally:
        lab.check("umount -l /run/small")


def test_a_vm_that_is_destroyed_and_a_daemon_that_is_stopped(lab, daemon):
    daemon.start("")
    job = daemon.begin(MEMBER, "spare --for 10m")
    lab.check("virsh 'destroy spare; start spare'")
    assert result_of(job)["ended_early"] == "vm-stopped"
    job = daemon.begin(MEMBER, "spare --for 10m")
    assert daemon.stop().returncode == 0
    assert result_of(job)["ended_early"] == "daemon-stopped"


@pytest.mark.parametrize("rounds", [4, pytest.param(50, marks=pytest.mark.full)])
def test_kill_9_loses_no_finished_capture(lab, daemon, rounds):
    chance, finished = random.Random(6), {}
    daemon.start("")
    began = time.monotonic()
    first = daemon.ask(ROOT, recording_of("spare"))
    finished[first["id"]], usual_s = first["sha256"], time.monotonic() - began
    for _ in range(rounds):
        job = lab.start(f"virt-trace {recording_of('spare --for 50ms')} --json")
        time.sleep(chance.uniform(0.3, 1.2) * usual_s)
        daemon.stop("KILL")
        if job.wait().returncode == 0 and "id" in (result := result_of(job)):
            finished[result["id"]] = result["sha256"]
        daemon.start()
    listed = {entry["id"]: entry["sha256"] for entry in daemon.captures()}
    assert finished.items() <= listed.items()
    files = lab.check(f"cd {STORE}; sha256sum *.vtrace; ls -A | wc -l").split()
    assert dict(zip(files[1::2], files[::2])) == {f"{id}.vtrace": sum for id, sum in listed.items()}
    assert int(files[-1]) == 2 * len(listed) and not perf_event_holders(lab)
    assert lab.check("virsh -q 'domstate spare; domstate web'").split() == ["running"] * 2


def test_metrics_are_off_until_asked_for_and_pass_promtool(lab, daemon):
    fetch = r"printf 'GET /metrics HTTP/1.0\r\n\r\n' | socat -t 60 - TCP:127.0.0.1:9477,shut-none"
    daemon.start("")
    assert lab.run(fetch).returncode
    daemon.reload("metrics = 9477\n[vm web]\nallow = none")
    result = daemon.ask(MEMBER, recording_of("spare --for 100ms"))
    daemon.run(MEMBER, recording_of("web"))
    text = lab.check(fetch).partition("\n\n")[2]
    subprocess.run([promtool(), "check", "metrics"], input=text, text=True, check=True)
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    seconds = float(samples['virt_trace_traced_seconds_total{domain="spare",vcpu="0"}'])
    assert seconds == pytest.approx(result["window_ns"] / 1e9)
    assert samples['virt_trace_store_bytes{domain="spare"}'] == str(result["size_bytes"])
    assert samples['virt_trace_refusals_total{domain="web"}'] == "1"
    assert " 0100007F:2505 00000000:0000 0A " in lab.check("cat /proc/net/tcp"), "on loopback"
