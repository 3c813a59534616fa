"""Each test plants a fault, and asks `why` without a word of it."""

import json
import re

import pytest
from asking import KEPT, first_of, why
from product import assert_error, output_of
from rig import PLAIN, new_capture, nine_of_ten, pinned, quota, running
from service import MEMBER, ONCALL


def test_nothing_in_an_idle_guest(lab, repeat):
    def attempt():
        answer = why(lab, "web", "--for 1s")
        assert answer["findings"] == []
        assert all(vcpu["halted_ns"] > 0.5 * answer["window_ns"] for vcpu in answer["vcpus"])

    nine_of_ten(attempt, repeat)


def test_nothing_in_a_busy_guest(lab, repeat):
    def attempt():
        answer = why(lab, PLAIN, "--for 1s")
        assert answer["findings"] == []
        assert answer["functions"][0]["process"] == "castor"
        (vcpu,) = answer["vcpus"]
        parts = sum(value for key, value in vcpu.items() if key.endswith("_ns"))
        assert parts == pytest.approx(answer["window_ns"], rel=0.001)

    with running(lab, "plain", "castor"):
        nine_of_ten(attempt, repeat)


@pytest.mark.parametrize("cpus", [("0-1", "0-1"), (0, 0)], ids=["unpinned", "pinned"])
def test_with_a_cpu_to_spare_a_vcpu_does_not_wait_behind_us(lab, repeat, cpus):
    def attempt():
        answer = json.loads(lab.check(f"virt-trace why web --over-budget -o {KEPT} --json"))
        busiest = max(answer["vcpus"], key=lambda vcpu: vcpu["guest_ns"])
        ours = [it for it in busiest["holders"] if it["type"] == "tracer"]
        assert answer["pt"] and busiest["halted_ns"] < 0.1 * answer["window_ns"]
        assert sum(it["ns"] for it in ours) < 0.02 * answer["window_ns"], busiest["holders"]

    with pinned(lab, "web", *cpus), running(lab, "web", "taskset 1 castor"):
        nine_of_ten(attempt, repeat)


def test_a_greedy_neighbour_beside_a_quiet_one(lab, repeat):
    schedstat = "cat /proc/uptime /proc/$(</run/lab/plain.pid)/task/*/schedstat"

    def waited_s():
        now, *threads = lab.check(schedstat).splitlines()
        return float(now.split()[0]), max(int(line.split()[1]) for line in threads) / 1e9

    def attempt():
        before = waited_s()
        answer = why(lab, PLAIN)
        elapsed, waited = (now - then for now, then in zip(waited_s(), before))
        finding = first_of(answer, "neighbour")
        assert finding["culprit"] == {"type": "vm", "name": "mute", "uuid": uuid}
        assert finding["share"] == pytest.approx(waited / elapsed, abs=0.1)
        assert "web" not in [it["culprit"]["name"] for it in answer["findings"]]

    uuid = lab.check("virsh domuuid mute").strip()
    with pinned(lab, "web", 1, 1), running(lab, "plain", "castor"):
        with running(lab, "mute", "stranger"):
            nine_of_ten(attempt, repeat)

    capture = new_capture(lab).with_suffix(".kept")
    lab.check(f"cp {KEPT} {capture}")
    text = output_of("why", capture)
    assert re.match(r" *\d+%  neighbour  vCPU 0 waits for .* the VM mute\.\n", text)
    assert text == lab.check(f"virt-trace why {KEPT}")
    for options in ([], ["--json"]):
        hidden = output_of("why", capture, "--for-tenant", *options)
        assert "another VM" in hidden and not re.search(rf"\b(mute|web|{uuid})\b", hidden)


def test_a_quota_and_no_neighbour_blamed(lab, repeat):
    def attempt():
        answer = why(lab, "mute", "--scope host")
        assert first_of(answer, "throttled")["share"] == pytest.approx(0.85, abs=0.15)
        assert "neighbour" not in [finding["kind"] for finding in answer["findings"]]

    with running(lab, "mute", "stranger"), running(lab, "plain", "castor"):
        with quota(lab, "mute", 0.15):
            nine_of_ten(attempt, repeat)


@pytest.mark.parametrize("lock", ["lock", pytest.param("plain-lock", marks=pytest.mark.full)])
def test_a_spin_on_a_lock_whose_holder_is_preempted(lab, lock, repeat):
    def attempt():
        answer = why(lab, "web", prefix="taskset -c 1")
        finding = first_of(answer, "spinning")
        assert (finding["function"], finding["caller"]) == ("await_lock", "serve_request")
        assert (finding["vcpu"], finding["other_vcpu"], finding["process"]) == (0, 1, "faults")
        waited = answer["vcpus"][1]["waiting_ns"] / answer["window_ns"]
        assert 0.2 < finding["overlap"] <= waited + 0.001

    with pinned(lab, "web", 0, 1), running(lab, "web", f"faults {lock}"):
        with running(lab, "mute", "stranger"):
            nine_of_ten(attempt, repeat)


def test_a_storm_of_exits(lab, repeat):
    def attempt():
        finding = first_of(why(lab, PLAIN, "--for 1s"), "exits")
        assert (finding["reason"], finding["culprit"]["name"]) == ("cpuid", "ask_the_cpu")

    with running(lab, "plain", "faults storm"):
        nine_of_ten(attempt, repeat)


def test_each_grant_shows_no_more_than_it_allows(lab, daemon):
    def ask(vm):
        return json.loads(lab.check(f"{MEMBER} virt-trace why {vm} --for 1s -o {capture} --json"))

    def addresses():
        sql = "SELECT DISTINCT sign(ip) FROM host_events WHERE ip"
        return set(lab.check(f"virt-trace query {capture} '{sql}' 2>/dev/null").split()[1:])

    capture = "/tmp/member.vtrace"
    daemon.start("[vm mute]\nallow = none")
    assert_error(daemon.run(MEMBER, f"why mute -o {capture}"), 3, "no tracing")
    with running(lab, "web", "faults storm"):
        answer = ask("web")
        assert (answer["scope"], answer["pt"], addresses()) == ("host", False, set())
        assert answer["vcpus"][0]["holders"] + answer["vcpus"][1]["holders"]

        daemon.reload("[vm web]\nallow = kernel")
        lab.check("virt-trace pause")
        answer = ask("web")
        assert (answer["scope"], answer["pt"], addresses()) == ("kernel", False, {"-1"})
        assert any("paused" in line for line in answer["not_seen"])
        exits = [it for vcpu in answer["vcpus"] for it in vcpu["exits"]]
        assert {it["function"] for it in exits if it["reason"] == "cpuid"} == {None}
        assert "native_write_msr" in {it["function"] for it in exits}


def test_a_neighbour_that_allows_nothing_is_not_named(lab, daemon):
    daemon.write("[vm mute]\nallow = none")
    with running(lab, "plain", "castor"), running(lab, "mute", "stranger"):
        answer = why(lab, PLAIN, "--scope host --for 1s")
    holder = answer["vcpus"][0]["holders"][0]
    assert (holder["type"], holder["name"], holder["uuid"]) == ("vm", None, None)
    assert lab.run(f"grep -q mute {KEPT}").returncode == 1


def test_a_capture_that_names_a_neighbour_is_closed_once_that_withdraws(lab, daemon):
    def look():
        answer = daemon.ask(MEMBER, "why plain --scope host --for 1s -o /tmp/member.vtrace")
        return answer["vcpus"][0]["holders"][0]["name"], daemon.captures()[-1]["id"]

    daemon.start("qmp-sockets = /run/lab/*.qmp")
    daemon.await_listed(MEMBER, "plain", "mute")
    with running(lab, "plain", "castor"), running(lab, "mute", "stranger"):
        name, before = look()
        assert name == "mute"
        # For others than the group, this is 'none'.
        grants = "default-allow = none\n[vm plain]\nallow = host\n[vm mute]\nallow = host"
        daemon.reload(f"qmp-sockets = /run/lab/*.qmp\n{grants}\ngroups = oncall")
        name, after = look()
    assert name is None and lab.run("grep -q mute /tmp/member.vtrace").returncode == 1
    assert "mute" not in str([daemon.captures(MEMBER), daemon.ask(MEMBER, f"why @{after}")])
    assert_error(daemon.run(MEMBER, f"why @{before}"), 3, "names another VM")
    assert "mute" in str(daemon.ask(ONCALL, f"why @{before}"))


@pytest.mark.full
def test_a_qemu_that_does_not_answer(lab):
    qemu = "$(</run/libvirt/qemu/mute.pid)"
    lab.check(f"kill -STOP {qemu}")
    try:
        answer = why(lab, "mute", "--scope host --for 1s")
    finally:
        lab.check(f"kill -CONT {qemu}")
    assert first_of(answer, "blocked")["share"] > 0.9
