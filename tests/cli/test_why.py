"""The rules of `why`, on hosts that the lab cannot be. Exit reasons are the kernel's headers'."""

import json
import re
import shutil
from pathlib import Path

import pytest
from checksums import editing
from product import assert_error, output_of, virt_trace

HEADERS = Path("/usr/include/x86_64-linux-gnu/asm")
VMX = {
    name: int(number)
    for name, number in re.findall(
        r"#define EXIT_REASON_(\w+)\s+(\d+)", (HEADERS / "vmx.h").read_text()
    )
}
SVM = {
    name: int(number, 16)
    for name, number in re.findall(
        r"#define SVM_EXIT_(\w+)\s+(0x\w+)", (HEADERS / "svm.h").read_text()
    )
}
KERNEL = 0xFFFFFFFF81000000 - 2**64
MS = 10**6
HOLDERS = [
    (1, "vm", "greedy", "u-1"),
    (2, "idle", None, None),
    (3, "process", "b\x1bd", None),
    (4, "tracer", None, None),
]


@pytest.fixture
def ask(capture, tmp_path):
    """A window of one second, with a tick to the nanosecond. Each vCPU repeats a cycle of states,
    which are pairs of an event and its length; an exit has its reason for a name."""

    def ask(*cycles, isa="vmx", readings=(), siblings=(), options=(), text=False, at="slowpath"):
        path = shutil.copy(capture, tmp_path / "why.vtrace")
        meta = dict(source="record", scope="kernel", without_pt="none.", isa=isa)
        meta.update(begin_tsc=MS, end_tsc=1001 * MS, tsc_hz=10**9)
        with editing(path) as db:
            db.executescript("DELETE FROM meta; DELETE FROM chunks; DELETE FROM streams")
            db.executemany("INSERT INTO meta VALUES (?, ?)", meta.items())
            db.execute("INSERT INTO modules VALUES (9, '[kernel]', NULL)")
            db.execute("INSERT INTO maps VALUES (0, ?, -1, 0, 9)", (KERNEL,))
            db.execute("INSERT INTO symbols VALUES (9, ?, 16, ?)", (KERNEL, at))
            db.executemany("INSERT INTO holders VALUES (?, ?, ?, ?)", HOLDERS)
            db.executemany("INSERT INTO siblings VALUES (0, ?, ?)", siblings)
            spans = [(None, None, name, 1000 * MS) for name in ("span_ns", "disk_span_ns")]
            db.executemany("INSERT INTO readings VALUES (?, ?, ?, ?)", [*spans, *readings])
            for vcpu, cycle in enumerate(cycles):
                db.execute("INSERT INTO streams VALUES (?)", (vcpu,))
                add_cycle(db, vcpu, cycle)
        if text:
            return output_of("why", path, *options)
        return json.loads(output_of("why", path, "--json", *options))

    return ask


def add_cycle(db, vcpu, cycle):
    tsc = MS
    while cycle and tsc < 1001 * MS:
        for what, length, *holder in cycle:
            event = ("exit", what, KERNEL) if isinstance(what, int) else (what, None, None)
            if what != "woken":
                db.execute("INSERT INTO host_events VALUES (?, ?, ?, 0, ?, ?)", (vcpu, tsc, *event))
            if holder:
                db.execute(
                    "INSERT INTO waits VALUES (?, ?, ?, 0, ?)", (vcpu, tsc, tsc + length, *holder)
                )
            tsc += length


def brief(answer):
    return [(it["kind"], round(it["share"], 2), it["culprit"]["name"]) for it in answer["findings"]]


def shares(answer):
    times = answer["vcpus"][0].items()
    return {key[:-3]: round(ns / 1e9, 2) for key, ns in times if key.endswith("_ns") and ns}


BUSY = [("entry", 10 * MS), (VMX["MSR_WRITE"], 0)]
IDLE = [("entry", MS), (VMX["HLT"], MS), ("switch-out", 98 * MS), ("switch-in", 0)]


def preempted(running_ms, *waits):
    first, *rest = [("woken", ms * MS, holder) for ms, holder in waits]
    start = [("entry", running_ms * MS), (VMX["MSR_WRITE"], 0)]
    return [*start, ("preempted", *first[1:]), *rest, ("switch-in", 0)]


def test_every_reason_has_the_name_that_the_kernel_gives_it(ask):
    for isa, numbers in (("vmx", VMX), ("svm", SVM)):
        table = (HEADERS / f"{isa}.h").read_text()
        listed = re.findall(r'\{ (?:EXIT_REASON|SVM_EXIT)_(\w+),\s*"(.*)" \}', table)
        names = {numbers[key]: name for key, name in listed if key in numbers} | {0x7777: "0x7777"}
        cycle = [state for number in names for state in (("entry", MS), (number, MS))]
        found = {it["reason"] for it in ask(cycle, isa=isa)["vcpus"][0]["exits"]}
        assert len(names) > 50 and found == set(names.values())


@pytest.mark.parametrize(
    "reason, culprit", [("EXTERNAL_INTERRUPT", "host"), ("PREEMPTION_TIMER", "guest")]
)
def test_the_preemption_timer_is_the_guests_own(ask, reason, culprit):
    findings = ask([("entry", 100_000), (VMX[reason], 100_000)])["findings"]
    (finding,) = [it for it in findings if it["kind"] == "exits"]
    assert (finding["reason"], finding["culprit"]["type"]) == (reason, culprit)
    assert "slowpath" not in finding["summary"]
    assert ("the guest's own timer" in finding["summary"]) == (culprit == "guest")


def test_the_flags_of_a_vmx_reason_are_not_part_of_it(ask):
    (finding,) = ask([("entry", MS), (VMX["EPT_MISCONFIG"] | 1 << 27, 3 * MS)])["findings"]
    assert (finding["reason"], finding["share"], finding["per_s"]) == ("EPT_MISCONFIG", 0.75, 250)


@pytest.mark.parametrize("isa, halt, other", [("vmx", "HLT", "CPUID"), ("svm", "HLT", "IOIO")])
def test_a_sleep_is_a_halt_only_after_one(ask, isa, halt, other):
    numbers = VMX if isa == "vmx" else SVM
    asleep = [("switch-out", 30 * MS), ("woken", 5 * MS, 1), ("switch-in", MS)]
    cycle = [("entry", 9 * MS), (numbers[halt], 4 * MS), *asleep]
    cycle += [("entry", 11 * MS), (numbers[other], 4 * MS), *asleep]
    answer = ask(cycle, isa=isa)
    expected = dict(guest=0.2, hypervisor=0.05, waiting=0.1, blocked=0.3, halted=0.35)
    assert shares(answer) == expected
    assert brief(answer) == [("blocked", 0.3, None), ("neighbour", 0.1, "greedy")]


def test_a_vcpu_with_no_events(ask):
    assert shares(ask([])) == dict(halted=1)
    assert shares(ask([], readings=[(0, None, "running_ns", 999 * MS)])) == dict(guest=1)
    assert shares(ask([], readings=[(0, None, "blocked_at_start", 1)])) == dict(blocked=1)


def test_no_finding_when_busy_or_idle(ask):
    assert ask(BUSY, IDLE)["findings"] == []
    assert ask([("entry", 3 * MS), (VMX["MSR_WRITE"], MS)])["findings"] == []
    assert ask([("entry", MS), (VMX["EXTERNAL_INTERRUPT"], 4 * MS), *BUSY])["findings"] == []
    assert ask(BUSY, text=True).startswith("No finding")


@pytest.mark.parametrize("isa", ["vmx", "svm"])
def test_pause_loop_exits_are_spinning(ask, isa):
    pause = VMX["PAUSE_INSTRUCTION"] if isa == "vmx" else SVM["PAUSE"]
    write = VMX["MSR_WRITE"] if isa == "vmx" else SVM["MSR"]
    spinner = [("entry", 75_000), (pause, 25_000)] * 9 + [("entry", 100_000), (write, 0)]
    holder = [("entry", 60 * MS), (write, 0), ("preempted", 40 * MS, 1), ("switch-in", 0)]
    answer = ask(spinner, holder, isa=isa)
    assert brief(answer) == [("spinning", 0.9, "slowpath"), ("neighbour", 0.4, "greedy")]
    spin = answer["findings"][0]
    assert (spin["other_vcpu"], spin["per_s"], spin["hang"]) == (1, 9000, False)
    assert spin["overlap"] == pytest.approx(0.36)


def spinner_for(ms):
    """It spins from the window's start, with 2,000 pause-loop exits a second."""
    spin = [("entry", 100_000), (VMX["PAUSE_INSTRUCTION"], 400_000)] * 2 * ms
    return [*spin, ("entry", 1000 * MS)]


def test_the_longest_spin_is_compared_with_every_vcpu(ask):
    def waiter(since_ms, ms):
        wait = [(VMX["MSR_WRITE"], 0), ("preempted", ms * MS, 1), ("switch-in", 0)]
        return [("entry", since_ms * MS), *wait, ("entry", 1000 * MS)]

    answer = ask(spinner_for(600), spinner_for(700), *[waiter(750, 200)] * 40, waiter(100, 60))
    spin = answer["findings"][0]
    assert (spin["vcpu"], spin["other_vcpu"], spin["overlap"]) == (1, 42, pytest.approx(0.06))
    assert not any("spins waited for" in line for line in answer["not_seen"])


def test_spins_that_were_not_compared_with_every_vcpu_are_declared(ask, tmp_path):
    wait = [(VMX["MSR_WRITE"], 0), ("preempted", 100 * MS, 1), ("switch-in", 0)]
    ask(*[spinner_for(550)[:-1] + wait + [("entry", 1000 * MS)]] * 34)
    with editing(tmp_path / "why.vtrace") as db:
        db.execute("UPDATE host_events SET ip = ip + 16 * vcpu")
        symbols = [(KERNEL + 16 * n, f"lock{n}") for n in range(1, 34)]
        db.executemany("INSERT INTO symbols VALUES (9, ?, 16, ?)", symbols)
    assert "Whom the shortest 2 spins waited for" in output_of("why", tmp_path / "why.vtrace")


@pytest.mark.parametrize("cause", ["switches-lost", "not-recorded", "store-full"])
def test_missing_waits_are_declared_to_a_tenant_too(ask, cause):
    times = {"waits_missing_since_tsc": 251 * MS, "waits_missing_until_tsc": 5000 * MS}
    readings = [(None, cause, *it) for it in times.items()]

    def declared(*options):
        lines = ask(IDLE, readings=readings, options=options)["not_seen"]
        return [line.split(":")[0] for line in lines if line.startswith("Some waits")]

    line = "Some waits for a CPU between 0.250 s and 1.000 s"
    assert declared() == declared("--for-tenant") == [line]
    assert declared("--until", "200ms") == []


def test_a_kernel_that_asks_for_nothing_hangs(ask):
    ticking = [("entry", 4 * MS), (VMX["EXTERNAL_INTERRUPT"], 0)]
    assert brief(ask(ticking)) == [("spinning", 1, "slowpath")]
    strays = [("entry", 0), (VMX["EPT_VIOLATION"], 0)] * 9 + [("entry", 0), (VMX["CPUID"], 0)]
    assert brief(ask(ticking * 125 + strays)) == [("spinning", 1, "slowpath")]
    assert ask(ticking + BUSY)["findings"] == []
    assert ask(ticking, at="poll_idle")["findings"] == []


def test_small_holders_add_up_and_an_idle_cpu_is_blameless(ask):
    answer = ask(preempted(50, (30, 2), (8, 1), (7, 3), (5, None)))
    assert brief(answer) == [("neighbour", 0.2, None)]
    assert answer["findings"][0]["culprit"]["type"] == "others"


def quota(vcpu, throttled_periods, throttled_ms):
    values = dict(periods=10, throttled_periods=throttled_periods, throttled_ns=throttled_ms * MS)
    return [(vcpu, "/machine/web", name, value) for name, value in values.items()]


def test_a_neighbour_is_blamed_only_for_periods_with_quota_to_spare(ask):
    cycle = preempted(20, (80, 1))
    answer = ask(cycle, readings=quota(0, 10, 600))
    assert brief(answer) == [("throttled", 0.8, "/machine/web")]
    assert shares(answer) == dict(guest=0.2, waiting=0.2, throttled=0.6)
    assert brief(ask(cycle, readings=quota(0, 1, 10))) == [("neighbour", 0.71, "greedy")]
    assert brief(ask(cycle, readings=quota(0, 10, 10))) == [("throttled", 0.8, "/machine/web")]


def test_vcpus_share_the_throttling_of_their_domain(ask):
    cycle = preempted(20, (80, 1))
    answer = ask(cycle, cycle, readings=quota(0, 10, 1000) + quota(1, 10, 1000))
    assert shares(answer) == dict(guest=0.2, waiting=0.3, throttled=0.5)


def test_a_busy_sibling(ask):
    answer = ask(BUSY, siblings=[(1, 700 * MS), (3, 100 * MS)])
    assert brief(answer) == [("sibling", 0.24, "greedy")]
    assert answer["findings"][0]["overlap"] == pytest.approx(0.8)
    assert ask(BUSY, siblings=[(1, 400 * MS)])["findings"] == []


def test_a_slow_disk_matters_only_to_a_guest_that_waits(ask):
    disk = [(None, "vda", "requests", 8), (None, "vda", "busy_ns", 800 * MS)]
    assert brief(ask(IDLE, readings=disk)) == [("io", 0.8, "vda")]
    assert ask(BUSY, readings=disk)["findings"] == []
    silent = ask(IDLE, readings=[(None, "vda", "requests", 0)])
    assert not silent["findings"] and any("vda" in line for line in silent["not_seen"])


def test_paging_is_neither_exits_nor_blocking(ask):
    fault = [("entry", 4 * MS), (VMX["EPT_VIOLATION"], 3 * MS), ("switch-out", 3 * MS)]
    cycle = [*fault, ("switch-in", 0)]
    assert brief(ask(cycle, readings=[(None, None, "major_faults", 100)])) == [
        ("memory", 0.6, None)
    ]
    assert {kind for kind, _, _ in brief(ask(cycle))} == {"exits", "blocked"}
    storm = [("entry", MS // 2), (VMX["EPT_VIOLATION"], MS // 2)]
    assert brief(ask(storm, readings=[(None, None, "major_faults", 1)]))[0][0] == "exits"


def test_names_are_text_and_a_tenant_gets_none(ask):
    cycle = preempted(20, (50, 3), (30, 1))
    assert "process b\\x1bd" in ask(cycle, text=True)
    for options in (["--for-tenant"], ["--for-tenant", "--json"]):
        text = ask(cycle, readings=quota(0, 1, 200), options=options, text=True)
        assert "another VM" in text and not re.search("greedy|u-1|x1b|machine|none\\.", text)


def test_a_part_of_the_window(ask):
    cycle = preempted(500, (500, 1))
    assert ask(cycle, options=["--until", "400ms"])["findings"] == []
    assert brief(ask(cycle, options=["--since", "-250ms"])) == [("neighbour", 1, "greedy")]


def test_what_was_left_out_or_disturbed_is_said(ask):
    assert "other vCPUs" not in ask(BUSY, BUSY, text=True)
    assert "other vCPUs" in ask(BUSY, BUSY, options=["--vcpu", "0"], text=True)
    answer = ask(preempted(20, (80, 4)))
    assert not answer["findings"] and "for 80% of the window" in str(answer["not_seen"])


def test_errors(capture):
    assert_error(virt_trace("why", capture), 1, "no events of the host")
    assert_error(virt_trace("why", capture, "--for", "1s"), 2, "records nothing")
    assert_error(virt_trace("why", "web", "--for", "0s"), 2, "--for")
    assert_error(virt_trace("why", "web", "--until", "-1h"), 2, "--since")
