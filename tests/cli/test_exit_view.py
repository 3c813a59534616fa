"""`report --exits`, and the table of them, on a guest whose every exit is known."""

import json

import pytest
from product import assert_error, output_of, report, virt_trace
from puppet import KERNEL, SYSCALL, SYSRET, Puppet

# By the Intel SDM's appendix C, and the AMD APM's appendix C.
REASONS = {
    "vmx": {"CPUID": 10, "MSR_WRITE": 32, "EXTERNAL_INTERRUPT": 1},
    "svm": {"cpuid": 0x72, "msr": 0x7C, "interrupt": 0x60},
}


def leave(guest, reason, ns, preempted_ns=0, ip=None):
    events = {0: "exit", ns + preempted_ns: "entry"}
    if preempted_ns:
        events |= {ns // 2: "preempted", ns // 2 + preempted_ns: "switch-in"}
    guest.wait(10)
    for after, kind in sorted(events.items()):
        row = {"vcpu": 0, "tsc": guest.now + after, "kind": kind, "cpu": 0}
        if kind == "exit":
            address = guest.ip if ip is None else ip
            row |= {"reason": reason, "ip": address - (address >> 63 << 64)}
        guest.rows["host_events"].append(row)
    guest.stay_away(ns + preempted_ns)


def make_guest(path, isa):
    cpuid, msr, interrupt = REASONS[isa].values()
    guest = Puppet()
    for function, ns in [("probe", 100), ("probe", 300), ("probe", 200), ("other", 50)]:
        with guest.within(function):
            leave(guest, cpuid, ns)
    guest.enter("set_timer", SYSCALL)
    leave(guest, msr, 400, preempted_ns=9000)
    guest.leave(SYSRET)
    for ip in (0x7000, 0x7000, 0x8000):
        leave(guest, cpuid, 10, ip=ip)
        leave(guest, interrupt, 2, ip=ip)
    guest.call("other", 1, 10)
    return guest.save(path, scope="all", isa=isa)


def test_a_vcpu_was_in_the_guest_before_its_first_exit(tmp_path):
    result = report(make_guest(tmp_path / "a.vtrace", "vmx"))
    (vcpu,) = result["vcpus"]
    assert (vcpu["guest_ns"], vcpu["unknown_ns"]) == (result["window_ns"] - 1086 - 9000, 0)


@pytest.mark.parametrize("isa", REASONS)
def test_by_reason_and_by_function(tmp_path, isa):
    cpuid, msr, interrupt = REASONS[isa]
    capture = make_guest(tmp_path / "a.vtrace", isa)
    result = report(capture, "--exits")
    assert [tuple(row.values()) for row in result["exit_reasons"]] == [
        (cpuid, 7, 680, 300),
        (msr, 1, 400, 400),
        (interrupt, 3, 6, 2),
    ]
    assert [(it["reason"], it["name"], it["count"], it["cost_ns"]) for it in result["exits"]] == [
        (cpuid, "probe", 3, 600),
        (msr, "set_timer", 1, 400),
        (cpuid, "other", 1, 50),
        (cpuid, None, 2, 20),
        (cpuid, None, 1, 10),
        (interrupt, None, 3, 6),
    ]
    addresses = [row["address"] for row in result["exits"]]
    assert (addresses[1], addresses[3:]) == (hex(KERNEL), ["0x7000", "0x8000", None])
    assert (result["vcpus"][0]["exits"], result["vcpus"][0]["host_ns"]) == (11, 1086)

    text = output_of("report", capture, "--exits")
    assert "11 exits cost 1.09us" in text and "[unknown] 0x7000\n" in text
    assert f"55.2% 3 600ns 200ns 300ns {cpuid} ? program probe" in " ".join(text.split())


@pytest.mark.parametrize("words", [[], ["--since", "200ns", "--until", "10us"]])
def test_the_table_has_the_same(tmp_path, words):
    capture = make_guest(tmp_path / "a.vtrace", "vmx")
    sql = """SELECT reason, name, module, process, pid, count(*) AS count, sum(cost_ns) AS cost_ns
             FROM exits WHERE name NOT NULL GROUP BY 1, 2 ORDER BY 7 DESC"""
    rows = json.loads(output_of("query", capture, sql, "--json", *words))["rows"]
    named = [row for row in report(capture, "--exits", *words)["exits"] if row["name"]]
    assert len(rows) == 3 and rows == [{key: row[key] for key in rows[0]} for row in named]


def test_errors(capture):
    assert_error(virt_trace("report", capture, "--exits"), 1, "no VM exits")
    assert_error(virt_trace("report", capture, "--exits", "--under", "f"), 2, "exclude")
