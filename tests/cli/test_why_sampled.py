"""`why` on samples beside the host's events, in captures that are written here by the manual."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from checksums import editing
from product import assert_error, output_of, report, virt_trace
from test_samples import ADDRESSES, BEGIN, PERIOD_NS, sample

END = BEGIN + 1000 * PERIOD_NS
CPUID = 10


def with_events(path: Path, counts: dict, events: list, *statements: str) -> Path:
    with editing(sample(path, counts)) as db:
        db.execute("INSERT INTO meta VALUES ('with_exits', 1), ('isa', 'vmx')")
        db.executemany("INSERT INTO host_events VALUES (?, ?, ?, 0, ?, ?)", events)
        for statement in statements:
            db.execute(statement)
    return path


def why(path: Path) -> dict:
    return dict(json.loads(output_of("why", path, "--json")))


@pytest.mark.parametrize("ip, function", [(ADDRESSES["find"] + 9, "find"), (0x409000, None)])
def test_a_storm_is_named_where_samples_have_its_function(recording, ip, function):
    events = []
    for tsc in range(BEGIN, END, 10**6):
        events += [(0, tsc, "exit", CPUID, ip), (0, tsc + 400_000, "entry", None, None)]
    answer = why(with_events(recording, {1: 400, 2: 200, "host": 400}, events))

    (finding,) = answer["findings"]
    assert (finding["kind"], finding["function"], finding["address"]) == (
        "exits",
        function,
        hex(ip),
    )
    assert ("called by main" in finding["summary"]) == bool(function)
    assert (answer["method"], answer["samples"], answer["traced"]) == ("sample", 600, None)
    hottest = answer["functions"][0]
    assert (hottest["name"], hottest["self_ns"]) == ("parse", 400 * PERIOD_NS)
    # Wilson's interval for 400 of 600 is 0.628 to 0.703.
    assert hottest["error_ns"] == pytest.approx(0.0387 * 600 * PERIOD_NS, rel=0.01)
    assert any("between samples" in line for line in answer["not_seen"])
    assert "40.0%    2.3%  parse" in output_of("why", recording)
    assert report(recording, "--exits")["vcpus"][0]["exits"] == 10_000


@pytest.mark.parametrize("is_loop, other_waits", [(True, True), (False, True), (True, False)])
def test_a_spin_needs_a_loop_that_waits_and_a_vcpu_that_does(recording, is_loop, other_waits):
    events = [(0, BEGIN, "entry", None, None), (1, BEGIN, "entry", None, None)]
    events += [(1, (BEGIN + END) // 2, "preempted", None, None)] * other_waits
    statements = ["INSERT INTO streams VALUES (1)"]
    statements += [f"INSERT INTO shapes VALUES (1, {ADDRESSES['find'] + 5}, 256)"] * is_loop
    answer = why(with_events(recording, {1: 400, 2: 600}, events, *statements))

    spins = [it for it in answer["findings"] if it["kind"] == "spinning"]
    assert len(spins) == (is_loop and other_waits)
    for spin in spins:
        assert (spin["function"], spin["caller"], spin["other_vcpu"]) == ("find", "main", 1)
        assert (spin["share"], spin["overlap"]) == pytest.approx((0.6, 0.3), abs=0.03)
        assert spin["estimated"]


def test_the_evidence_can_be_queried_and_exported(recording, tmp_path):
    events = [(0, BEGIN + 1000, "exit", CPUID, 0x409000), (0, BEGIN + 5000, "entry", None, None)]
    with_events(recording, {1: 1000}, events)
    found = json.loads(output_of("query", recording, "SELECT reason, cost_ns FROM exits", "--json"))
    assert found["rows"] == [{"reason": "CPUID", "cost_ns": 4000}]
    assert "no flow" in virt_trace("query", recording, "SELECT * FROM calls").stderr
    for kind in "perfetto", "ctf", "sqlite":
        done = virt_trace("export", recording, "--format", kind, "-o", tmp_path / kind)
        assert done.returncode == 0 and "no flow" in done.stderr, done.stderr
    assert b"CPUID" in (tmp_path / "perfetto").read_bytes()
    with closing(sqlite3.connect(tmp_path / "sqlite")) as db:
        in_host = "SELECT sum(duration_ns) FROM vcpu_states WHERE state = 'host'"
        assert db.execute(in_host).fetchone() == (4000,)
    assert_error(virt_trace("export", recording, "--format=pt", "-o", tmp_path / "pt"), 1, "PT")


def test_samples_without_exits_give_no_answer(recording):
    assert_error(virt_trace("why", sample(recording, {1: 1000})), 1, "needs the VM's exits")
