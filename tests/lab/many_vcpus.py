"""A capture with any number of vCPUs, each of which does the same."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from checksums import update_checksums
from event_blocks import move_into_blocks

CROWD = Path(__file__).resolve().parents[1] / "compat/1/crowd.vtrace"

# The rows of a table are in the order of time, so those of one vCPU never lie together.
COPIES = {
    "streams": ("n", "vcpu"),
    "chunks": ("n, turn, joint, begin_tsc, end_tsc, data", "begin_tsc"),
    "host_events": ("n, tsc, kind, n, iif(reason AND tsc % 2, 40, reason), ip", "tsc"),
    "waits": ("n, begin_tsc, end_tsc, n, holder", "begin_tsc"),
    "turns": ("n, tsc, kind, thread + 3 * n, number", "tsc"),
    "gaps": ("n, cause, begin_tsc, end_tsc", "begin_tsc"),
    "siblings": ("n, holder, ticks", "vcpu"),
    "readings": ("n, subject, name, value", "vcpu"),
}
READINGS = ("periods", "throttled_periods", "throttled_ns")


def add_surroundings(db: sqlite3.Connection) -> None:
    for tsc in range(5000, 600000, 20000):
        db.execute("INSERT INTO gaps VALUES (0, 'host-events-lost', ?, ?)", (tsc, tsc + 10))
    db.execute("INSERT INTO siblings VALUES (0, 1, 1000)")
    for cgroup in ("/a", "/a/b"):
        db.executemany(f"INSERT INTO readings VALUES (0, '{cgroup}', ?, 5)", zip(READINGS))


def many_vcpus(path: Path, count: int, version: int) -> Path:
    """Each has flow, threads, waits, gaps, readings, and 1,500 events with pause-loop exits."""
    shutil.copyfile(CROWD, path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA synchronous = OFF")
        add_surroundings(db)
        db.execute("CREATE TEMP TABLE numbers (n)")
        db.executemany("INSERT INTO numbers VALUES (?)", zip(range(count)))
        for table, (columns, order) in COPIES.items():
            db.executescript(
                f"""CREATE TEMP TABLE one AS SELECT * FROM {table} WHERE vcpu = 0;
                DELETE FROM {table};
                INSERT INTO {table} SELECT {columns} FROM one, numbers
                ORDER BY {order}, one.rowid, n;
                DROP TABLE one"""
            )
        db.executescript(
            """DELETE FROM threads WHERE id > 2;
            INSERT INTO threads SELECT id + 3 * n, pid + 3 * n, tid + 3 * n, process, name
            FROM threads, numbers WHERE n;
            INSERT INTO readings VALUES (NULL, NULL, 'span_ns', 600000)"""
        )
        if version == 2:
            db.executescript(
                """PRAGMA user_version = 2;
                CREATE TABLE checksums (name, vcpu, n_rows, crc, frames);
                CREATE TABLE event_blocks (vcpu, n_events, begin_tsc, end_tsc, data);
                CREATE INDEX event_blocks_in_order ON event_blocks (vcpu)"""
            )
            move_into_blocks(db)
            update_checksums(db)
    return path


def many_neighbours(path: Path, count: int) -> Path:
    """No flow. Each vCPU spins for a quarter of its time, and waits behind a VM of its own for
    another quarter. No spin overlaps a wait."""
    cycle = [("entry", None), ("exit", 40), ("entry", None), ("exit", 30)]
    cycle += [("preempted", None), ("preempted", None), ("switch-in", None), ("entry", None)]
    shutil.copyfile(CROWD, path)
    with closing(sqlite3.connect(path)) as db:
        for table in ("streams", "chunks", "turns", "threads", "waits", "host_events", "holders"):
            db.execute(f"DELETE FROM {table}")
        meta = dict(scope="host", begin_tsc=1000, end_tsc=81_000)
        db.executemany("UPDATE meta SET value = ?2 WHERE key = ?1", meta.items())
        db.executemany("INSERT INTO streams VALUES (?)", zip(range(count)))
        db.executemany(
            "INSERT INTO host_events SELECT vcpu, ?, ?, vcpu, ?, NULL FROM streams",
            [(1000 + 1000 * i, *event) for i, event in enumerate(cycle * 10)],
        )
        db.executescript(
            """INSERT INTO holders SELECT vcpu + 1, 'vm', 'vm' || vcpu, NULL FROM streams;
            INSERT INTO waits SELECT vcpu, tsc, tsc + 1000, cpu, vcpu + 1 FROM host_events
            WHERE kind = 'preempted' """
        )
    return path
