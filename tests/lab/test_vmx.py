"""The real kvm_intel, under Bochs, on a CPU with VMX and no PT. KVM's own counters and its trace
are the truth for exits."""

import json
import re
from collections import Counter
from contextlib import contextmanager

import pytest
from lab.bochs import boot_bochs
from lab.common import tool
from lab.guest import QEMU, SOCKETS, Guest
from product import report
from rig import PROGRAMS, new_capture, record, running
from test_sample import WITHOUT_BTF, is_whole, names, stacks_of

pytestmark = pytest.mark.full

WEB = f"qmp:{SOCKETS}/web.qmp"
LIMIT = "does not show a guest's stack pointer"


@pytest.fixture(scope="module")
def bochs():
    files = [PROGRAMS / "faults", PROGRAMS / "sampled"]
    quick = {"kernel": "6.12", "compressed_kernel": False, "kernel_options": "mitigations=off"}
    with boot_bochs([Guest("web", files=files, libvirt=False, memory_mib=192, **quick)]) as host:
        yield host


@contextmanager
def busy(bochs, guest, command):
    """Bochs is slow, and so the agent is not to share the guest's CPU with this."""
    with running(bochs, guest, command) as (pid,):
        bochs.in_guest(guest, f"renice -n 19 $(ls /proc/{pid}/task)")
        yield


def why(bochs, capture):
    words = f"why {WEB} --for 500ms --over-budget -o {capture} --json"
    return json.loads(bochs.check(f"virt-trace {words}"))


def test_doctor(bochs):
    result = json.loads(bochs.check(f"virt-trace doctor {WEB} --json"))
    checks = {it["id"]: it for it in result["checks"]}
    assert (result["can_record"], result["method"]) == (True, "sample")
    assert {name for name, it in checks.items() if it["status"] != "ok"} == {"pt", "sampling"}
    assert {"kvm", "tracepoints", "vm-ram", "vm-agent"} < set(checks)
    assert LIMIT in checks["sampling"]["found"] and "frame pointers" in checks["sampling"]["found"]
    assert "no BTF for kvm_intel" in bochs.check(f"{WITHOUT_BTF} virt-trace doctor")


def test_top_counts_the_exits_that_kvm_counts(bochs):
    look = f"cat /proc/uptime /sys/kernel/debug/kvm/$(cat {SOCKETS}/web.pid)-*/exits | xargs"
    with busy(bochs, "web", "faults storm"):
        top = f"virt-trace top {WEB} --json --count 1 --interval 500ms"
        lines = bochs.check(f"{top}; {look}; sleep 0.5; {look}").splitlines()
    (began_s, _, before), (ended_s, _, after) = (map(float, it.split()) for it in lines[1:])
    (vm,) = json.loads(lines[0])["vms"]
    assert vm["top_exit"] == "CPUID" and vm["running"] > 0.9
    # Counting them makes each exit slower.
    assert 0.5 < vm["exits_per_s"] * (ended_s - began_s) / (after - before) < 1.1


def test_why_finds_nothing_in_an_idle_guest(bochs):
    answer = why(bochs, new_capture(bochs))
    (vcpu,) = answer["vcpus"]
    assert answer["findings"] == [] and vcpu["halted_ns"] > 0.8 * answer["window_ns"]


def test_why_and_exits_show_a_storm_as_kvm_traces_it(bochs):
    capture = new_capture(bochs)
    switch = ">/sys/kernel/tracing/events/kvm/kvm_exit/enable"
    with busy(bochs, "web", "faults storm"):
        answer = why(bochs, capture)
        trace = bochs.check(
            f"echo 1 {switch}; sleep 0.05; echo 0 {switch}; cat /sys/kernel/tracing/trace"
        )
    traced = Counter(re.findall(r"reason (\w+) rip (0x\w+)", trace))
    ((reason, address), _), *_ = traced.most_common()

    (finding,) = answer["findings"]
    assert (finding["kind"], finding["reason"], finding["address"]) == ("exits", reason, address)
    assert (finding["function"], finding["process"]) == ("ask_the_cpu", "faults")
    result = report(capture, "--exits")
    assert (result["exits"][0]["reason"], result["exits"][0]["address"]) == ("CPUID", address)
    assert result["gaps"] == []
    ours, theirs = {it["reason"] for it in result["exit_reasons"]}, {it for it, _ in traced}
    assert ours & theirs >= {"CPUID", "EXTERNAL_INTERRUPT", "MSR_WRITE", "PREEMPTION_TIMER"}
    writers = {it["name"] for it in result["exits"] if it["reason"] == "MSR_WRITE"}
    assert "native_write_msr" in writers


@pytest.mark.parametrize(
    "prefix, cause", [("", LIMIT), (WITHOUT_BTF, "no BTF")], ids=["bpf", "without-bpf"]
)
def test_samples_have_names_and_threads_and_no_callers(bochs, prefix, cause):
    """Debian's kernel has no frame pointers. The program spins for all but a few percent."""
    with busy(bochs, "web", "sampled 2 1"):
        capture = record(bochs, WEB, "--for 1s --rate 299 --over-budget", prefix)
    result = report(capture, "--by", "thread")
    (warning,) = result["warnings"]
    assert "no callers" in warning and cause in warning
    assert result["stacks"]["only_address"] == result["samples"] > 150
    first = result["functions"][0]
    assert (first["process"], first["module"]) == ("sampled", "libsampled.so")
    assert first["name"] == "sampled_spin" and first["share"] > 0.8
    assert any(it["module"] == "[kernel]" and it["name"] for it in result["functions"])
    assert len({it["tid"] for it in result["threads"] if it["process"] == "sampled"} - {None}) == 2


def test_a_kernel_with_frame_pointers_has_true_callers(bochs):
    kernel, symbols = PROGRAMS / "framed", bochs.work / "kallsyms"
    symbols.write_text(tool("nm", "-n", kernel))
    bochs.send(kernel)
    bochs.send(symbols)
    bochs.check(
        f"{QEMU} -accel kvm -cpu host -m 32 -nodefaults -display none -daemonize -kernel {kernel} "
        f"-debugcon file:started -pidfile framed.pid -qmp unix:{SOCKETS}/framed.qmp,server,nowait\n"
        "until [ -s started ]; do sleep 0.1; done"
    )
    try:
        options = f"--for 1s --rate 499 --over-budget --kallsyms {symbols}"
        capture = record(bochs, f"qmp:{SOCKETS}/framed.qmp", options)
    finally:
        bochs.check("kill $(cat framed.pid)")
    assert any("only the kernel has callers" in it for it in report(capture)["warnings"])

    whole, alone = Counter(), Counter()
    for stack in stacks_of(capture):
        if is_whole(stack):
            assert names(stack)[:2] == ["common_startup_64", "work"]
            whole[" ".join(names(stack)[2:])] += stack[-1]["samples"]
        else:
            alone[" ".join(names(stack)[1:])] += stack[-1]["samples"]
    print(whole, alone)
    spin = "recurse recurse recurse spin"
    assert {spin, "repeat", "repeat brief"} <= set(whole)
    assert all(
        it in ("", "call_assembly", "repeat", "repeat brief") or spin.startswith(it) for it in whole
    )
    assert {"without_frame", "only_saves_rbp", "brief", "nothing"} <= set(alone)
    assert not any(" " in it for it in alone) and whole[spin] > 20 * alone["spin"]
