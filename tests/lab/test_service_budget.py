"""Background profiling, and the limits that it and requests keep to."""

import re
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest
from product import assert_error, report
from rig import PLAIN, PROGRAMS, perf_event_holders, pinned, record, running
from service import MEMBER, ONCALL, ROOMY, ROOT, await_budget, recording_of, result_of

PHASED_PERIOD_S = 2.6


@contextmanager
def hogging(lab, cpu, count):
    pids = lab.check(f"taskset -c {cpu} {PROGRAMS}/castor >/dev/null 2>&1 & echo $!; " * count)
    try:
        yield
    finally:
        lab.check(f"kill {' '.join(pids.split())}")


def shares(result):
    counts = Counter()
    for row in result["functions"]:
        counts[row["module"], row["name"]] += row["instructions"] / result["instructions"]
    return counts


def assert_hog_is_felt(lab, daemon):
    """Without the ends of rounds, whose decoding is itself a hog on the emulated host."""
    daemon.start(
        f"{ROOMY}memory = 2M\nround = 5m\nslot = 500ms\n[vm plain]\nprofile = yes\nmethod = pt"
    )
    await_budget(daemon, "plain", "calm", lambda it: it["share"] and it["backoff"] < 3)
    with hogging(lab, 1, 6):
        floor = await_budget(daemon, "plain", "the floor", lambda it: it["backoff"] == 3)
        await_budget(daemon, "plain", "a window", lambda it: it["windows"] > floor["windows"])
    assert floor["why"] in ("pressure", "memory") and 0 < floor["share"] <= 0.05 / 8
    await_budget(daemon, "plain", "a return", lambda it: it["share"] >= 0.05 / 4)


@pytest.mark.full
def test_three_busy_vms_share_a_small_memory(lab, daemon):
    programs = {"web": "castor", "plain": "pollux", "mute": "stranger"}
    with ExitStack() as stack:
        for guest, program in programs.items():
            stack.enter_context(running(lab, guest, program))
        daemon.start(
            f"{ROOMY}memory = 2M\nround = 6s\nslot = 2s\n[vm *]\nprofile = yes\nmethod = pt"
        )
        watcher = lab.start(f"{PROGRAMS}/mapped {daemon.pid}")
        for vm in programs:
            await_budget(daemon, vm, "windows", lambda it: it["windows"] >= 2)
        await_budget(daemon, "plain", "a round", lambda it: it["state"] == "sampling")
        assert daemon.ask(ROOT, recording_of("plain"))["raw_bytes"]
        assert all("windows" in it for it in daemon.audit() if it["event"] == "failure")
        assert daemon.ask(ROOT, "budget")["memory_limit_bytes"] == 2 * 2**20
        assert re.search(r"^plain +\w+ +1 ", daemon.run(ROOT, "budget").stdout, re.M)
        assert daemon.stop().returncode == 0
        assert 2**18 < int(watcher.wait().stdout.split()[-1]) <= 2 * 2**20
        assert "cannot profile" not in daemon.log()
        assert_hog_is_felt(lab, daemon)


@pytest.mark.full
@pytest.mark.parametrize("vm", ["plain", "mute"], ids=["agent", "memory"])
def test_a_request_does_not_wait_for_a_round_to_run_out(lab, daemon, vm):
    """The round has what the request needs. tests/bench/budget times the wait."""

    def ends():
        return [it for it in daemon.audit() if "windows" in it]

    with running(lab, "plain", "pollux"), running(lab, "mute", "stranger"):
        daemon.start(
            f"{ROOMY}memory = 512K\nround = 5m\nslot = 2s\n[vm plain]\nprofile = yes\nmethod = pt"
        )
        await_budget(daemon, "plain", "a window", lambda it: it["windows"])
        assert not ends()
        result = daemon.ask(ROOT, recording_of(vm))
        lab.wait_until(ends, 120, "the end of the round")
    end = ends()[0]
    halfway_ns = end["windows"][0]["start_unix_ns"] + 150e9
    assert result["raw_bytes"] and result["start_unix_ns"] < halfway_ns
    assert max(it["start_unix_ns"] for it in end["windows"]) < result["start_unix_ns"]
    assert vm != "plain" or "pre-empted" in end["cause"]


@pytest.mark.full
def test_a_twentieth_of_the_time_gives_the_whole_profile(lab, daemon):
    with running(lab, "plain", "phased"):
        whole = report(record(lab, PLAIN, f"--for {2 * PHASED_PERIOD_S}s"))
        daemon.start(f"{ROOMY}slot = 250ms\nround = 5m\n[vm plain]\nprofile = yes")
        budget = await_budget(daemon, "plain", "windows", lambda it: it["windows"] >= 200)
        sampled = daemon.ask(ROOT, "report plain --since -10m")
    truth, estimate = shares(whole), shares(sampled)
    match = 1 - sum(abs(truth[key] - estimate[key]) for key in truth | estimate) / 2
    print(f"{match:.1%} from {sampled['windows']} windows, {sampled['coverage']:.1%} of the time")
    assert match >= 0.95 and whole["coverage"] > 0.99 and budget["share"] <= 0.05
    assert sampled["estimated"] and sampled["decode_errors"] == 0
    assert sampled["instructions"] == sum(row["instructions"] for row in sampled["functions"])
    for row in sampled["functions"][:3]:
        assert (row["process"], row["name"][:7]) == ("phased", "phased_")
        assert abs(row["share"] - truth[row["module"], row["name"]]) < row["share_error"] < 0.1

    (logged,) = (it for it in daemon.audit() if it["event"] == "capture" and it.get("background"))
    assert len(logged["windows"]) == sampled["windows"]
    starts = [it["start_unix_ns"] for it in logged["windows"]]
    pauses = [later - start for start, later in zip(starts, starts[1:])]
    assert min(pauses) < 125e6 and max(pauses) > 375e6, "windows start at random"


def test_core_mode_on_a_cpu_of_its_own_until_a_request_needs_threads(lab, daemon):
    with pinned(lab, "web", 0, 0), pinned(lab, "mute", 0, usual="1"):
        with running(lab, "plain", "pollux"):
            daemon.start(f"{ROOMY}round = 5m\n[vm plain]\nprofile = yes")
            await_budget(daemon, "plain", "windows", lambda it: it["windows"] >= 3)
            assert daemon.ask(ROOT, "budget")["mode"] == "core"
            result = daemon.ask(ROOT, "report plain")
            await_budget(daemon, "plain", "a round", lambda it: it["state"] == "sampling")
            assert daemon.ask(ROOT, recording_of("mute --mode thread"))["mode"] == "thread"
    assert result["functions"][0]["name"] == "pollux_step" and result["decode_errors"] == 0


def test_rounds_obey_consent_and_pause(lab, spare, daemon):
    lab.check("virsh start spare")
    grants = "[vm web]\nallow = kernel\ngroups = oncall\nprofile = yes\n[vm spare]\nprofile = yes\n"
    with running(lab, "web", "castor"):
        daemon.start(f"{ROOMY}round = 5m\n{grants}allow = host")
        await_budget(daemon, "web", "windows", lambda it: it["windows"] >= 3)
        daemon.ask(MEMBER, recording_of("web"))
        assert "failure" not in {it["event"] for it in daemon.audit()}
        assert_error(daemon.run(MEMBER, "report web"), 3, "'groups'")
        result = daemon.ask(ONCALL, "report web --by module")
    assert {row["module"] for row in result["modules"]} >= {"[kernel]"}
    assert not any("castor" in str(row) for row in result["functions"])
    assert daemon.budget()["spare"]["why"] == "consent" and not daemon.budget()["spare"]["windows"]
    assert_error(daemon.run(ROOT, "report nobody"), 1, "no profile")
    assert [it["scope"] for it in daemon.captures()] == ["host"]
    first = daemon.ask(ONCALL, "captures list --rounds")["captures"][0]
    alone = daemon.ask(ONCALL, f"report @{first['id']}")
    assert "between-windows" in {gap["cause"] for gap in alone["gaps"]} and alone["coverage"] < 0.5

    await_budget(daemon, "web", "a round", lambda it: it["state"] == "sampling")
    daemon.ask(ROOT, "pause")
    assert not perf_event_holders(lab)
    await_budget(daemon, "web", "its reason", lambda it: it["why"] == "paused")


def test_a_request_is_held_to_the_overhead_also_across_a_restart(lab, spare, daemon):
    """At this cost, the overhead allows 0.6 s in a minute."""
    lab.check("virsh start spare")
    daemon.write("overhead = 1%\npt-cost = 100%\nswitch-cost = 0us\nslot = 10s")
    assert_error(daemon.run(ROOT, recording_of("spare --for 1s")), 3, "--for 600ms", "1.7%")
    daemon.start()
    daemon.ask(ROOT, recording_of("spare --for 400ms"))
    daemon.stop("KILL")
    daemon.start()
    assert_error(daemon.run(ROOT, recording_of("spare --for 400ms")), 3, "--over-budget")
    refused = daemon.run(ROOT, recording_of("mute --mode core --for 400ms"))
    assert_error(refused, 3, "another VM on its CPUs")
    daemon.ask(ROOT, recording_of("spare --for 400ms --scope host"))
    result_of(daemon.begin(ROOT, "spare --for 400ms --over-budget"))
    assert [it["over_budget"] for it in daemon.audit() if it["event"] == "capture"][1:] == [0, 1]
