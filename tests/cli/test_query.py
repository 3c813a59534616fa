"""`query`: its tables against `report`, and that it writes nothing."""

import json
import re
from pathlib import Path

import pytest
from product import assert_error, output_of, report, virt_trace
from puppet import START, USER, Puppet
from streams import OVF, sync

HOSTILE = "x'); DROP TABLE calls; --\x1b[2J"
FIGURES = ("calls", "instructions", "self_ns", "total_ns", "wall_ns", "max_wall_ns")


@pytest.fixture
def guest(tmp_path):
    """Three requests. In the second, the vCPU is preempted; after the third, trace is lost."""
    guest = Puppet()
    for request in range(3):
        with guest.within("serve"):
            guest.call("find", 2, 70)
            if request == 1:
                events = {0: "exit", 100: "preempted", 4900: "switch-in", 5000: "entry"}
                guest.rows["host_events"] += [
                    {"vcpu": 0, "tsc": guest.now + ns, "kind": kind, "cpu": 0}
                    for ns, kind in {START - guest.now: "entry", **events}.items()
                ]
                guest.stay_away(5000)
            guest.call(HOSTILE, 1, 10)
    guest.call("find", 1, 30)
    guest.stream += OVF + sync(guest.now, guest.ip)
    guest.call("find", 1, 30)
    return guest.save(tmp_path / "a.vtrace", scope="all")


def query(capture, sql, *words):
    return json.loads(output_of("query", capture, sql, "--json", *words))["rows"]


def values(*arguments):
    return [tuple(row.values()) for row in query(*arguments)]


@pytest.mark.parametrize("words", [[], ["--since", "100ns", "--until", "5200ns"]])
def test_totals_equal_those_of_report(guest, words):
    truth = report(guest, *words)
    rows = query(guest, "SELECT * FROM functions", *words)
    assert rows == [{key: row[key] for key in rows[0]} for row in truth["functions"]]
    assert query(guest, "SELECT * FROM gaps", *words) == truth["gaps"]

    sums = "sum(calls), sum(instructions), sum(self_ns), sum(total_ns), sum(wall_ns), max(wall_ns)"
    found = values(guest, f"SELECT name, {sums} FROM calls GROUP BY name", *words)
    assert {name: rest[:3] for name, *rest in found} == {
        row["name"]: [row[key] for key in FIGURES[:3]] for row in rows
    }
    assert {name: rest[3:] for name, *rest in found} == {
        row["name"]: pytest.approx([row[key] for key in FIGURES[3:]], abs=2) for row in rows
    }

    states = values(guest, "SELECT state, sum(duration_ns) FROM vcpu_states GROUP BY 1", *words)
    assert len(states) == 3 and all(truth["vcpus"][0][f"{state}_ns"] == ns for state, ns in states)


def test_calls_know_their_callers_and_their_times(guest):
    sql = """SELECT c.wall_ns, p.name, s.duration_ns FROM calls c JOIN calls p ON p.id = c.parent
             JOIN vcpu_states s ON s.start_ns BETWEEN c.start_ns AND c.end_ns
             WHERE c.name = 'serve' AND c.complete AND state = 'preempted'"""
    assert values(guest, sql) == [(pytest.approx(5080, abs=1), "main", 4800)]


def test_a_caller_from_before_the_trace(tmp_path):
    guest = Puppet()
    guest.stack.insert(0, guest.address_of("start", USER))
    guest.call("find", 1, 100)
    guest.leave()
    guest.call("find", 1, 50)
    sql = """SELECT c.name, p.name, c.complete, c.start_ns, c.wall_ns
             FROM calls c LEFT JOIN calls p ON p.id = c.parent WHERE c.name != 'find' ORDER BY 1"""
    rows = values(guest.save(tmp_path / "a.vtrace"), sql)
    assert rows == [("main", "start", 1, 0, pytest.approx(100, abs=1)), ("start", None, 0, 0, 150)]


def test_names_stay_text(guest):
    sql = "SELECT DISTINCT name FROM calls WHERE name LIKE 'x%'"
    assert values(guest, sql) == [(HOSTILE.replace("\x1b", "\\x1b"),)]
    assert "\x1b" not in output_of("query", guest, sql.replace("name F", "name, char(27) F"))


@pytest.mark.parametrize(
    "sql",
    [
        "ATTACH 'new.db' AS new",
        "VACUUM INTO 'new.db'",
        "VACUUM",
        "/* */ vacuum main into 'new' || '.db'",
        "DELETE FROM calls",
        "WITH x AS (SELECT 1) INSERT INTO gaps (vcpu) SELECT * FROM x RETURNING vcpu",
        "CREATE TEMP TABLE t AS SELECT 1",
        "DROP TABLE functions",
        "PRAGMA query_only = OFF",
        "PRAGMA temp_store_directory = '.'",
        "PRAGMA user_version = 7",
        "ANALYZE",
        "BEGIN",
        "SELECT load_extension('./none')",
        "SELECT fts3_tokenizer('simple')",
        "SELECT 1; VACUUM INTO 'new.db'",
    ],
)
def test_nothing_is_written(tmp_path, capture, sql):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = virt_trace("query", capture, sql, cwd=tmp_path)
    assert_error(done, 2, "more than one statement" if ";" in sql else "may only read")
    assert not done.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_only_the_tables_that_are_used_are_made(guest):
    """Following the flow finds the gap, and warns of it."""
    assert "1 gap" not in virt_trace("query", guest, "SELECT * FROM vcpu_states").stderr
    assert "1 gap" in virt_trace("query", guest, "SELECT count(*) FROM calls").stderr
    assert values(guest, "SELECT count(*) FROM functions JOIN calls USING (name)") == [(13,)]


def test_forms_of_output(capture):
    sql = "SELECT 'é' AS text, 12 AS n, 0.5 AS n, NULL AS none, x'00ff' AS blob, 9e999 AS big; -- ."
    assert query(capture, sql) == [
        {"text": "é", "n": 12, "n:1": 0.5, "none": None, "blob": "00ff", "big": None}
    ]
    assert output_of("query", capture, sql).splitlines() == [
        "text   n    n  none  blob  big",
        "é     12  0.5  NULL  00ff  Inf",
    ]
    many = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t) SELECT n FROM t LIMIT "
    assert output_of("query", capture, many + "2500").split() == ["n", *map(str, range(1, 2501))]
    assert query(capture, many + "0") == []


def test_every_column_is_documented(capture):
    manual = (Path(__file__).parents[2] / "docs/query.md").read_text()
    tables = values(capture, "SELECT name FROM sqlite_schema")
    assert len(tables) >= 4
    for (table,) in tables:
        section = re.search(rf"^### {table}\n(.*?)(^#|\Z)", manual, re.M | re.S)[1]
        for column in query(capture, f"PRAGMA table_info({table})"):
            assert f"`{column['name']}`" in section, table


@pytest.mark.parametrize(
    "sql, status, phrase",
    [
        ("SELECT * FROM chunks", 2, "no such table: chunks"),
        ("SELEKT", 2, "syntax error"),
        (" ; ", 2, "no statement"),
        ("SELECT abs(-9223372036854775808)", 1, "overflow"),
        ("SELECT zeroblob(1e9)", 1, "too big"),
    ],
)
def test_errors(capture, sql, status, phrase):
    done = virt_trace("query", capture, sql, "--json")
    assert_error(done, status, phrase)
    assert not done.stdout
