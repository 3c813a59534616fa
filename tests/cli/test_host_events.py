"""Host events give the same answers from blocks as from rows, and every column can be had."""

import json
import os
import pty
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from checksums import editing
from event_blocks import compress, move_into_blocks, pack
from many_vcpus import many_neighbours, many_vcpus
from product import VIRT_TRACE, assert_error, export, output_of, report, virt_trace
from profilers import sqlite
from puppet import START

COLUMNS = "vcpu, tsc, kind, cpu, reason, ip"
COMMANDS = [
    "report {} --json",
    "report {} --exits --json",
    "why {} --json",
    "dump {} --events --json",
    "query {} SELECT/**/*/**/FROM/**/vcpu_states",
    "export {} --format perfetto -o -",
]


def answers(capture: Path) -> list[tuple[bytes, bytes]]:
    words = [[VIRT_TRACE, *command.format(capture).split()] for command in COMMANDS]
    runs = [subprocess.run(it, capture_output=True, check=True) for it in words]
    return [(done.stdout, done.stderr) for done in runs]


def rows_of(capture: Path) -> list[dict[str, object]]:
    return sqlite(capture, f"SELECT {COLUMNS} FROM host_events ORDER BY vcpu, rowid")


@pytest.fixture
def copy(busy: Path, tmp_path: Path) -> Path:
    return Path(shutil.copy(busy, tmp_path))


@pytest.mark.parametrize("where", ["true", "vcpu = 1", "tsc / 20000 % 2"])
def test_blocks_give_the_answers_of_rows(copy: Path, where: str) -> None:
    before = answers(copy)
    with editing(copy) as db:
        move_into_blocks(db, where)
        assert db.execute("SELECT sum(n_events) FROM event_blocks").fetchone()[0] > 100
    assert answers(copy) == before


def test_the_order_of_the_vcpus_rows_does_not_matter(copy: Path) -> None:
    before = answers(copy)
    with editing(copy) as db:
        for table, time in (("host_events", "tsc"), ("waits", "begin_tsc"), ("turns", "tsc")):
            db.execute(f"CREATE TEMP TABLE mixed AS SELECT * FROM {table} ORDER BY {time}, rowid")
            db.execute(f"DELETE FROM {table}")
            db.executescript(f"INSERT INTO {table} SELECT * FROM mixed; DROP TABLE mixed")
    assert answers(copy) == before


def test_every_column_can_be_had_from_blocks(copy: Path) -> None:
    with editing(copy) as db:
        db.execute("UPDATE host_events SET cpu = rowid % 200, ip = iif(rowid % 3, ip, -rowid)")
    truth, sql = rows_of(copy), f"SELECT {COLUMNS} FROM host_events"
    with editing(copy) as db:
        move_into_blocks(db)
    assert truth and not rows_of(copy)
    assert json.loads(output_of("query", copy, sql, "--json"))["rows"] == truth
    assert sqlite(export(copy, "sqlite", "--tables", "host_events"), sql) == truth

    dumped = [
        json.loads(line) for line in output_of("dump", copy, "--events", "--json").split("\n")[:-1]
    ]
    for item in dumped:
        item["kind"] = item["event"]
        item["ip"] = item["ip"] and (int(item["ip"], 16) + 2**63) % 2**64 - 2**63
    assert [{key: item[key] for key in truth[0]} for item in dumped] == truth


def test_a_tenant_gets_no_table_of_host_events(copy: Path) -> None:
    path = copy.with_name("out")
    done = virt_trace("export", copy, "--format=sqlite", "--tables=all", "--for-tenant", "-o", path)
    assert "host_events is left out" in done.stderr
    assert not sqlite(path, "SELECT * FROM sqlite_schema WHERE name = 'host_events'")


@pytest.mark.parametrize(
    "script, words",
    [
        ("UPDATE event_blocks SET n_events = n_events + 1", "is invalid"),
        ("UPDATE event_blocks SET data = substr(data, 1, 20)", "fails its checksum"),
        ("UPDATE event_blocks SET data = NULL", "no valid header"),
        ("DELETE FROM event_blocks WHERE vcpu = 1", "'event_blocks' fails its checksum"),
        ("UPDATE event_blocks SET vcpu = 1 - vcpu", "'event_blocks' fails its checksum"),
        ("DROP TABLE event_blocks", "'event_blocks' cannot be read"),
    ],
)
def test_damage_to_blocks_is_found(copy: Path, script: str, words: str) -> None:
    with editing(copy) as db:
        db.execute("UPDATE host_events SET cpu = vcpu")
        move_into_blocks(db)
    damaged = copy.with_name("damaged.vtrace")
    with closing(sqlite3.connect(copy)) as db, closing(sqlite3.connect(damaged)) as other:
        db.executescript(script)
        db.backup(other)
    assert_error(virt_trace("why", damaged), 1, "is damaged", words)


def test_a_small_file_cannot_hold_billions_of_events(copy: Path) -> None:
    frame = compress(pack([(START + 1, "entry", 0, None, None)] * 30_000))
    with editing(copy) as db:
        db.executemany("INSERT INTO streams VALUES (?)", zip(range(2, 100)))
        block = 0, 30_000, START + 1, START + 1, frame
        db.executemany("INSERT INTO event_blocks VALUES (?, ?, ?, ?, ?)", [block] * 1000)
    for command in ("report", "why"):
        assert_error(virt_trace(command, copy), 1, "limit of 32 million")


def test_reading_them_shows_progress_only_on_a_terminal(recording: Path) -> None:
    frame = compress(pack([(START + 1, kind, 0, None, None) for kind in ("entry", "exit")] * 5000))
    with editing(recording) as db:
        block = 0, 10000, START + 1, START + 1, frame
        db.executemany("INSERT INTO event_blocks VALUES (?, ?, ?, ?, ?)", [block] * 2000)
    screen, terminal = pty.openpty()
    subprocess.run(
        [VIRT_TRACE, "report", recording],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 1 << 16)
    assert b"Reading events [" in shown and shown.endswith(b"\r\033[Kend")
    assert virt_trace("report", recording).stderr == ""


@pytest.mark.parametrize("version", [1, 2])
def test_the_file_is_not_read_again_for_each_vcpu(tmp_path: Path, version: int) -> None:
    def bytes_read() -> int:
        """It counts those of children that have ended."""
        return int(Path("/proc/self/io").read_text().split()[1])

    capture = many_vcpus(tmp_path / "a.vtrace", 64, version)
    before = bytes_read()
    vcpus = json.loads(output_of("why", capture, "--json"))["vcpus"]
    assert bytes_read() - before < 8 * capture.stat().st_size
    assert len(vcpus) == 64 and vcpus[0]["waiting_ns"] + vcpus[0]["throttled_ns"] > 0
    assert all(it | {"vcpu": 0} == vcpus[0] for it in vcpus)


def test_each_of_many_neighbours_is_named_once(tmp_path: Path) -> None:
    answer = json.loads(output_of("why", many_neighbours(tmp_path / "a.vtrace", 200), "--json"))
    names = [it["culprit"]["name"] for it in answer["findings"] if it["kind"] == "neighbour"]
    assert names == [f"vm{n}" for n in range(200)]
    assert [it["kind"] for it in answer["findings"]].count("spinning") == 1


@pytest.mark.parametrize("function", ["start", "main", "schedule", "f19_0"])
def test_under_by_vcpu_equals_each_vcpu_alone(copy: Path, function: str) -> None:
    """Threads move between the vCPUs, and only a return shows that `start` was a caller."""
    with editing(copy) as db:
        (end,) = db.execute("SELECT value FROM meta WHERE key = 'end_tsc'").fetchone()
        db.execute("UPDATE turns SET thread = (thread + 1) % 3 WHERE vcpu = 1")
        db.execute("UPDATE turns SET number = 2 * number + vcpu")
    words = "--under", function, "--until", f"{end * 3 // 4}ns"
    rows = report(copy, *words, "--by", "vcpu")["vcpus"]
    assert len(rows) == 2
    for row in rows:
        alone = report(copy, *words, "--vcpu", str(row["vcpu"]), "--by", "process")["processes"]
        assert row["instructions"] == sum(it["instructions"] for it in alone) > 0
        assert row["self_ns"] == pytest.approx(sum(it["self_ns"] for it in alone), abs=len(alone))
