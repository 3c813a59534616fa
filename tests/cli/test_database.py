"""The export sqlite, as the sqlite3 shell reads it."""

import json
import re
from pathlib import Path

import hostile
import pytest
from checksums import editing
from crowd import PARTS
from hostile import NAMES, SECRETS, SHOWN_LABEL, VM
from product import export, output_of, report, virt_trace
from profilers import assert_sqlite_equals_report, sqlite
from puppet import Puppet

TABLES = {"functions", "calls", "exits", "vcpu_states", "gaps"}
OWN_TABLES = {"about", "warnings"}


def tables_of(path: Path) -> set[str]:
    return {row["name"] for row in sqlite(path, "SELECT name FROM sqlite_schema")}


def about(path: Path) -> dict[str, object]:
    return {row["key"]: row["value"] for row in sqlite(path, "SELECT * FROM about")}


@pytest.mark.parametrize("words", PARTS, ids=" ".join)
def test_tables_are_those_of_query_and_equal_report(busy: Path, words: list[str]) -> None:
    assert_sqlite_equals_report(busy, *words)
    path = export(busy, "sqlite", *words)
    assert tables_of(path) == TABLES | OWN_TABLES
    for table in TABLES:
        sql = f"SELECT * FROM {table}"
        rows = json.loads(output_of("query", busy, sql, "--json", *words))["rows"]
        assert sqlite(path, sql) == rows and (rows or words)


def test_it_says_what_it_holds(recording: Path) -> None:
    words = ["--since", "1us", "--until", "9us", "--process", hostile.PROCESS]
    path, truth = export(recording, "sqlite", *words), report(recording, *words)
    facts = about(path)
    for key in ("instructions", "decode_errors", "coverage", "window_ns", "host", "scope"):
        assert facts[key] == truth[key]
    chosen = dict(vm_name=VM, vcpus="0", process=hostile.PROCESS, since_ns=1000, until_ns=9000)
    assert facts.items() >= chosen.items()
    assert sqlite(path, "SELECT * FROM warnings") == [{"text": SECRETS["warning"]}]

    manual = (Path(__file__).parents[2] / "docs/exports.md").read_text()
    assert facts.keys() <= set(re.findall(r"`(\w+)`", manual))


def test_tables_can_be_chosen(recording: Path) -> None:
    path = export(recording, "sqlite", "--tables", "exits,vcpu_states")
    assert tables_of(path) == {"exits", "vcpu_states"} | OWN_TABLES
    assert len(sqlite(path, "SELECT * FROM exits")) == 3 and "instructions" not in about(path)


def test_a_large_table_of_calls_is_made_only_if_asked_for(tmp_path: Path) -> None:
    guest = Puppet()
    before = len(guest.stream)
    with guest.within("often"):
        pass
    guest.stream += guest.stream[before:] * 10**6
    guest.wait(10**6)
    capture, path = guest.save(tmp_path / "a.vtrace"), tmp_path / "out"
    done = virt_trace("export", capture, "--format", "sqlite", "-o", path)
    (warning,) = sqlite(path, "SELECT * FROM warnings")
    assert "--tables all" in warning["text"] and warning["text"] in done.stderr
    assert tables_of(path) == TABLES - {"calls"} | OWN_TABLES

    path = export(capture, "sqlite", "--tables", "all")
    assert tables_of(path) == TABLES | OWN_TABLES | {"host_events"}
    assert sqlite(path, "SELECT count(*) AS n FROM calls WHERE parent") == [{"n": 10**6 + 1}]


def test_a_capture_without_pt_has_states_and_exits(recording: Path) -> None:
    with editing(recording) as db:
        db.executescript("DELETE FROM chunks; DELETE FROM turns; DELETE FROM threads")
        db.execute("UPDATE meta SET value = 'host' WHERE key = 'scope'")
    path = export(recording, "sqlite")
    filled = {table for table in TABLES if sqlite(path, f"SELECT * FROM {table}")}
    assert filled == {"exits", "vcpu_states"}


def test_names_stay_text(tmp_path: Path) -> None:
    path = export(hostile.hostile_recording(tmp_path / "a.vtrace"), "sqlite")
    for table in ("functions", "calls"):
        rows = sqlite(path, f"SELECT name, module, process FROM {table}")
        assert {row.pop("name") for row in rows} == {"main", "serve", *NAMES.values()}
        assert {text for row in rows for text in row.values()} == {SHOWN_LABEL}
    assert about(path)["vm_name"] == SHOWN_LABEL
