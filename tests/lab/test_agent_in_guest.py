"""The agent on its port: at rest, restarted, and told to withhold."""

import re
import subprocess

import pytest
from product import report
from rig import PLAIN, record, record_while, running, trace_alone

STATUS = "cat /proc/$(pidof virt-trace-agent)/status"


def start(lab, options=""):
    wait = "until ls -l /proc/$!/fd | grep -q vport; do sleep 0.1; done"
    lab.in_guest("plain", f"virt-trace-agent {options} >/dev/null 2>&1 & {wait}")


def stop(lab):
    lab.in_guest(
        "plain", "killall virt-trace-agent; while pidof virt-trace-agent; do sleep 0.1; done"
    )


def restart(lab, options=""):
    stop(lab)
    start(lab, options)


@pytest.mark.full
def test_at_rest_it_is_small_and_never_wakes(lab):
    record(lab, PLAIN, "--for 100ms")
    text = lab.in_guest("plain", f"sleep 2; {STATUS}; sleep 3; {STATUS}")
    before, after = re.findall(r"\nvoluntary_ctxt_switches:\s*(\d+)", text)
    assert before == after and int(re.findall(r"VmRSS:\s*(\d+)", text)[1]) < 8 << 10
    assert "perf_event" not in lab.in_guest("plain", "ls -l /proc/$(pidof virt-trace-agent)/fd")


def test_restarted_to_withhold_names_and_then_not(lab):
    lab.in_guest("plain", "echo user-names = no >/tmp/agent.conf")
    with running(lab, "plain", "castor") as (pid,):
        try:
            restart(lab, "--config /tmp/agent.conf")
            withheld = record_while(lab, PLAIN, [pid])
        finally:
            restart(lab)
        named = report(record_while(lab, PLAIN, [pid]))
    assert "castor_step" in {row["name"] for row in named["functions"]}
    result = report(withheld, "--process", pid)
    # A dump has pages of code in hex. Those come from RAM, and may hold any text.
    assert b"castor" not in subprocess.check_output(["sqlite3", withheld, ".dump"])
    assert "withhold" in result["warnings"][0]
    assert {None, "do_syscall_64"} <= {row["name"] for row in result["functions"]}
    assert result["decode_errors"] == 0


def test_an_agent_that_babbles_without_end(lab):
    port = lab.in_guest("plain", "readlink /proc/$(pidof virt-trace-agent)/fd/3").strip()
    stop(lab)
    babble = f"(exec 5>{port}; while :; do cat /dev/zero >&5; done) 2>/dev/null & echo $!"
    babbler = int(lab.in_guest("plain", babble))
    try:
        result = report(trace_alone(lab, PLAIN, "castor"))
    finally:
        lab.in_guest("plain", f"kill {babbler}; killall cat; until (: >{port}); do sleep 0.1; done")
        start(lab)
    assert re.search("sent too much|did not answer", result["warnings"][0])
    assert result["decode_errors"] == 0
    assert "do_syscall_64" in {row["name"] for row in result["functions"]}
