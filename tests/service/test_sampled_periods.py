"""A VM's period of sampled rounds. The truth is the count of samples that each was given."""

import json
import random
import sqlite3
import subprocess
import time
from contextlib import closing

import hostile
import pytest
import rounds
from crowd import crowd
from product import assert_error, output_of, report, virt_trace
from test_periods import HOUR, ROOMY, as_round
from test_samples import PERIOD_NS, USUAL, sample

LENGTH_NS = 1000 * PERIOD_NS
ONLY_ADDRESS = 3


@pytest.fixture
def sampled(tmp_path):
    def sampled(counts=USUAL, seed=1, statements=()):
        path = hostile.recording(tmp_path / f"{random.getrandbits(64)}.vtrace")
        return as_round(sample(path, counts, seed), *statements)

    return sampled


def fill(host, vm, captures, ago_s=1800, step_ns=LENGTH_NS):
    first_ns = (int(time.time()) - ago_s) * 10**9
    return rounds.store(host.folder / "store/captures", vm, captures, first_ns, step_ns)


def by_name(result):
    return {row["name"]: row for row in result["functions"]}


def test_a_packed_round_reads_as_the_capture_within(sampled, tmp_path):
    packed, plain = sampled(), tmp_path / "plain.vtrace"
    plain.write_bytes(rounds.unpacked(packed))
    assert packed.stat().st_size < plain.stat().st_size / 20
    assert report(packed, "--tree") == report(plain, "--tree")
    assert report(packed)["samples"] == 800
    assert report(packed)["vcpus"][0]["guest_ns"] is None

    whole = packed.read_bytes()
    for at in range(0, len(whole), 41):
        plain.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        done = virt_trace("report", plain, "--json")
        assert done.returncode == 1 or json.loads(done.stdout)["samples"] == 800, at


@pytest.mark.parametrize("data", ["NULL", "x'00'", "x'28b52ffde0ffffffffffffff7f'"])
def test_a_packed_round_that_is_invalid(sampled, data):
    packed = sampled()
    with closing(sqlite3.connect(packed)) as db, db:
        db.execute(f"UPDATE packed SET data = {data}")
    assert_error(virt_trace("report", packed), 1, "damaged", "unpacked")


def test_packing_hides_no_huge_capture(sampled):
    packed = sampled(statements=["INSERT INTO warnings VALUES (hex(zeroblob(10e6)))"])
    plain = packed.read_bytes()
    assert len(plain) > 20e6
    packed = sampled()
    frame = subprocess.run(
        ["zstd", "-9", f"--stream-size={len(plain)}"], input=plain, capture_output=True
    )
    with closing(sqlite3.connect(packed)) as db, db:
        db.execute("UPDATE packed SET data = ?", [frame.stdout])
    assert_error(virt_trace("report", packed), 1, "damaged", "unpacked")


def test_report(host, sampled):
    fill(host, "web", [sampled()] * 5)
    host.start(ROOMY)
    found = report("web", *HOUR, "--tree")
    assert (found["method"], found["samples"], found["sampled_rounds"]) == ("sample", 4000, 5)
    assert (found["instructions"], found["calls"], found["warnings"]) == (None, None, [])
    parse = by_name(found)["parse"]
    assert (parse["samples"], parse["self_ns"], parse["calls"]) == (2500, 2500 * PERIOD_NS, None)
    # The rounds agree exactly. Wilson's interval for 2,500 of 4,000 is 0.6099 to 0.6399.
    assert (parse["share"], parse["share_error"]) == pytest.approx((0.625, 0.0151), abs=1e-4)
    assert report("web", *HOUR, "--under", "parse")["samples"] == 5 * 580
    text = output_of("report", "web", *HOUR)
    assert "from 4,000 samples (100% of that time)" in text
    assert ["62.5%", "1.5%", "25.0s", "2,500"] in [line.split()[:4] for line in text.splitlines()]

    folded = output_of("export", "web", *HOUR, "--format", "folded", "-o", "-")
    assert f"server;main;parse {2500 * PERIOD_NS}\n" in folded
    words = ("--format", "folded", "-o", "-", "--weight", "instructions")
    assert_error(virt_trace("export", "web", *HOUR, *words), 1, "needs PT")


def test_time_whose_stacks_were_lost_is_not_covered(host, sampled):
    fill(host, "web", [sampled(statements=["DELETE FROM stacks WHERE id = 2"])])
    host.start(ROOMY)
    assert "from 600 samples (80% of that time)" in output_of("report", "web", *HOUR)


def test_rounds_of_other_rates_count_by_their_time(host, sampled):
    """Each ran all the time, one in `parse` and the other in `find`."""
    slow = ["UPDATE meta SET value = 10 WHERE key = 'sample_hz'"]
    slow += [f"UPDATE meta SET value = value + {LENGTH_NS * 9 // 10} WHERE key = 'end_tsc'"]
    fill(host, "web", [sampled({1: 1000}), sampled({2: 100}, statements=slow)])
    host.start(ROOMY)
    rows = by_name(report("web", *HOUR))
    assert [(rows[it]["share"], rows[it]["samples"]) for it in ("parse", "find")] == [
        (0.5, 1000),
        (0.5, 100),
    ]
    # They say as much as 364 equal samples would, and not 1,100.
    assert rows["parse"]["share_error"] == pytest.approx(1.96 * (0.25 / 364) ** 0.5, rel=0.02)


def test_a_period_of_both_methods_is_weighed_by_time(host, sampled, tmp_path):
    traced = as_round(crowd(tmp_path / "crowd.vtrace"))
    traced_ns = rounds.describe(traced)["window_ns"]
    fill(host, "traced", [traced])
    (first,) = fill(host, "web", [sampled()])
    after_ns = first["start_unix_ns"] + LENGTH_NS
    rounds.store(host.folder / "store/captures", "web", [traced], after_ns, traced_ns)
    host.start(ROOMY)
    alone, found = report("traced", *HOUR), report("web", *HOUR)
    all_ns = 800 * PERIOD_NS + sum(row["self_ns"] for row in alone["functions"])

    assert (found["rounds"], found["sampled_rounds"], found["instructions"]) == (2, 1, None)
    assert any("1 of its 2 rounds were sampled" in it for it in found["warnings"])
    assert {row[key] for row in found["functions"] for key in ("instructions", "calls")} == {None}
    assert sum(row["self_ns"] for row in found["functions"]) == pytest.approx(all_ns)
    assert found["functions"][0]["share"] == pytest.approx(500 * PERIOD_NS / all_ns)

    diff = host.ask("diff", "traced", "web", *HOUR)
    assert (diff["weight"], diff["b"]["samples"], diff["b"]["calls"]) == ("time", 800, None)
    assert diff["a"]["instructions"] == alone["instructions"]
    assert_error(virt_trace("diff", "traced", "web", *HOUR, "--weight=instructions"), 1, "needs PT")


def test_rounds_without_callers_do_not_lower_what_is_under_a_function(host, sampled):
    flat = sampled({1: 1000}, statements=[f"UPDATE stacks SET ending = {ONLY_ADDRESS}"])
    fill(host, "web", [flat, sampled({1: 100, 3: 900}), flat])
    fill(host, "flat", [flat])
    host.start(ROOMY)
    found = report("web", *HOUR, "--under", "parse")
    assert (found["rounds"], found["window_ns"]) == (1, 2 * LENGTH_NS)
    assert by_name(found)["parse"]["total_ns"] == 2 * LENGTH_NS
    assert by_name(found)["sys_read"]["share"] == pytest.approx(0.9)
    assert any("2 of its 3 rounds have no callers" in it for it in found["warnings"])
    assert any("67% of its time has no callers" in it for it in report("web", *HOUR)["warnings"])
    assert_error(virt_trace("report", "flat", *HOUR, "--under", "parse"), 1, "needs callers")


def test_an_idle_round_does_not_stand_for_one_without_callers(host, sampled):
    flat = sampled({1: 1000}, statements=[f"UPDATE stacks SET ending = {ONLY_ADDRESS}"])
    idle = sampled({"host": 1000}, statements=["DELETE FROM stacks"])
    fill(host, "web", [flat, idle, sampled({1: 1000})])
    fill(host, "flat", [flat, idle])
    host.start(ROOMY)
    found = report("web", *HOUR, "--under", "parse")
    assert by_name(found)["parse"]["total_ns"] == 2 * LENGTH_NS
    assert_error(virt_trace("report", "flat", *HOUR, "--under", "parse"), 1, "needs callers")


def test_diff(host, sampled):
    slower = {1: 350, 2: 450, 3: 56, 4: 14, "host": 130}
    for vm, counts, seeds in ("a", USUAL, (1, 2)), ("b", USUAL, (3, 4)), ("c", slower, (5, 6)):
        fill(host, vm, [sampled(counts, seed) for seed in seeds])
    host.start(ROOMY)
    assert host.ask("diff", "a", "b", *HOUR)["changed"] == 0
    found = host.ask("diff", "a", "c", *HOUR)
    assert [it["name"] for it in found["functions"] if it["changed"]] == ["find"]
    assert "1,600 samples" in output_of("diff", "a", "c", *HOUR)
