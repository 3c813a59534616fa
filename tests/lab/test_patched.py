"""Code that changes in the window gets the right counts, or a gap."""

from collections import Counter

import pytest
from product import report
from rig import (
    PLAIN,
    PROGRAMS,
    assert_flow_is_true,
    compare_with_log,
    guest_of,
    logging,
    recording,
)

pytestmark = pytest.mark.kernels

FUNCTIONS = ("patched_one", "patched_two")


def true_calls(steps):
    """Of the steps in the window."""
    calls, target = Counter(), 0
    for step in steps.split():
        if step == "wait":
            calls.clear()
        calls[FUNCTIONS[target]] += 1000 * (step == "run")
        target ^= step in ("mem", "mprotect", "file")
    return +calls


def trace_steps(lab, vm, scripts, options=""):
    """Runs a process for each script. One that does not wait starts in the window. Returns the
    capture, and each script's pid."""
    guest = guest_of(vm)

    def start(script):
        return f"{PROGRAMS}/patched {script} & echo $!; "

    def await_file(pid, ending=""):
        there = f"[ -e /tmp/patched.{pid}{ending} ]"
        return f"until {there} || ! kill -0 {pid}; do read -t 0.1 <>/tmp/silence; done; :; "

    def finish(script, pid):
        return await_file(pid) if script.endswith("stay") else f"wait {pid}; "

    early = [script for script in scripts if "wait" in script]
    late = [script for script in scripts if script not in early]
    pids = lab.in_guest(
        guest, "".join(start(it) + await_file("$!", ".waits") for it in early)
    ).split()
    try:
        with recording(lab, vm, f"--buffer 64M {options}") as window:
            # Without an agent, a change shows only once the address space has been seen.
            line = "" if vm == PLAIN else "sleep 3; "
            line += "".join(f"kill -USR1 {pid}; {finish(it, pid)}" for it, pid in zip(early, pids))
            line += "".join(start(it) + finish(it, "$!") for it in late)
            pids += lab.in_guest(guest, line).split()
    finally:
        lab.in_guest(guest, "killall patched; rm -f /tmp/patched*")
    return window.capture, dict(zip(early + late, map(int, pids)))


def calls_in(result):
    calls = Counter()
    for row in result["functions"]:
        calls[row["name"]] += row["calls"] * (row["name"] in FUNCTIONS)
    return +calls


def assert_right_or_a_gap(result, truth, script):
    calls = calls_in(result)
    assert calls <= truth, script
    assert calls == truth or "no-code" in {gap["cause"] for gap in result["gaps"]}, script
    assert any("changed during the window" in warning for warning in result["warnings"]), script


def assert_each_right_or_a_gap(capture, pids):
    for script, pid in pids.items():
        result = report(capture, "--process", pid)
        assert_right_or_a_gap(result, true_calls(script), script)


def changes_by(how):
    return [
        f"wait run {how} run stay",
        f"wait run {how} run {how} run stay",
        f"{how} wait run {how} run {how} run stay",
        f"wait run {how} run",
        f"run {how} run stay",
        f"run {how} run {how} run",
    ]


@pytest.mark.parametrize("how", ["mem", "mprotect"])
def test_a_call_that_is_patched(lab, how):
    """Patched or put back, by a process that is old or new, and that stays or ends."""
    untouched = "wait run stay"
    capture, pids = trace_steps(lab, PLAIN, [untouched, *changes_by(how)])
    assert calls_in(report(capture, "--process", pids.pop(untouched))) == true_calls(untouched)
    assert_each_right_or_a_gap(capture, pids)


def test_a_uprobe_and_a_file_that_is_written(lab):
    steady = "mprotect wait run stay"
    scripts = [*changes_by("uprobe"), "copy wait run file run stay", "copy wait run file run"]
    capture, pids = trace_steps(lab, PLAIN, [steady, *scripts])
    assert calls_in(report(capture, "--process", pids.pop(steady))) == true_calls(steady)
    assert_each_right_or_a_gap(capture, pids)
    for script, pid in pids.items():
        rows = report(capture, "--process", pid)["functions"]
        assert "uprobe" not in script or "patched_one" not in {row["name"] for row in rows}, script


@pytest.mark.full
def test_under_user_scope(lab):
    scripts = [*changes_by("mprotect"), *changes_by("mem")[:3], *changes_by("uprobe")[:1]]
    assert_each_right_or_a_gap(*trace_steps(lab, PLAIN, scripts, "--scope user"))


def test_without_an_agent(lab):
    """The processes cannot be told apart by name, so the log of what ran is the judge."""
    scripts = ["run wait run stay", "copy wait run file run stay"]
    for how in ("mem", "mprotect"):
        scripts += [f"run {script}" for script in changes_by(how)[:3]] + changes_by(how)[3:]
    with logging(lab) as log:
        capture, _ = trace_steps(lab, "mute", scripts)
    (verdict,) = compare_with_log(capture, log, ["fast"])
    assert_flow_is_true(verdict, may_lack_code=True)
    result = report(capture, "--debug-dir", PROGRAMS)
    assert_right_or_a_gap(result, sum(map(true_calls, scripts), Counter()), scripts)
    assert calls_in(result)["patched_one"] >= 1000, "the first is untouched"


def test_without_an_agent_a_process_is_not_taken_for_the_next_on_its_root(lab):
    """These two are one program but for a call, and have the same addresses."""
    one, two = (f"{PROGRAMS}/{name} run" for name in ("patched", "patched-two"))
    with logging(lab) as log, recording(lab, "mute", "--buffer 64M") as window:
        lab.in_guest("mute", f"for i in 1 2 3; do {one}; {two}; done; ({one} stay &); sleep 1")
    lab.in_guest("mute", "killall patched; rm -f /tmp/patched*")
    (verdict,) = compare_with_log(window.capture, log, ["fast"])
    assert_flow_is_true(verdict, may_lack_code=True)
    calls = calls_in(report(window.capture, "--debug-dir", PROGRAMS))
    assert 1000 <= calls["patched_one"] <= 4000 and calls["patched_two"] <= 3000


@pytest.mark.parametrize("vm", [PLAIN, "mute"], ids=["agent", "no-agent"])
def test_a_program_that_leaves_nothing_behind(lab, vm):
    """It starts and ends in the window, and its file is deleted. No other test runs its original
    under an agent, which would then know that."""
    with recording(lab, vm, "--buffer 64M") as window:
        lab.in_guest(
            guest_of(vm),
            f"cp {PROGRAMS}/patched-two /tmp/brief; /tmp/brief run anonymous nap run nap; "
            "rm /tmp/brief",
        )
    rows = report(window.capture, "--debug-dir", PROGRAMS)["functions"]
    (called,) = [row for row in rows if row["name"] == "patched_two"]
    assert called["calls"] == 1000
    assert (called["pid"] is None) == (vm == "mute")
    # Other processes have the same root before and after it.
    assert 1000 * 5 in [
        row["instructions"]
        for row in rows
        if (row["cr3"], row["pid"]) == (called["cr3"], called["pid"])
        and row["unknown"] in ("anonymous-code", "no-map")
    ]


@pytest.mark.full
@pytest.mark.parametrize("how", ["mprotect", "mem"])
@pytest.mark.parametrize("vm", [PLAIN, "mute"], ids=["agent", "no-agent"])
def test_code_that_changes_in_programs_that_end_slowly(lab, vm, how):
    """Looks fall before, between and after the changes. A write through /proc/PID/mem puts all
    processes in doubt, so it has a window of its own."""
    scripts = [f"run nap run {how} run", f"run nap {how} run {how} run nap"]
    if how == "mprotect":
        scripts += [f"anonymous nap run nap store run {it}" for it in ("", "nap store run nap")]
        scripts += [f"copy run nap run file run {it}" for it in ("", "nap run file run nap")]
    with logging(lab) as log, recording(lab, vm, "--buffer 64M") as window:
        starts = "".join(f"{PROGRAMS}/patched {script} & " for script in scripts)
        lab.in_guest(guest_of(vm), f"({starts} wait)")
    lab.in_guest(guest_of(vm), "rm -f /tmp/patched*")
    (verdict,) = compare_with_log(window.capture, log, ["fast"])
    assert_flow_is_true(verdict, may_lack_code=True)
