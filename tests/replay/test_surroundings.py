"""The survey of `why` on a large host. The truth is the replay's schedule."""

import json

import pytest
from lab.replay import Replay, Vcpu

N_VCPUS, BUSY = 120, 0.7


def test_why_follows_128_cpus_through_more_events_than_it_holds(tmp_path):
    """A vCPU and its sibling run for most of each 10 ms, one a little after the other."""
    with Replay(tmp_path, [Vcpu(exits_per_s=200, busy=BUSY)] * N_VCPUS, cpus=128, smt=True) as host:
        done = host.run("why", host.vm, "--scope", "host", "--for", "2s", "--json")
    answer = json.loads(done.stdout)
    together_ns = (BUSY - 1 / N_VCPUS) * answer["window_ns"]
    assert answer["warnings"] == [] and len(answer["vcpus"]) == N_VCPUS
    for vcpu in answer["vcpus"]:
        (sibling,) = vcpu["siblings"]
        assert (sibling["type"], sibling["ns"]) == ("self", pytest.approx(together_ns, abs=3e6))
