import itertools
import time

import pytest
from product import report
from rig import COMPLAINTS, PLAIN, assert_healthy, record, running

FORKER = "sh -c 'while :; do /busybox/true; : $((x + 1)); done'"


@pytest.mark.full
def test_five_minutes_of_tracing(lab):
    settings = itertools.product(["", "--buffer 64K"], ["thread", "core"], ["web", PLAIN])
    deadline = time.monotonic() + 300
    with running(lab, "web", "castor", "pollux", FORKER), running(lab, "plain", "castor", FORKER):
        for buffer, mode, vm in itertools.cycle(list(settings)):
            # Long enough for each process to get a turn, with three vCPUs on two emulated CPUs.
            capture = record(lab, vm, f"--for 1s --mode {mode} {buffer}")
            assert "castor_step" in {row["name"] for row in report(capture)["functions"]}
            capture.unlink()
            if time.monotonic() > deadline:
                break
    assert_healthy(lab, "web")
    assert_healthy(lab, "plain")
    assert lab.run(COMPLAINTS).stdout == ""
