"""Call stacks and threads, against what a guest's program logs of itself."""

import re
from collections import Counter

import pytest
from product import output_of, report
from rig import PLAIN, PROGRAMS, quirks, recording, run_and_stay, running, tidy


def trace_stacks(host, options):
    """Returns a capture, and how often each thread had each stack."""
    start = f"mkfifo /tmp/log; {PROGRAMS}/stacks >/tmp/log & echo $! >>/tmp/staying"
    host.in_guest("web", f"{start}; exec 4</tmp/log; rm /tmp/log; read -r _ <&4")
    with recording(host, "web", options) as window:
        log = host.in_guest("web", "kill -USR1 $!; while read -r it <&4; do echo $it; done")
    tidy(host, "web")
    lines = re.findall(r"(\d+) (\d+) (\S+)", log)
    return window.capture, {(int(tid), stack): int(count) for tid, count, stack in lines}


@pytest.fixture(scope="module")
def stacks(host):
    return trace_stacks(host, "--buffer 64M")


def with_paths(tree):
    """Each node, and the names from its root down to it."""
    paths = {None: ()}
    for node in tree:
        paths[node["id"]] = (*paths[node["parent"]], node["name"] or "")
        yield node, paths[node["id"]]


def probed_stacks(capture, *options):
    counts = Counter()
    for node, path in with_paths(report(capture, "--tree", "--by", "thread", *options)["tree"]):
        if node["name"] == "st::probe()":
            own = [re.match(r"st::(\w+)\(.*\)$", name) for name in path]
            counts[node["tid"], ";".join(match[1] for match in own if match)] += node["calls"]
    return counts


@pytest.mark.parametrize("options", ["--jobs 1", "--jobs 3", "--engine libipt"])
def test_each_threads_tree_is_its_log(stacks, options):
    capture, log = stacks
    assert len({tid for tid, _ in log}) == 8 and len(log) > 8 * 15
    assert probed_stacks(capture, *options.split()) == log


@pytest.mark.full
def test_the_same_with_injected_interrupts_and_fine_timing(lab):
    with quirks(lab, "direct-injection", "deferred-tip", "long-tnt"):
        capture, log = trace_stacks(lab, "--buffer 128M --timing fine")
    assert probed_stacks(capture) == log


def test_the_program_did_all_that_it_is_meant_to(stacks):
    """Or else the log would prove little."""
    capture, log = stacks
    nodes = list(with_paths(report(capture, "--tree", "--process", "stacks")["tree"]))
    kinds = {(node["name"], node["kind"]) for node, _ in nodes}
    assert {("st::tail_inner()", "jump"), ("st::on_signal(int)", "signal")} <= kinds
    assert {
        ("asm_exc_page_fault", "trap"),
        ("asm_sysvec_apic_timer_interrupt", "interrupt"),
    } <= kinds
    pairs = {path[-2:] for _, path in nodes}
    for caller, callee in (
        ("st::leaves_the_cpu(int)", "exact_library@plt"),
        ("st::leaves_the_cpu(int)", "exact_library"),
        ("st::through_pointer(int)", "__x86_indirect_thunk_rax"),
        ("st::through_pointer(int)", "st::through_pointer(int)"),
        ("st::through_pointer(int)", "__x86_return_thunk"),
    ):
        assert (caller, callee) in pairs
    for vcpu in (0, 1):
        rows = report(capture, "--by", "thread", "--vcpu", vcpu, "--under", "st::probe")["threads"]
        assert {row["tid"] for row in rows} == {tid for tid, _ in log}


def test_frames_from_before_the_window_are_marked(stacks):
    tree = report(stacks[0], "--tree", "--by", "thread", "--process", "stacks")["tree"]
    own = [node for node in tree if (node["name"] or "").startswith("st::")]
    inferred = Counter(node["name"] for node in own if node["inferred"])
    assert inferred == {"st::thread(void*)": 8, "st::works()": 8, "st::waits()": 8}


def test_idle_and_kernel_threads_are_their_own(stacks):
    rows = report(stacks[0])["functions"]
    owners = {
        name: {row["process"] for row in rows if row["name"] == name}
        for name in ("do_idle", "smpboot_thread_fn", "rcu_gp_kthread", "worker_thread")
    }
    assert owners["do_idle"] == {"swapper"} and owners["smpboot_thread_fn"]
    for process in set().union(*owners.values()):
        assert re.match("swapper|migration/|ksoftirqd/|rcu_|kworker/|cpuhp/", process)
    assert {row["module"] for row in rows if row["process"] == "swapper"} == {"[kernel]"}
    assert "do_idle" not in output_of("dump", stacks[0], "--instructions", "--process", "stacks")


def test_dump_has_each_call(stacks):
    capture, log = stacks
    text = output_of("dump", capture, "--calls", "--process", "stacks")
    tids = Counter(map(int, re.findall(r" stacks +(\d+) +(?:call|jump) st::probe", text)))
    assert tids == {tid: sum(n for key, n in log.items() if key[0] == tid) for tid, _ in log}


def slowest_causes(lab):
    with recording(lab, PLAIN) as window:
        measured_ns = int(run_and_stay(lab, "plain", "helper timed 20"))
    tidy(lab, "plain")
    calls = report(window.capture, "--slowest", "timed_work", "--top", 0)["slowest"]
    assert len(calls) == 20 and all(call["complete"] for call in calls)
    assert sum(call["wall_ns"] for call in calls) == pytest.approx(measured_ns, rel=0.05)
    return sum((Counter(call["ns_by_cause"]) for call in calls), Counter()), measured_ns


def test_a_slow_call_shows_the_neighbour_on_the_host(lab):
    with running(lab, "mute", "stranger"):
        causes, measured_ns = slowest_causes(lab)
    assert causes["host-preempted"] > measured_ns / 10
    assert causes["guest-blocked"] > 20 * 4e6, "it sleeps for 5 ms"


def test_a_slow_call_shows_the_rival_in_the_guest(lab):
    with running(lab, "plain", "castor", "pollux"):
        causes, measured_ns = slowest_causes(lab)
    assert causes["guest-preempted"] > measured_ns / 10
