"""Sampling on a host with no PT, against a program whose stacks and shares are known."""

import json
import re
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from lab.guest import Guest
from lab.host import boot
from product import assert_error, export, output_of, report, virt_trace
from rig import (
    COMPLAINTS,
    PROGRAMS,
    assert_healthy,
    new_capture,
    perf_event_holders,
    record,
    recording,
    running,
    variants,
)
from service import MEMBER, ROOT, Daemon

SEED = 0x9E3779B97F4A7C15
SECRET = (SEED * SEED % 2**64).to_bytes(8, "little")
FIND_IN_MEMORY = Path(__file__).parent / "tools/find-in-memory.py"
FAST = "--rate 499"
WITHOUT_BTF = "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && exec \"$@\"' -"

# The frames of the program and its library, of which a true stack has the start.
SPIN = ["sampled_spin"]
PATHS = [["heavy", *SPIN], [*["recurse"] * 6, *SPIN], ["ask_kernel"]]
PATHS += [["signal_self", "on_signal", *SPIN]]
TRUE_STACKS = [[*start, "work", *path] for start in ([], ["_start", "main"]) for path in PATHS]


@pytest.fixture(scope="module")
def lab():
    guest = Guest("web", files=[PROGRAMS / "sampled"], vcpus=2)
    with boot([guest], cpu="amd-no-pt") as lab:
        yield lab


@contextmanager
def started(lab, name, **options):
    lab.start_guests([Guest(name, **{"files": [PROGRAMS / "sampled"], "vcpus": 2} | options)])
    try:
        yield name
    finally:
        lab.check(f"virsh destroy {name}")


@contextmanager
def busy(lab, guest="web", threads=8):
    with running(lab, guest, f"sampled {threads} {SEED}"):
        yield


def sample(
    lab,
    guest,
    seconds,
    options="",
    prefix="",
    program=f"sampled 8 {SEED}",
    threads=8,
    before_end=None,
):
    """The program runs only within the window. Otherwise it would leave the emulated host no CPU,
    and a recording would take minutes."""
    ready = f"until [ $(ls /proc/$!/task | wc -l) = {threads} ]; do sleep 0.1; done"
    lab.in_guest(guest, f"{PROGRAMS}/{program} >/dev/null & {ready}; kill -STOP $!")
    try:
        with recording(lab, guest, f"--method sample {FAST} {options}", prefix) as window:
            lab.in_guest(guest, f"kill -CONT $!; sleep {seconds}; kill -STOP $!")
            if before_end:
                before_end(window.pid)
    finally:
        lab.in_guest(guest, "kill -KILL $!; wait $!; true")
    return window.capture


@pytest.fixture(scope="module")
def capture(lab):
    return sample(lab, "web", 4, "--method auto")


def stacks_of(capture, *words):
    """Each path of nodes that has samples, outermost first."""
    paths = {None: []}
    for node in report(capture, "--tree", *words)["tree"]:
        paths[node["id"]] = [*paths[node["parent"]], node]
    return [path for path in paths.values() if path and path[-1]["samples"]]


def count(stacks):
    return sum(stack[-1]["samples"] for stack in stacks)


def names(stack):
    return [node["name"] for node in stack]


def own_frames(stack):
    own = [it["name"] for it in stack if it["module"] in ("sampled", "libsampled.so")]
    return [name for name in own if name and not re.search(r"@plt$|\+0x", name)]


def is_whole(stack):
    return stack[0]["unknown"] != "callers"


def is_in_kernel(node):
    return node["module"] == "[kernel]"


def assert_true_stacks(capture):
    stacks = stacks_of(capture, "--process", "sampled")
    whole = [stack for stack in stacks if is_whole(stack)]
    assert count(stacks) > 500
    assert count(whole) >= 0.99 * count(stacks), [names(it) for it in stacks if it not in whole]
    for stack in stacks:
        own = own_frames(stack)
        starts = [0] if is_whole(stack) else range(12)
        assert any(own == it[at : at + len(own)] for it in TRUE_STACKS for at in starts), own
        assert "work" in own or not is_whole(stack), names(stack)
    seen = [own_frames(stack) for stack in whole]
    assert all(["work", *path] in seen for path in PATHS), seen
    assert any(own[:2] == ["_start", "main"] for own in seen)

    reads = [names(stack) for stack in whole if "read_zero" in names(stack)]
    assert reads
    for it in reads:
        order = [
            it.index(name) for name in ("ask_kernel", "do_syscall_64", "vfs_read", "read_zero")
        ]
        assert order == sorted(order), it


def assert_true_shares(capture):
    """Under `heavy` it spins three times as long as under `recurse`."""
    spins = Counter()
    for stack in stacks_of(capture):
        if names(stack)[-1] == "sampled_spin":
            spins[own_frames(stack)[-2] if is_whole(stack) else None] += stack[-1]["samples"]
    both = spins["heavy"] + spins["recurse"]
    assert abs(spins["heavy"] / both - 0.75) < 4 * (0.75 * 0.25 / both) ** 0.5, spins


@pytest.mark.kernels
def test_stacks_and_shares_are_true(capture):
    assert_true_stacks(capture)
    assert_true_shares(capture)


def test_on_linux_6_1_with_page_table_isolation(lab):
    with started(lab, "pti", kernel="6.1", kernel_options="pti=on") as guest:
        lab.in_guest(guest, "grep -w pti /proc/cpuinfo")
        capture = sample(lab, guest, 4)
    assert_true_stacks(capture)
    assert_true_shares(capture)


@pytest.mark.full
def test_guest_and_host_that_stay_overloaded(lab):
    with busy(lab):
        capture = record(lab, "web", f"--for 3s {FAST} --over-budget")
    assert report(capture)["warnings"] == []
    assert_true_stacks(capture)


def test_report_says_what_it_knows(capture):
    result = report(capture, "--by", "thread")
    assert (result["method"], result["estimated"], result["rate_hz"]) == ("sample", True, 499)
    assert "no Intel PT" in result["no_flow"]
    assert (result["instructions"], result["calls"]) == (None, None)
    assert (result["gaps"], result["warnings"]) == ([], [])
    assert result["samples"] == result["ticks"]["guest"]
    assert result["functions"][0]["name"] == "sampled_spin"
    assert len({it["tid"] for it in result["threads"] if it["process"] == "sampled"} - {None}) == 8

    # The host's switches tell for how long the vCPUs ran.
    running_s = sum(it["guest_ns"] + it["host_ns"] for it in result["vcpus"]) / 1e9
    assert 0.7 < sum(result["ticks"].values()) / running_s / 499 < 1.1
    assert result["ticks"]["host"] > 0

    assert "sampled;_start;" in export(capture, "folded").read_text()
    assert_error(virt_trace("report", capture, "--slowest", "heavy"), 1, "needs PT")


@pytest.mark.full
def test_usual_rate_from_the_first_tick_on(lab):
    result = report(sample(lab, "web", 3, "--rate 99"))
    running_s = sum(it["guest_ns"] + it["host_ns"] for it in result["vcpus"]) / 1e9
    assert 0.8 < sum(result["ticks"].values()) / running_s / 99 < 1.15
    assert result["gaps"] == []


def test_secret_is_in_no_file(lab, capture):
    pattern = "".join(f"\\x{byte:02x}" for byte in SECRET)
    places = "/var/cache/virt-trace /var/log/virt-trace /var/lib/virt-trace /run/virt-trace"
    lab.check(f"printf '{pattern}' >/run/virt-trace/planted")
    found = lab.run(f"LC_ALL=C grep -rlasP -D skip '{pattern}' {places}").stdout
    lab.check("rm /run/virt-trace/planted")
    assert found.split() == ["/run/virt-trace/planted"]
    assert SECRET not in capture.read_bytes()


@pytest.mark.parametrize("scope", ["kernel", *variants("user")])
def test_scopes(lab, scope):
    def search_memory(pid):
        found = lab.check(f"/usr/bin/python3 -SI {FIND_IN_MEMORY} {pid} {SECRET.hex()}")
        assert bool(found) == (scope == "user"), "which stacks were copied"

    capture = sample(lab, "web", 1, f"--scope {scope}", before_end=search_memory)
    stacks, in_kernel = stacks_of(capture), scope == "kernel"
    assert count(stacks) > 10 and report(capture)["ticks"]["out_of_scope"] > 10
    assert all(is_in_kernel(node) == in_kernel for it in stacks for node in it if node["module"])
    assert (b"sampled_spin" in capture.read_bytes()) != in_kernel


@pytest.mark.full
def test_lost_samples_are_a_gap(lab):
    result = report(sample(lab, "web", 2, "--buffer 64K"))
    assert {gap["cause"] for gap in result["gaps"]} == {"samples-lost"}
    assert result["samples"] > 10 and result["coverage"] < 0.9


def test_without_btf_there_is_a_flat_profile(lab):
    def doctor(prefix):
        result = json.loads(lab.check(f"{prefix} virt-trace doctor --json"))
        assert (result["can_record"], result["method"]) == (True, "sample")
        return next(it for it in result["checks"] if it["id"] == "sampling")

    assert doctor("")["status"] == "ok"
    assert "no BTF" in doctor(WITHOUT_BTF)["found"]
    result = report(sample(lab, "web", 2, prefix=WITHOUT_BTF))
    assert any("no callers" in it and "no BTF" in it for it in result["warnings"])
    assert result["stacks"]["only_address"] == result["samples"] > 300
    assert any(is_in_kernel(it) and it["name"] for it in result["functions"])


def test_through_the_daemon(lab):
    daemon = Daemon(lab)
    try:
        daemon.start("[vm web]\nallow = kernel\n")
        path = f"/tmp/{uuid.uuid4().hex}.vtrace"
        with busy(lab, threads=1):
            result = daemon.ask(MEMBER, f"record web --for 2s -o {path}")
        assert (result["method"], result["rate_hz"], result["scope"]) == ("sample", 99, "kernel")
        assert daemon.ask(ROOT, f"report {path}")["samples"] > 0
        assert_error(daemon.run(ROOT, "record web --for 1s --method pt"), 4, "no Intel PT")
        too_long = "record web --for 9h --rate 999 --over-budget"
        assert_error(daemon.run(ROOT, too_long), 2, "8 hours of samples")
        daemon.ask(ROOT, "pause")
        assert_error(daemon.run(ROOT, f"record web --for 1s -o {new_capture(lab)}"), 3, "paused")
    finally:
        daemon.remove()


def assert_unharmed(lab):
    assert lab.run(COMPLAINTS).stdout == ""
    assert perf_event_holders(lab) == ""


def test_vm_that_is_destroyed(lab, spare):
    lab.check("virsh start spare")
    with recording(lab, "spare", FAST) as window:
        lab.check("virsh destroy spare")
        window.job.wait()
    assert "ended early (vm-stopped)" in output_of("report", window.capture)
    assert_unharmed(lab)
    assert_healthy(lab, "web")
