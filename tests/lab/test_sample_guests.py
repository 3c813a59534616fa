"""Sampling other guests, one after the other on a host with five levels of paging."""

import pytest
from lab.guest import Guest
from lab.host import boot
from rig import PROGRAMS, record
from test_sample import FAST, assert_true_stacks, busy

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def lab():
    with boot(cpu="amd-la57", spare_mib=1024) as lab:
        yield lab


@pytest.mark.parametrize(
    "name, options, proof",
    [
        ("la57", {}, "grep -w la57 /proc/cpuinfo"),
        ("pti", {"kernel": "6.1", "kernel_options": "no5lvl pti=on"}, "grep -w pti /proc/cpuinfo"),
    ],
    ids=["la57", "pti"],
)
def test_stacks_are_true(lab, name, options, proof):
    lab.start_guests([Guest(name, files=[PROGRAMS / "sampled"], vcpus=2, **options)])
    try:
        lab.in_guest(name, proof)
        with busy(lab, name):
            capture = record(lab, name, f"--for 3s --method sample {FAST}")
    finally:
        lab.check(f"virsh destroy {name}")
    assert_true_stacks(capture)
