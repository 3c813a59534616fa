"""The reproducers of QEMU's bugs that qemu-patches/ fixes. Without its patch, each ends in a dead
host, a dead guest or a SIGILL."""

import time

import pytest
from rig import PROGRAMS, assert_healthy, pinned, running


@pytest.mark.full
def test_fxrstor_on_one_cpu_leaves_the_other_alone(lab):
    with pinned(lab, "web", 0), running(lab, "web", "taskset 1 helper exits"):
        done = lab.run(f"taskset -c 1 timeout 10 {PROGRAMS}/helper fxrstor")
    assert done.returncode == 124
    assert_healthy(lab, "web")


def test_xsetbv_is_intercepted(lab):
    assert lab.in_guest("web", f"{PROGRAMS}/helper avx; echo $?").strip() == "0"
    assert_healthy(lab, "web")


@pytest.mark.full
def test_injected_interrupt_survives_a_kick(lab):
    with running(lab, "web", "castor", "castor"), running(lab, "plain", "castor"):
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            lab.qmp("stop")
            lab.qmp("cont")
    assert_healthy(lab, "web")
    assert_healthy(lab, "plain")


@pytest.mark.full
def test_the_kernel_patches_code_that_another_cpu_runs(lab):
    """The switch is a static key in the scheduler. Starting a first VM sets such keys too."""
    switch = "/proc/sys/kernel/sched_schedstats"
    flips = f"for _ in $(seq 500); do echo 1 >{switch}; echo 0 >{switch}; done"
    pipe = "taskset -c 1 dd bs=1 status=none"
    switching = f'{pipe} if=/dev/zero > >({pipe} of=/dev/null) & trap "kill $!" EXIT'
    assert lab.run(f"{switching}; taskset -c 0 sh -ec '{flips}'", 120).returncode == 0
    assert_healthy(lab, "web")
