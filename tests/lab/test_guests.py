"""Other guests, one after the other on a host of their own, each as exact as the plain one."""

import re
from contextlib import contextmanager

import pytest
from exactness import ROUNDS, TWINS, assert_exact, assert_names_the_short_lived
from lab.guest import SOCKETS, Guest
from lab.host import boot
from node import node_files, start_node
from product import output_of, report
from rig import (
    PROGRAMS,
    assert_flow_is_true,
    assert_was_reset,
    quirks,
    record_while,
    record_with_log,
    recording,
    running,
    trace,
    trace_running,
)
from truth import Symbols, nm

pytestmark = pytest.mark.full

FILES = [
    PROGRAMS / name for name in ("exact-pie", "narrow", "generated", "castor", "pollux", "helper")
]
NUMA = " ".join(
    f"-object memory-backend-ram,id=m{n},size=192M -numa node,memdev=m{n},cpus={n}" for n in (0, 1)
)
HUGE = "-object memory-backend-memfd,id=m,size=384M,hugetlb=on -M memory-backend=m"


@pytest.fixture(scope="module")
def lab():
    with boot(cpu="amd-la57", spare_mib=1024) as lab:
        yield lab


@contextmanager
def started(lab, name, files=FILES, kernel_options="no5lvl", **options):
    """Yields what `record` calls the guest."""
    guest = Guest(name, files=files, kernel_options=kernel_options, **options)
    lab.start_guests([guest])
    try:
        yield name if guest.libvirt else f"qmp:{SOCKETS}/{name}.qmp"
    finally:
        lab.check(f"virsh destroy {name}" if guest.libvirt else f"kill $(<{SOCKETS}/{name}.pid)")


def assert_plain(lab, vm, launcher=""):
    capture = trace(lab, vm, "exact-pie", ROUNDS, launcher=launcher)
    assert_exact(capture, "exact-pie")
    result = report(capture)
    assert (result["decode_errors"], result["warnings"]) == (0, [])
    return result


@pytest.mark.parametrize(
    "name, options, proof",
    [
        ("la57", {"kernel_options": ""}, "grep -w la57 /proc/cpuinfo"),
        ("pc", {"memory_mib": 6144}, "grep ^100000000-.*RAM /proc/iomem"),
        ("q35", {"memory_mib": 6144, "libvirt": False}, "grep ^100000000-.*RAM /proc/iomem"),
        (
            "numa",
            {"vcpus": 2, "libvirt": False, "qemu_options": f"-m 384 {NUMA}"},
            "ls /sys/devices/system/node/node1",
        ),
    ],
    ids=["la57", "pc", "q35", "numa"],
)
def test_as_exact_as_the_plain_guest(lab, name, options, proof):
    with started(lab, name, **options) as vm:
        lab.in_guest(name, proof)
        assert_plain(lab, vm, "taskset 2" if name == "numa" else "")


def test_page_table_isolation(lab):
    with started(lab, "pti", kernel_options="no5lvl pti=on") as vm, quirks(lab, "pcid"):
        lab.in_guest(vm, "grep -w pti /proc/cpuinfo")
        assert_plain(lab, vm)
        capture = assert_names_the_short_lived(lab, vm)
    assert re.search(r" pip 0x\w*800 ", output_of("dump", capture, "--packets"))
    # The kernel's side of a system call runs under the other root of the pair.
    rows = report(capture)["functions"]
    assert {row["process"] for row in rows if "sys_getppid" in (row["name"] or "")} >= set(TWINS)
    assert not [row for row in rows if row["cr3"] and int(row["cr3"], 16) & 0xFFF]


def test_huge_pages_on_both_sides(lab):
    lab.check("echo 192 >/proc/sys/vm/nr_hugepages")
    options = {"kernel_options": "no5lvl hugepages=2", "qemu_options": f"-m 384 {HUGE}"}
    with started(lab, "huge", libvirt=False, **options) as vm:
        assert_plain(lab, vm)
        with running(lab, "huge", "generated jit") as (pid,), recording(lab, vm) as window:
            lab.in_guest("huge", f"grep anon_hugepage /proc/{pid}/maps")
            lab.let_run("huge", pid)
    lab.check("echo 0 >/proc/sys/vm/nr_hugepages")
    assert "JS:*steady a.js:1" in {row["name"] for row in report(window.capture)["functions"]}


def test_a_32_bit_process_a_plugged_vcpu_and_a_reboot(lab):
    with started(lab, "changing", max_vcpus=2, reboots=True) as vm:
        with running(lab, vm, "narrow"):
            capture, (verdict,) = record_with_log(lab, vm, "--for 300ms", must_run=[0x8049000])
        assert_flow_is_true(verdict)
        symbols, counts = Symbols(nm("narrow")), verdict["vcpus"][0]["counts"]
        truth = [n for _, at, n in counts if at >> 16 == 0x804 and "narrow_step" in symbols.at(at)]
        (row,) = [row for row in report(capture)["functions"] if row["name"] == "narrow_step"]
        assert row["instructions"] == sum(truth)

        online = "/sys/devices/system/cpu/cpu1/online"
        lab.check(f"virsh setvcpus {vm} 2 --live")
        lab.in_guest(vm, f"until echo 1 >{online}; do sleep 0.2; done")
        assert assert_plain(lab, vm, "taskset 2")["vcpus"][1]["instructions"] > 500_000

        console = lab.work / f"{vm}.console"
        with recording(lab, vm, "--scope user") as window:
            lab.check(f"virsh reset {vm}")
            lab.wait_until(lambda: console.read_text().count("is ready") == 2, 900, "a reboot")
        assert_was_reset(window.capture)
        rows = assert_plain(lab, vm)["functions"]
    kernel = {row["name"] for row in rows if row["module"] == "[kernel]"}
    assert "do_syscall_64" in kernel and None not in kernel


@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_vcpus_that_are_plugged_in_out_of_order(lab, kernel):
    """Linux 6.1 numbers its CPUs as they come, so there vCPU 2 is CPU 1."""
    with started(lab, "plugged" + kernel.replace(".", ""), max_vcpus=3, kernel=kernel) as vm:
        for count, vcpu in enumerate((2, 1), 2):
            lab.check(f"virsh setvcpu {vm} {vcpu} --enable --live")
            online = "echo 1 | tee /sys/devices/system/cpu/cpu*/online"
            lab.in_guest(vm, f"until [ $(nproc) = {count} ]; do {online}; sleep 0.2; done")
        ids = lab.in_guest(vm, "awk '/^apicid/ {print $3}' /proc/cpuinfo").split()
        assert kernel != "6.1" or ids == ["0", "2", "1"]
        with running(lab, vm, "taskset 2 castor", "taskset 4 pollux") as pids:
            capture = record_while(lab, vm, pids)
    for twin, vcpu in zip(TWINS, ids[1:]):
        result = report(capture, "--vcpu", vcpu, "--by", "thread")
        rows = [row for row in result["functions"] if row["module"] in TWINS]
        assert {(row["process"], row["module"]) for row in rows} == {(twin, twin)}
        assert max(result["threads"], key=lambda row: row["instructions"])["thread"] == twin


def test_a_crowd_of_sleepers_is_not_described(lab):
    with started(lab, "crowd", memory_mib=384) as vm:
        lab.in_guest(vm, f"{PROGRAMS}/helper crowd 400")
        waker = f"read -r _ </tmp/go; {PROGRAMS}/castor 20; exec {PROGRAMS}/castor 20"
        lab.in_guest(vm, f"mkfifo /tmp/go; sh -c '{waker}' >/dev/null 2>&1 & sleep 1")
        with recording(lab, vm) as window:
            lab.in_guest(vm, "echo >/tmp/go; wait $!")
        rows = report(window.capture)["functions"]
        assert [row["calls"] for row in rows if row["name"] == "castor_work"] == [20, 20]

        reads = "awk '/syscr/ {print $2}' /proc/$(pidof virt-trace-agent)/io"
        lab.in_guest(vm, f"{PROGRAMS}/helper crowd 1600")
        before = int(lab.in_guest(vm, reads))
        trace_running(lab, vm, "castor")
        # Of these, a thousand or so are for the names of the kernel's modules.
        assert int(lab.in_guest(vm, reads)) - before < 2 * 2000


def test_node_with_its_perf_map(lab):
    script = (
        "function hotLoop(n) { let x = 1; while (n--) x = (x * 31 + n) | 0; return x; }\n"
        "for (let i = 0; ; i++) { hotLoop(300); if (i == 30000) require('fs').closeSync(1); }\n"
    )
    with started(lab, "node", files=node_files(lab, script), memory_mib=384) as vm:
        pid = start_node(lab, vm)
        with recording(lab, vm, "--buffer 64M") as window:
            lab.let_run(vm, pid, ticks=20)
    rows = report(window.capture, "--process", pid)["functions"]
    assert rows[0]["module"] == "[jit]" and "hot.js" in rows[0]["name"], rows[:5]
