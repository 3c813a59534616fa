"""The readers of a sampled capture, which is written here by docs/capture-format.md alone."""

import json
import random
import shutil
from pathlib import Path

import pytest
from browser import chromium
from checksums import editing
from product import assert_error, export, output_of, report, virt_trace

BEGIN, PERIOD_NS = 10**12, 10**7
GUEST, HOST = 0, 1
KERNEL = 0xFFFFFFFF81000000
ADDRESSES = {"main": 0x401000, "parse": 0x402000, "find": 0x403000, "sys_read": KERNEL}

# By their ids: how each ends, and its frames from the outermost
STACKS = {
    1: (0, ["main", "parse"]),
    2: (0, ["main", "find"]),
    3: (0, ["main", "parse", "sys_read"]),
    4: (2, ["find"]),
}
USUAL = {1: 500, 2: 200, 3: 80, 4: 20, "host": 200}


def pack(*numbers: int) -> bytes:
    packed = bytearray()
    for number in numbers:
        while number >= 0x80:
            packed.append(number & 0x7F | 0x80)
            number >>= 7
        packed.append(number)
    return bytes(packed)


def signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def pack_frames(names: list[str]) -> bytes:
    packed, last = b"", 0
    for name in reversed(names):
        distance, last = signed(ADDRESSES[name] + 5 - last), ADDRESSES[name] + 5
        packed += pack(2 * distance if distance >= 0 else -2 * distance - 1, name == "sys_read")
    return packed


def pack_values(values: list[tuple[int, int]]) -> bytes:
    before = [0] + [tsc for tsc, _ in values]
    return b"".join(pack(tsc - last, value) for (tsc, value), last in zip(values, before))


def sample(path: Path, counts: dict, seed: int = 1) -> Path:
    """Makes a recording into ten seconds of samples at 100 Hz."""
    ticks = [what for what, count in counts.items() for _ in range(count)]
    random.Random(seed).shuffle(ticks)
    timed = [(BEGIN + (2 * n + 1) * PERIOD_NS // 2, what) for n, what in enumerate(ticks)]
    meta = {"source": "record", "scope": "all", "vm_name": "web", "sample_hz": 100}
    meta.update(tsc_hz=10**9, begin_tsc=BEGIN, end_tsc=BEGIN + len(ticks) * PERIOD_NS)
    rows = {
        "meta": list(meta.items()),
        "streams": [(0,)],
        "spaces": [(1, 0x1000, 0, 7, "server", None)],
        "threads": [(1, 7, 8, "server", "worker")],
        "modules": [(1, "/bin/server", None), (2, "[kernel]", None)],
        "maps": [(1, 0x400000, 0x500000, 0, 1), (0, signed(KERNEL), -1, 0, 2)],
        "symbols": [(1 + (at == KERNEL), signed(at), 64, name) for name, at in ADDRESSES.items()],
        "stacks": [(id, 1, 1, end, pack_frames(names)) for id, (end, names) in STACKS.items()],
        "ticks": [(0, pack_values([(at, HOST if it == "host" else GUEST) for at, it in timed]))],
        "samples": [(0, pack_values([(at, it) for at, it in timed if it in STACKS]))],
    }
    with editing(path) as db:
        for (table,) in db.execute(
            "SELECT name FROM sqlite_schema WHERE type = 'table'"
        ).fetchall():
            db.execute(f"DELETE FROM {table}")
            for row in rows.get(table, []):
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    return path


@pytest.fixture
def sampled(recording: Path) -> Path:
    return sample(recording, USUAL)


def test_report(sampled: Path) -> None:
    result = report(sampled)
    assert (result["method"], result["estimated"], result["samples"]) == ("sample", True, 800)
    assert (result["instructions"], result["calls"], result["coverage"]) == (None, None, 1)
    assert (result["stacks"]["whole"], result["stacks"]["no_unwind_table"]) == (780, 20)
    rows = {row["name"]: row for row in result["functions"]}
    counts = {name: row["samples"] for name, row in rows.items()}
    assert counts == {"parse": 500, "find": 220, "sys_read": 80, "main": 0}
    parse = rows["parse"]
    assert (parse["self_ns"], parse["total_ns"]) == (500 * PERIOD_NS, 580 * PERIOD_NS)
    assert {parse[key] for key in ("calls", "instructions", "wall_ns", "max_wall_ns")} == {None}
    # Wilson's interval for 500 of 800 is 0.5909 to 0.6579.
    assert (parse["share"], parse["share_error"]) == pytest.approx((0.625, 0.0341), abs=1e-4)
    (vcpu,) = result["vcpus"]
    assert (vcpu["guest_ns"], vcpu["host_ns"], vcpu["exits"]) == (8 * 10**9, 2 * 10**9, None)
    text = output_of("report", sampled)
    assert "800 samples at 100 Hz, 97.5% with whole stacks" in text
    assert ["62.5%", "3.4%", "72.5%", "500"] in [line.split()[:4] for line in text.splitlines()]


def test_parts(sampled: Path) -> None:
    assert report(sampled, "--under", "parse")["samples"] == 580
    assert (
        "100.0%"
        in output_of("report", sampled, "--under", "parse", "--by", "vcpu").splitlines()[-1]
    )
    assert report(sampled, "--process", "server", "--by", "thread")["threads"][0]["tid"] == 8
    halves = [report(sampled, option, "5s")["samples"] for option in ("--since", "--until")]
    assert sum(halves) == 800 and min(halves) > 300
    heading, row = output_of("report", sampled, "--by", "vcpu").splitlines()[-2:]
    assert (heading.split()[1], row.split()[:2]) == ("SAMPLES", ["100.0%", "800"])
    assert_error(virt_trace("report", sampled, "--process", "other"), 1, "no process")


def test_exports_weigh_by_time(sampled: Path) -> None:
    lines = dict(line.split() for line in export(sampled, "folded").read_text().splitlines())
    assert {stack: int(ns) / PERIOD_NS for stack, ns in lines.items()} == {
        "server;main;parse": 500,
        "server;main;find": 200,
        "server;main;parse;sys_read": 80,
        "server;[unknown];find": 20,
    }
    query = "SELECT calls, instructions, wall_ns, self_ns FROM functions WHERE name = 'parse'"
    result = json.loads(output_of("query", sampled, query, "--json"))
    assert list(result["rows"][0].values()) == [None, None, None, 500 * PERIOD_NS]
    assert_error(virt_trace("query", sampled, "SELECT * FROM exits"), 1, "only samples")


def test_page(sampled: Path) -> None:
    with chromium() as browser:
        browser.open(export(sampled, "html"))
        text = browser.one("body").text
    assert "from 800 samples at 100 Hz" in text and "parse in server (7), with 62.5%" in text
    assert "instruction" not in text.lower() and "Calls" not in text


def test_diff(sampled: Path, tmp_path: Path) -> None:
    def changed(counts: dict) -> list[str]:
        other = sample(Path(shutil.copy(sampled, tmp_path / "b.vtrace")), counts, seed=2)
        result = json.loads(output_of("diff", sampled, other, "--json"))
        assert result["weight"] == "time"
        assert (result["a"]["samples"], result["a"]["instructions"]) == (800, None)
        return [row["name"] for row in result["functions"] if row["changed"]]

    assert changed(USUAL) == []
    assert changed(USUAL | {3: 600}) == ["sys_read"]


def test_what_needs_more_says_so(sampled: Path, tmp_path: Path) -> None:
    commands = [["report", *view] for view in (["--slowest", "find"], ["--syscalls"], ["--lines"])]
    commands += [["diff", sampled, "--weight", "instructions"]]
    for words in (["perfetto"], ["ctf"], ["pt"], ["pprof", "--weight", "instructions"]):
        commands += [["export", "-o", tmp_path / "out", "--format", *words]]
    for command, *words in commands:
        assert_error(virt_trace(command, sampled, *words), 1, "needs PT")
    assert_error(virt_trace("report", sampled, "--exits"), 1, "needs the VM's exits")
    assert_error(virt_trace("why", sampled), 1, "needs the VM's exits")


@pytest.mark.parametrize(
    "change, n_samples",
    [
        ("DELETE FROM samples", 0),
        ("DELETE FROM stacks WHERE id = 2", 600),
        ("UPDATE stacks SET frames = x'80' WHERE id = 2", 600),
        ("UPDATE stacks SET frames = x'0209' WHERE id = 2", 600),
        ("UPDATE stacks SET frames = zeroblob(2050) WHERE id = 2", 600),
        ("UPDATE stacks SET ending = -1 WHERE id = 2", 600),
    ],
)
def test_a_tick_without_a_stack_is_a_gap(sampled: Path, change: str, n_samples: int) -> None:
    with editing(sampled) as db:
        db.execute(change)
    result = report(sampled)
    assert result["samples"] == n_samples
    assert {gap["cause"] for gap in result["gaps"]} == {"samples-lost"}
    assert result["coverage"] == pytest.approx((200 + n_samples) / 1000, abs=0.001)


@pytest.mark.parametrize("data", [pack(BEGIN + 1, 9), pack(BEGIN + 1, 0, 0, 0), b"\xff" * 11])
def test_ticks_that_make_no_sense(sampled: Path, data: bytes) -> None:
    with editing(sampled) as db:
        db.execute("UPDATE ticks SET data = ?", [data])
    assert_error(virt_trace("report", sampled), 1, "damaged")
