"""More trace than this machine can take. The truth is the replay's own log."""

import json
import sqlite3
import struct
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from lab.common import BUILD
from lab.replay import Replay, Vcpu

# docs/budgets.md states it.
CONSTANT_BYTES = 96 << 20

# Times in the trace are exact to an MTC period, which is under 4 us.
SLACK_S = 1e-5
GUEST_SHARE = 0.96


def is_sanitized():
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return any(it["name"] == "b_sanitize" and it["value"] != "none" for it in options)


def resident_bytes(pid):
    """Of a process and all below it."""
    try:
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    return pages * 4096 + sum(resident_bytes(int(child)) for child in " ".join(lists).split())


def run_within(host, memory_bytes, *words):
    peak = 0
    with open(host.folder / "out", "w+") as out:
        with host.start(*words, "--json", stdout=out, stderr=subprocess.PIPE) as process:
            while process.poll() is None:
                peak = max(peak, resident_bytes(process.pid))
                time.sleep(0.05)
            assert process.returncode == 0, process.stderr.read()
    mapped = sum(it["bytes"] for it in host.log("map"))
    print(f"{peak >> 20} MiB were resident, and {mapped >> 20} MiB mapped")
    assert memory_bytes / 4 < mapped < memory_bytes
    assert mapped < peak and (is_sanitized() or peak < memory_bytes + CONSTANT_BYTES)
    return json.loads((host.folder / "out").read_text())


def uncovered(begin, end, intervals):
    """The parts of a time that lie in none of the intervals."""
    for first, last in sorted([*intervals, (end, end)]):
        if min(first, end) > begin:
            yield begin, min(first, end)
        begin = max(begin, last)


def plain_bytes(header):
    """What a zstd frame expands to (RFC 8878)."""
    flags = header[4]
    start = 5 + (not flags & 0x20)
    return struct.unpack_from("<" + "BHIQ"[flags >> 6], header, start)[0] + 256 * (flags >> 6 == 1)


def assert_every_loss_is_a_gap(host, capture, vcpus):
    with closing(sqlite3.connect(host.folder / capture)) as db:
        meta = dict(db.execute("select key, value from meta"))
        gaps = db.execute("select vcpu, begin_tsc, end_tsc, cause from gaps").fetchall()
        chunks = db.execute(
            "select vcpu, begin_tsc, end_tsc, substr(data, 1, 16) from chunks order by rowid"
        ).fetchall()
    window, slack = (meta["begin_tsc"], meta["end_tsc"]), SLACK_S * meta["tsc_hz"]
    log, lost_s = host.log("trace"), 0
    for index, vcpu in enumerate(vcpus):
        declared = [
            (begin, end) for of, begin, end, cause in gaps if of == index and cause != "host-events"
        ]
        written = [(it["begin_tsc"], it["end_tsc"]) for it in log if it["vcpu"] == index]
        stored = [(begin, end) for of, begin, end, _ in chunks if of == index]
        assert stored == sorted(stored)
        for kept in (written, stored):
            assert not [it for it in uncovered(*window, kept + declared) if it[1] - it[0] > slack]
        whole_s = sum(end - begin for begin, end in uncovered(*window, declared)) / meta["tsc_hz"]
        size = sum(plain_bytes(header) for of, _, _, header in chunks if of == index)
        assert size >= 0.99 * GUEST_SHARE * vcpu.bytes_per_s * whole_s
        lost_s += (window[1] - window[0]) / meta["tsc_hz"] - whole_s
    assert chunks
    return lost_s


@pytest.mark.skipif(is_sanitized(), reason="it needs a core for 1.3 million host events a second")
def test_why_has_host_events_for_its_whole_window(tmp_path):
    vcpus = [Vcpu()] * 32
    with Replay(tmp_path, vcpus, unusual=0) as host:
        answer = run_within(host, 512 << 20, "why", host.vm, "-o", "why.vtrace")
        assert assert_every_loss_is_a_gap(host, "why.vtrace", vcpus) > 0
        assert [it["lost"] for it in host.log("events")] == [0] * 32
    assert answer["pt"] and answer["window_ns"] >= 2e9
    assert len(answer["vcpus"]) == 32
    for vcpu in answer["vcpus"]:
        assert vcpu["guest_ns"] == pytest.approx(GUEST_SHARE * answer["window_ns"], rel=0.002)
        assert sum(it["count"] for it in vcpu["exits"]) == pytest.approx(
            20e-6 * answer["window_ns"], rel=0.002
        )


@pytest.mark.parametrize("mode", ["thread", "core"])
def test_what_record_loses_is_in_gaps(tmp_path, mode):
    vcpus = [Vcpu(allowed=[2 + index]) for index in range(32)]
    with Replay(tmp_path, vcpus, cpus=34, config="memory = 48M") as host:
        words = ["record", host.vm, "--for", "100ms", "--mode", mode, "-o", "a.vtrace"]
        run_within(host, 48 << 20, *words)
        assert any(it["is_full"] for it in host.log("trace"))
        assert assert_every_loss_is_a_gap(host, "a.vtrace", vcpus) > 0


def test_what_fits_is_kept_whole(tmp_path):
    vcpus = [Vcpu(bytes_per_s=20e6)] * 2
    with Replay(tmp_path, vcpus) as host:
        done = host.run("record", host.vm, "--for", "100ms", "-o", "a.vtrace")
        assert done.returncode == 0, done.stderr
        assert assert_every_loss_is_a_gap(host, "a.vtrace", vcpus) == 0
        written = sum(it["bytes"] for it in host.log("trace"))
        report = json.loads(host.run("report", "a.vtrace", "--json").stdout)
    assert report["decode_errors"] == 0
    assert written / report["instructions"] == pytest.approx(0.113 * 1.12, rel=0.05)


@pytest.mark.parametrize("command", ["why", "record"])
def test_64_vcpus_are_admitted_by_default(tmp_path, command):
    with Replay(tmp_path, [Vcpu(1e5, exits_per_s=100, busy=0.1)] * 64, cpus=128) as host:
        run_within(host, 512 << 20, command, host.vm, "--for", "100ms", "-o", "a.vtrace")
        assert len({it["vcpu"] for it in host.log("trace")}) == 64
