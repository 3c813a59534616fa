import itertools
import time

import pytest
from product import report
from rig import PLAIN, record, running
from test_emulator import COMPLAINTS, assert_healthy

FORKER = "sh -c 'while :; do /busybox/true; : $((x + 1)); done'"


@pytest.mark.full
def test_five_minutes_of_tracing(lab):
    settings = itertools.product(["", "--buffer 64K"], ["thread", "core"], ["web", PLAIN])
    named = []
    deadline = time.monotonic() + 300
    with running(lab, "web", "castor", "pollux", FORKER), running(lab, "plain", "castor", FORKER):
        for buffer, mode, vm in itertools.cycle(list(settings)):
            capture = record(lab, vm, f"--for 300ms --mode {mode} {buffer}")
            result = report(capture)
            assert result["instructions"] > 0
            # With more vCPUs than CPUs, a window can end before a given process has had its turn.
            named.append("castor_step" in {row["name"] for row in result["functions"]})
            capture.unlink()
            if time.monotonic() > deadline:
                break
    assert len(named) >= 8 and sum(named) >= len(named) / 2
    assert_healthy(lab, "web")
    assert_healthy(lab, "plain")
    assert lab.run(COMPLAINTS).stdout == ""
