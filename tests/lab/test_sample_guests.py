"""Sampling other guests, one after the other on a host with PT and five levels of paging."""

import json
import re
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import pairwise, takewhile

import pytest
from lab.guest import Guest
from lab.host import boot
from product import report
from rig import PROGRAMS, new_capture, record, recording, running
from test_sample import (
    FAST,
    SEED,
    assert_true_shares,
    assert_true_stacks,
    names,
    sample,
    stacks_of,
    started,
)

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


def traced_callers(capture):
    """For each function, all that PT has seen beneath it on a stack."""
    paths, callers = {None: set()}, defaultdict(set)
    for node in report(capture, "--tree", "--process", "sampled")["tree"]:
        callers[node["name"]] |= paths[node["parent"]]
        paths[node["id"]] = paths[node["parent"]] | {node["name"]}
    return callers


def test_callers_in_libc_and_the_kernel_are_those_that_pt_sees(lab):
    """The program's loop makes the same calls each time. Interrupts and switches do not. In PT's
    tree, a thunk gives its place to what it leads to."""

    def is_of_the_loop(name):
        return not re.match(
            r"asm_|irq_entries|error_|common_interrupt|native_i|swapgs|_*schedule", name
        )

    with started(lab, "both", vcpus=1) as guest:
        with running(lab, guest, f"sampled 1 {SEED}") as pids, recording(lab, guest) as window:
            lab.let_run(guest, *pids, ticks=100)
        capture = sample(lab, guest, 8, program=f"sampled 1 {SEED}", threads=1)
    callers, pairs = traced_callers(window.capture), set()
    for stack in map(names, stacks_of(capture, "--process", "sampled")):
        # These have aliases, of which the agent and guest RAM give different ones.
        stack = [
            re.sub("^__do_sys_(gettid|getpid|rt_sigreturn)", r"__x64_sys_\1", it or "")
            for it in stack
        ]
        named = [name for name in stack if name and not re.search(r"\+0x|^srso_|thunk", name)]
        if "work" in named:
            pairs |= set(pairwise(takewhile(is_of_the_loop, named[named.index("work") :])))
    checked = {pair for pair in pairs if pair[1] in callers}
    print(f"{len(checked)} of {len(pairs)} calls are checked.")
    assert len(checked) >= max(30, 0.9 * len(pairs)), pairs - checked
    false = [pair for pair in checked if pair[0] not in callers[pair[1]]]
    assert not false, str(false)


@pytest.fixture(scope="module")
def steady(lab):
    lab.start_guests([Guest("web", files=[PROGRAMS / "steady"])])
    with running(lab, "web", "steady"):
        yield "web"


@contextmanager
def traced_by_another(lab, guest):
    vms = json.loads(lab.check("virt-trace list --json"))["vms"]
    tid = next(vm["threads"][0]["tid"] for vm in vms if vm["name"] == guest)
    pmu = "$(</sys/bus/event_source/devices/intel_pt/type)"
    job = lab.start(f"echo $$; exec {PROGRAMS}/keep-tracing {pmu} {tid}")
    lab.wait_until(lambda: "tracing\n" in job.stderr.read_text() or job.done(), 120, "a trace")
    assert not job.done(), job.stderr.read_text()
    try:
        yield
    finally:
        lab.run(f"kill {job.stdout.read_text()}")
        job.wait()


def test_samples_match_pt(lab, steady):
    """While it traces, the emulator runs some instructions many times slower than others. So PT is
    on for the samples too, or they would be of another workload."""

    def shares(options):
        times = Counter()
        for row in report(record(lab, steady, options))["functions"]:
            times[row["module"], row["name"]] += row["self_ns"]
        return Counter({key: ns / times.total() for key, ns in times.items()})

    with traced_by_another(lab, steady):
        sampled = shares(f"--for 15s --method sample {FAST} --over-budget")
    traced = shares("--for 5s --over-budget")
    print(f"The profiles match to {(traced & sampled).total():.1%}.")
    assert (traced & sampled).total() >= 0.9, (traced.most_common(8), sampled.most_common(8))


def test_auto_samples_while_pt_is_busy(lab, steady):
    capture = new_capture(lab)
    with traced_by_another(lab, steady):
        done = lab.run(f"virt-trace record {steady} --for 500ms -o {capture}")
    assert done.returncode == 0 and "another program is using Intel PT" in done.stderr
    assert report(capture)["method"] == "sample"
