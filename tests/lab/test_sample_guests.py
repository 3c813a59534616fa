"""Sampling other guests, one after the other on a host with PT and five levels of paging."""

from collections import Counter

import pytest
from lab.guest import Guest
from lab.host import boot
from product import report
from rig import PROGRAMS, new_capture, perf_event_holders, record, running
from test_sample import FAST, assert_true_shares, assert_true_stacks, sample, started

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def lab():
    with boot(cpu="amd-la57", spare_mib=1024) as lab:
        yield lab


def test_five_levels_of_paging(lab):
    with started(lab, "la57") as guest:
        lab.in_guest(guest, "grep -w la57 /proc/cpuinfo")
        capture = sample(lab, guest, 4)
    assert_true_stacks(capture)
    assert_true_shares(capture)


@pytest.fixture(scope="module")
def steady(lab):
    lab.start_guests([Guest("web", files=[PROGRAMS / "steady"])])
    with running(lab, "web", "steady"):
        yield "web"


def test_samples_match_pt(lab, steady):
    def shares(options):
        times = Counter()
        for row in report(record(lab, steady, options))["functions"]:
            times[row["module"], row["name"]] += row["self_ns"]
        return Counter({key: ns / times.total() for key, ns in times.items()})

    traced = shares("--for 1s --over-budget")
    sampled = shares(f"--for 5s --method sample {FAST} --over-budget")
    print(f"The profiles match to {(traced & sampled).total():.1%}.")
    assert (traced & sampled).total() >= 0.9, (traced.most_common(8), sampled.most_common(8))


def test_auto_samples_while_pt_is_busy(lab, steady):
    job = lab.start("echo $$; exec perf stat -a -e intel_pt//")
    capture = new_capture(lab)
    try:
        lab.wait_until(lambda: bool(perf_event_holders(lab)) or job.done(), 120, "perf")
        assert not job.done(), job.stderr.read_text()
        done = lab.run(f"virt-trace record {steady} --for 500ms -o {capture}")
    finally:
        lab.run(f"kill -KILL {job.stdout.read_text().split()[0]}")
        job.wait()
    assert done.returncode == 0 and "another program is using Intel PT" in done.stderr
    assert report(capture)["method"] == "sample"
