"""What `why` and `record` do with more trace than fits, on a replayed host."""

import json
import os
import re
import socket
import subprocess
import time

import pytest
from lab.common import BUILD
from lab.replay import Replay, Vcpu
from product import report

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="recording needs root")

BUSY = Vcpu(exits_per_s=1000)
QUIET = Vcpu(bytes_per_s=1e5, exits_per_s=1000)
SHORTFALL = "warning: not all of the"


def result_of(replay, *words):
    done = replay.run(*words, "--json", "-o", "out.vtrace")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.fixture
def serve():
    """Starts a replayed host's daemon."""
    daemons = []

    def serve(replay):
        command = [BUILD / "host/virt-traced", "--config", replay.folder / "conf"]
        daemons.append(subprocess.Popen(command, env=replay.environment))
        while not (replay.folder / "run/socket").exists():
            assert daemons[-1].poll() is None
            time.sleep(0.01)

    yield serve
    for daemon in daemons:
        daemon.terminate()
        daemon.wait()


def test_a_few_megabytes_a_second_are_traced_whole(tmp_path):
    with Replay(tmp_path, [Vcpu(3e6, 1000)] * 2) as replay:
        answer, _ = result_of(replay, "why", replay.vm, "--for", "500ms")
        assert (answer["traced"], answer["estimated"]) == (1, False)
        assert len(replay.log("trace")) == 2, "each event was on once"
        _, errors = result_of(replay, "record", replay.vm, "--for", "300ms")
        assert SHORTFALL not in errors


def test_why_spreads_what_fits_in_the_store_over_the_window(tmp_path, serve):
    with Replay(tmp_path, [QUIET, *[Vcpu(30e6, 1000)] * 3], config="store = 64M") as replay:
        serve(replay)
        answer, errors = result_of(replay, "why", replay.vm)
    whole = report(tmp_path / "out.vtrace")
    assert answer["window_ns"] >= 2e9 and "ended early" not in errors
    assert all(it["unknown_ns"] == 0 for it in answer["vcpus"])
    assert [it["thinned_ns"] > 1e9 for it in answer["vcpus"]] == [False, True, True, True]
    assert any("PT was on for" in it for it in answer["not_seen"])
    assert whole["decode_errors"] == 0
    assert {it["cause"] for it in whole["gaps"]} <= {"thinned", "buffer-full"}
    for vcpu in (1, 2, 3):
        ends = {it["end_ns"] // 10**9 for it in whole["gaps"] if it["vcpu"] == vcpu}
        assert {0, 1} <= ends, "it has slices in both halves"
    in_guest_ns = sum(it["guest_ns"] for it in answer["vcpus"])
    assert sum(it["self_ns"] for it in answer["functions"]) == pytest.approx(in_guest_ns, rel=0.15)


@pytest.mark.parametrize("has_daemon", [False, True])
def test_record_says_at_once_what_its_buffers_will_lose(tmp_path, serve, has_daemon):
    words = ["--when-full", "stop", "--buffer", "8M", "--over-budget"]
    with Replay(tmp_path, [Vcpu(100e6, 1000)]) as replay:
        if has_daemon:
            serve(replay)
        more = ["--for", "1.5s", "--json", "-o", "out.vtrace"]
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        with replay.start("record", replay.vm, *words, *more, **pipes) as process:
            lines = [(time.monotonic(), line.strip()) for line in process.stderr]
            result = json.load(process.stdout)
        ((warned_s, warning),) = [it for it in lines if SHORTFALL in it[1]]
        (closed_s,) = [when for when, line in lines if line.startswith("Sieved")]
        assert closed_s - warned_s > 0.7
        assert warning.split("warning: ")[1] in result["warnings"]
        assert result["warnings"] == report(tmp_path / "out.vtrace")["warnings"]
        assert "--buffer 256M" in warning
        assert 0.03 < float(re.search(r"--for ([\d.]+)ms", warning)[1]) / 1000 < 0.08


def test_record_says_that_the_sieves_cannot_keep_up(tmp_path):
    with Replay(tmp_path, [BUSY] * 16) as replay:
        result, errors = result_of(replay, "record", replay.vm, "--for", "150ms", "--buffer", "1M")
    (warning,) = [it for it in result["warnings"] if "buffer-full" in it]
    assert warning in errors and re.search(r"It would fit with --for [\d.]+[mu]s", warning)
    assert float(re.search(r"comes at ([\d.]+)\sGB", warning)[1]) == pytest.approx(7.3, rel=0.2)


def test_record_says_which_store_would_hold_it(tmp_path, serve):
    with Replay(tmp_path, [Vcpu(20e6, 1000)], config="store = 8M") as replay:
        serve(replay)
        result, errors = result_of(replay, "record", replay.vm, "--for", "10s")
        assert result["ended_early"] == "store-full"
        assert errors.index(SHORTFALL) < errors.index("has ended early")
        (warning,) = [it for it in result["warnings"] if "store-full" in it]
        assert re.search(r"'store = \d+[MG]'", warning)
        shorter = re.search(r"--for (\S+);", warning)[1]
        result, errors = result_of(replay, "record", replay.vm, "--for", shorter)
        assert not result["ended_early"] and SHORTFALL not in errors


@pytest.mark.parametrize("allowed, mode", [([range(8, 64)] * 2, "thread"), ([[62], [63]], "core")])
def test_core_mode_is_for_pinned_vcpus(tmp_path, allowed, mode):
    with Replay(tmp_path, [Vcpu(1e6, 1000, allowed=it) for it in allowed], cpus=64) as replay:
        result, _ = result_of(replay, "record", replay.vm, "--for", "20ms")
        assert result["mode"] == mode
        assert [it["bytes"] for it in replay.log("map") if it["is_aux"]] == [16 << 20] * 2


def buffers_of(replay, *words):
    result, _ = result_of(replay, "record", replay.vm, "--for", "20ms", *words)
    return result["mode"], [it["bytes"] for it in replay.log("map") if it["is_aux"]]


@pytest.mark.parametrize("mode, has_daemon", [("thread", True), ("core", False)])
def test_busy_vcpus_get_the_memory(tmp_path, serve, mode, has_daemon):
    busy = (1, 7, 30, 63)
    vcpus = [
        Vcpu(1e6, 1000, busy=int(i in busy), allowed=[2 + i] if mode == "core" else None)
        for i in range(64)
    ]
    with Replay(tmp_path, vcpus, cpus=66) as replay:
        if has_daemon:
            serve(replay)
        assert buffers_of(replay, "--buffer", "4M") == (mode, [4 << 20] * 64)
        _, sizes = buffers_of(replay)
    assert [i for i, size in enumerate(sizes) if size == 16 << 20] == list(busy)
    assert min(sizes) == 2 << 20 and sum(sizes) == 64 * 4 << 20


@pytest.mark.parametrize("allowed", [[[2], [3]], [[2, 3]] * 2], ids=["pinned", "moving"])
def test_slices_of_cpus_are_declared(tmp_path, serve, allowed):
    """`why` has no option for core mode, and gets it only if another recording has it."""
    request = {"major": 1, "op": "record", "command": "why", "mode": "core", "surroundings": True}
    request |= {"window_ns": 300_000_000, "when_full": "drain", "timing": "normal"}
    vcpus = [Vcpu(100e6, 1000, allowed=it) for it in allowed]
    with Replay(tmp_path, vcpus, cpus=4, config="store = 32M") as replay:
        serve(replay)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(tmp_path / "run/socket"))
            client.sendall(json.dumps({**request, "vm": replay.vm}).encode() + b"\n")
            last = next(it for it in map(json.loads, client.makefile()) if "capture" in it)
        done = replay.run("why", f"@{last['capture']['id']}", "--json")
    answer = json.loads(done.stdout)
    assert answer["estimated"]
    assert any("slices were of CPUs" in it for it in answer["not_seen"]) == (len(allowed[0]) > 1)
