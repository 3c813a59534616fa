"""The agent on its port: at rest, restarted, and told to withhold."""

import re
import subprocess

from product import report
from rig import PLAIN, record, running

STATUS = "cat /proc/$(pidof virt-trace-agent)/status"


def restart(lab, options=""):
    port = "ls -l /proc/$!/fd | grep -q vport"
    lab.in_guest(
        "plain",
        "killall virt-trace-agent; while pidof virt-trace-agent; do sleep 0.1; done; "
        f"virt-trace-agent {options} >/dev/null 2>&1 & until {port}; do sleep 0.1; done",
    )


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
            withheld = record(lab, PLAIN, "--for 1s")
        finally:
            restart(lab)
        named = report(record(lab, PLAIN, "--for 1s"))
    assert "castor_step" in {row["name"] for row in named["functions"]}
    result = report(withheld, "--process", pid)
    # A dump has pages of code in hex. Those come from RAM, and may hold any text.
    assert b"castor" not in subprocess.check_output(["sqlite3", withheld, ".dump"])
    assert "withhold" in result["warnings"][0]
    assert {None, "do_syscall_64"} <= {row["name"] for row in result["functions"]}
    assert result["decode_errors"] == 0
