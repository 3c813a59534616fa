"""The daemon's sessions, store and metrics, and what it survives."""

import subprocess

import pytest
from lab.packages import promtool
from product import assert_error
from service import (
    MEMBER,
    ONCALL,
    ROOT,
    STORE,
    assert_kills_lose_no_capture,
    recording_of,
    result_of,
)

pytestmark = pytest.mark.usefixtures("idler")


@pytest.fixture
def web(sandbox):
    sandbox.start_domain("web", vcpus=2)


def test_equal_filters_share_a_window_and_others_queue(daemon, web):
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


def test_a_bad_file_leaves_the_old_one_in_force(sandbox, daemon):
    daemon.start("[vm spare]\nallow = none")
    daemon.reload("[vm spare]\nallow = everything")
    assert "virt-trace.conf, line 6" in daemon.log()
    assert_error(daemon.run(MEMBER, recording_of("spare")), 3, "no tracing")
    sandbox.check(
        "mkdir /etc/virt-trace/conf.d; cp /etc/virt-trace/{virt-trace.conf,conf.d/a.conf}"
    )
    sandbox.check("sed -i s/everything/kernel/ /etc/virt-trace/conf.d/a.conf")
    daemon.reload("[vm spare]\nallow = none")
    assert {vm["name"]: vm["allow"] for vm in daemon.ask(MEMBER, "list")["vms"]}[
        "spare"
    ] == "kernel"
    assert "another virt-traced is running" in sandbox.run("virt-traced").stderr


def test_whoever_is_stuck_delays_no_other(sandbox, daemon):
    """A runner that is stopped stands for one that waits for its VM, however long."""
    plain = sandbox.start_qemu("plain")
    daemon.start("qmp-sockets = /run/lab/*.qmp")
    daemon.await_listed(MEMBER, "plain")
    socat = "socat -u - UNIX-CONNECT:/run/virt-trace/socket"
    sandbox.check(f"mkfifo /run/hold; echo nonsense | {socat}")
    sandbox.start(f"{{ printf '{{\"op'; cat /run/hold; }} | {socat}")
    stuck = daemon.begin(MEMBER, "plain --for 10m")
    runner = int(sandbox.check(f"pgrep -P {daemon.pid} -x vt-runner"))
    sandbox.check(f"kill -STOP {runner} $(</run/lab/plain.pid)")
    try:
        asking = sandbox.start(f"{MEMBER} virt-trace {recording_of(plain + ' --vcpu 0')}")
        daemon.ask(MEMBER, recording_of("spare"))
        assert not stuck.done()
        assert_error(asking.wait(), 1, "plain")
    finally:
        sandbox.check(f"kill -KILL {runner}; kill -CONT $(</run/lab/plain.pid)")
        sandbox.check("echo >/run/hold; rm /run/hold")
    assert_error(stuck.wait(), 1, "has died")
    assert daemon.ask(MEMBER, recording_of("plain"))["vm"] == "plain"
    assert len(sandbox.check(f"ls {STORE}").split()) == 2 * 2


def test_a_client_that_is_killed_and_the_limit_on_memory(sandbox, daemon, web):
    """This memory has room for the events of two vCPUs, and not of three."""
    daemon.start("memory = 300K")
    job = daemon.begin(MEMBER, "spare --for 10m --reason orphan")
    assert_error(daemon.run(MEMBER, recording_of("web")), 3, "'memory'")
    sandbox.check(f"kill -KILL {job.pid}")
    assert job.wait().returncode == 128 + 9
    (entry,) = daemon.await_captures(1)
    assert (entry["reason"], entry["ended_early"]) == ("orphan", "interrupted")
    daemon.ask(MEMBER, recording_of("web"))


def test_quota_keep_and_age(sandbox, daemon, web):
    daemon.start("")
    kept, old, other = (
        daemon.ask(MEMBER, recording_of(vm))["id"] for vm in ("spare", "spare", "web")
    )
    daemon.ask(MEMBER, f"captures keep {kept}")
    daemon.stop()
    sandbox.check(f"""sed -Ei 's/"size_bytes":[0-9]+/"size_bytes":3000000/' {STORE}/*.json""")
    daemon.start("[vm spare]\nstore = 5870K")
    new = daemon.ask(MEMBER, recording_of("spare"))["id"]
    assert {entry["id"] for entry in daemon.captures()} == {kept, other, new}

    daemon.reload("store = 3M")
    assert_error(daemon.run(MEMBER, recording_of("web")), 3, "quota for the host")
    daemon.reload("max-age = 1ms")
    sandbox.wait_until(
        lambda: daemon.reload("max-age = 1ms") or len(daemon.captures()) == 1, 60, "age"
    )
    assert sorted(sandbox.check(f"ls {STORE}").split()) == [f"{kept}.json", f"{kept}.vtrace"]
    causes = {it["capture"]: it["cause"] for it in daemon.audit() if it["event"] == "deletion"}
    assert causes == {old: "quota", other: "age", new: "age"}


def test_a_full_disk_ends_the_capture_and_nothing_else(sandbox, daemon):
    """Each vCPU is switched each time that its QEMU is stopped. That takes only a few bytes, so the
    VM gets many vCPUs, and the capture little room."""
    sandbox.start_domain("web", vcpus=32)
    sandbox.check("mkdir /run/small; mount -t tmpfs -o size=5m small /run/small")
    daemon.start("store-dir = /run/small\n[vm web]\nstore = 2200K")
    job = daemon.begin(MEMBER, "web --for 10m")
    sandbox.run("cat /dev/zero >/run/small/ballast")
    assert_error(daemon.run(MEMBER, recording_of("spare")), 1, "is full")
    sandbox.check(
        f"qemu=$(</run/libvirt/qemu/web.pid); until [ -s {job.status} ]; do\n"
        "kill -STOP $qemu; kill -CONT $qemu; done"
    )
    result = result_of(job)
    assert result["ended_early"] == "store-full" and result["size_bytes"] < 1100 << 10
    assert daemon.ask(MEMBER, f"report @{result['id']}")["vcpus"][0]["switches"] > 0
    sandbox.check("rm /run/small/ballast")
    daemon.ask(MEMBER, recording_of("spare"))


def test_a_vm_that_is_destroyed_and_a_daemon_that_is_stopped(sandbox, daemon):
    daemon.start("")
    job = daemon.begin(MEMBER, "spare --for 10m")
    sandbox.check("virsh 'destroy spare; start spare'")
    assert result_of(job)["ended_early"] == "vm-stopped"
    job = daemon.begin(MEMBER, "spare --for 10m")
    assert daemon.stop().returncode == 0
    assert result_of(job)["ended_early"] == "daemon-stopped"


def test_kill_9_loses_no_finished_capture(daemon, web):
    assert_kills_lose_no_capture(daemon, "host", rounds=12)


def test_metrics_are_off_until_asked_for_and_pass_promtool(sandbox, daemon, web):
    daemon.start("")
    assert ":2505 " not in sandbox.check("cat /proc/net/tcp")
    daemon.reload("metrics = 9477\n[vm web]\nallow = none")
    result = daemon.ask(MEMBER, recording_of("spare --for 100ms"))
    daemon.run(MEMBER, recording_of("web"))
    text = daemon.metrics(9477)
    subprocess.run([promtool(), "check", "metrics"], input=text, text=True, check=True)
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    seconds = float(samples['virt_trace_traced_seconds_total{domain="spare",vcpu="0"}'])
    assert seconds == pytest.approx(result["window_ns"] / 1e9)
    assert samples['virt_trace_store_bytes{domain="spare"}'] == str(result["size_bytes"])
    assert samples['virt_trace_refusals_total{domain=""}'] == "1"
    assert " 0100007F:2505 00000000:0000 0A " in sandbox.check("cat /proc/net/tcp"), "on loopback"
