"""Sampling guests that misbehave or change, and sampling under the daemon's unit."""

import re
import time
from collections import Counter

import pytest
from lab.guest import QEMU, SOCKETS, Guest
from lab.host import boot
from product import report
from rig import PROGRAMS, assert_healthy, record, recording
from service import MEMBER, Daemon, recording_of
from test_deployed import QEMU_USER, start_unit
from test_sample import (
    FAST,
    SECRET,
    SEED,
    assert_unharmed,
    busy,
    is_whole,
    names,
    sample,
    stacks_of,
)

pytestmark = pytest.mark.full

LIES = ("endless_expression", "endless_callers", "secret_caller")

# It is long only because the host is emulated.
BOUND_S = 150


@pytest.fixture(scope="module")
def lab():
    files = [PROGRAMS / "sampled", PROGRAMS / "unruly"]
    guest = Guest("web", files=files, max_vcpus=2, user=QEMU_USER)
    with boot([guest], cpu="amd-no-pt", systemd=True, spare_mib=256) as lab:
        yield lab


def forms_of_secret():
    number = int.from_bytes(SECRET, "little")
    return [SECRET, b"%x" % (number >> 8), b"%d" % (number // 1000)]


def test_wild_stacks_and_tables_that_lie(lab):
    log, began = lab.work / "writes", time.monotonic()
    calls = "write,writev,pwrite64,pwritev"
    strace = f"strace -D -f --seccomp-bpf -qq -xx -s 1000000 -e trace={calls} -o {log}"
    capture = sample(lab, "web", 3, prefix=strace, program=f"unruly {SEED}", threads=1)
    assert time.monotonic() - began < BOUND_S
    assert report(capture)["gaps"] == []

    samples = Counter()
    for stack in stacks_of(capture, "--process", "unruly"):
        own = [it for it in names(stack) if it in (*LIES, "wild_stack")]
        if own:
            samples[own[0], is_whole(stack)] += stack[-1]["samples"]
            # A word that is no address of code would be a frame without a module.
            assert all(node["module"] for node in stack[1:]), names(stack)
    for name in (*LIES, "wild_stack"):
        assert samples[name, False] > 50 + 10 * samples[name, True], samples

    # Whatever went to a file, also to one that has gone again
    written = bytes.fromhex("".join(re.findall(r"\\x(..)", log.read_text())))
    assert b"secret_caller" in written
    for form in forms_of_secret():
        assert form not in written and form not in capture.read_bytes()
    assert_healthy(lab, "web")


def test_page_tables_that_loop(lab):
    lab.check(
        f"{QEMU} -name looping -accel kvm -cpu host -m 32 -nodefaults -display none -daemonize "
        f"-kernel {PROGRAMS}/looping -pidfile {SOCKETS}/looping.pid "
        f"-qmp unix:{SOCKETS}/looping.qmp,server=on,wait=off"
    )
    began = time.monotonic()
    try:
        result = report(record(lab, f"qmp:{SOCKETS}/looping.qmp", f"--for 2s {FAST} --over-budget"))
    finally:
        lab.check(f"kill $(<{SOCKETS}/looping.pid)")
    assert time.monotonic() - began < BOUND_S
    assert not any("hung" in it for it in result["warnings"])
    assert result["coverage"] > 0.5
    assert result["stacks"]["no_unwind_table"] == result["samples"] > 200
    assert_unharmed(lab)


def test_vcpu_that_is_plugged_in_and_unplugged(lab):
    with recording(lab, "web", FAST) as window:
        lab.check("virsh setvcpus web 2 --live --hotpluggable")
    assert any("was plugged in" in it for it in report(window.capture)["warnings"])
    lab.in_guest("web", "until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 0.2; done")
    with recording(lab, "web", FAST) as window, busy(lab, threads=2):
        # libvirt gives the guest five seconds, and goes on waiting in the background.
        lab.run("virsh setvcpus web 1 --live")
        threads = "grep -c ^CPU /proc/$(</run/libvirt/qemu/web.pid)/task/*/comm | grep -c :1"
        lab.check(f"until [ $({threads}) = 1 ]; do sleep 0.2; done; sleep 1", 120)
    gone, left = (report(window.capture, "--process", "sampled", "--vcpu", it) for it in ("1", "0"))
    assert left["samples"] > gone["samples"] > 10
    assert left["stacks"]["whole"] > 0.95 * left["samples"] and left["gaps"] == []
    assert_unharmed(lab)
    assert_healthy(lab, "web")


def test_under_the_daemons_unit(lab):
    daemon = Daemon(lab)
    daemon.write("[vm web]\nallow = all")
    start_unit(lab)
    try:
        with busy(lab, threads=1):
            stored = daemon.ask(MEMBER, recording_of(f"web --for 2s {FAST}"))
        result = daemon.ask(MEMBER, f"report @{stored['id']} --process sampled")
    finally:
        lab.check("systemctl stop virt-traced")
    assert result["warnings"] == [] and result["functions"][0]["name"] == "sampled_spin"
    assert result["stacks"]["whole"] > 0.95 * result["samples"] > 200
