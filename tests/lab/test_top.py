"""What `top` and the history get from KVM, cgroups and PT. tests/service has the rest."""

import json
import re

import pytest
from product import assert_error
from rig import PROGRAMS, perf_event_holders, quota, running
from service import MEMBER, ONCALL, ROOMY, ROOT, STRANGER

SVM_EXITS = {"hlt": 0x78, "msr": 0x7C}


def by_name(frame):
    return {vm["name"]: vm for vm in frame["vms"]}


def await_vm(daemon, user, name, what, holds):
    def look():
        return by_name(daemon.ask(user, "top --interval 1s"))

    return daemon.await_seen(what, look, lambda vms: holds(vms[name]))


def test_exits_are_those_that_perf_counts(lab):
    """The guest makes its exits between two frames, and perf looks for longer than `top`."""
    web = by_name(json.loads(lab.check("virt-trace list --json")))["web"]
    tids = ",".join(str(thread["tid"]) for thread in web["threads"])
    events = "".join(f" -e kvm:kvm_exit --filter exit_reason=={it}" for it in SVM_EXITS.values())
    top = "sh -c 'echo $$; exec virt-trace top web --json --count 0 --interval 500ms'"
    job = lab.start(f"perf stat -x, -t {tids} -e kvm:kvm_exit {events} -- {top}")

    def lines():
        return job.stdout.read_text().split("\n")[:-1]

    def await_lines(count):
        lab.wait_until(lambda: len(lines()) >= count or job.done(), 300, "a frame")
        assert not job.done(), job.stderr.read_text()

    await_lines(2)
    try:
        lab.in_guest("web", "for i in $(seq 1500); do read -t 0.001 _ <>/tmp/silence; done; true")
        await_lines(len(lines()) + 2)
    finally:
        lab.run(f"kill {lines()[0]}")
    total, *parts = map(int, re.findall(r"^(\d+),,kvm:kvm_exit", job.wait().stderr, re.M))
    vms = [json.loads(line)["vms"][0] for line in lines()[1:]]

    def count(rate_of):
        return sum(rate_of(vm) * vm["interval_ns"] / 1e9 for vm in vms)

    counted = count(lambda vm: vm["exits_per_s"])
    print(f"top counted {counted:.0f} exits, and perf {total}")
    assert total > 1500 and 0.8 * total < counted <= total + 1
    for name, part in zip(SVM_EXITS, parts, strict=True):
        sampled = count(lambda vm: sum(it["per_s"] for it in vm["exits"] if it["reason"] == name))
        print(f"{name}: {sampled / counted:.1%}, and by perf {part / total:.1%}")
        assert sampled / counted == pytest.approx(part / total, abs=0.12)


def test_a_member_sees_what_policy_and_memory_allow(lab, daemon):
    """An eighth of this memory is one ring."""
    grants = "default-allow = none\n[vm plain]\nallow = host\n[vm web]\nallow = host"
    daemon.start(f"{ROOMY}memory = 256K\n{grants}")
    daemon.await_listed(ROOT, "web", "plain", "mute")
    watcher = lab.start(f"{PROGRAMS}/mapped {daemon.pid}")
    vms = await_vm(daemon, MEMBER, "plain", "a reason", lambda it: it["top_exit"])
    assert vms["plain"]["allow"] == "host" and "mute" not in vms
    assert vms["web"]["exits_per_s"] is not None and vms["web"]["top_exit"] is None
    assert_error(daemon.run(STRANGER, "top"), 3, "group")

    viewer = lab.start(f"echo $$; exec {MEMBER} virt-trace top --count 0")
    lab.wait_until(lambda: "'memory' has no room" in viewer.stdout.read_text(), 120, "a note")
    assert daemon.ask(ROOT, "budget")["memory_used_bytes"] == 20 * 1024
    lab.check(f"kill {viewer.stdout.read_text().split()[0]}")
    lab.wait_until(lambda: not perf_event_holders(lab), 120, "the counters to close")
    assert daemon.stop().returncode == 0
    assert int(watcher.wait().stdout.split()[-1]) == 20 * 1024


def test_the_hottest_functions_are_for_those_with_the_grant(lab, daemon):
    grant = "[vm plain]\nallow = all\ngroups = oncall\nprofile = yes\nmethod = pt"
    with running(lab, "plain", "pollux"):
        daemon.start(f"{ROOMY}round = 4s\n{grant}")
        daemon.await_listed(ONCALL, "plain")
        vms = await_vm(
            daemon, ONCALL, "plain", "a profile", lambda it: "pollux_step" in str(it["profile"])
        )
        assert by_name(daemon.ask(MEMBER, "top --interval 100ms"))["plain"]["profile"] is None
        text = daemon.run(ONCALL, "top plain --interval 100ms").stdout
    profile = vms["plain"]["profile"]
    report = daemon.ask(ONCALL, f"report @{profile['capture']}")
    row = max(report["functions"], key=lambda it: it["instructions"])
    assert profile["functions"][0]["name"] == row["name"]
    assert profile["functions"][0]["share"] == pytest.approx(
        row["instructions"] / report["instructions"]
    )
    assert profile["vcpus"] == [{"vcpu": 0, "functions": profile["functions"]}]
    assert vms["plain"]["budget"]["overhead_used"] > 0
    assert re.search(r"^plain .* \d+% \S+\n  vcpu0 .* \d+% \S+\n[\s\S]*FUNCTION", text, re.M)


def test_a_quota_is_throttling_now_and_later(lab, daemon):
    def has_finding():
        done = daemon.run(MEMBER, "why web --since -5m --json")
        answer.update(json.loads(done.stdout or "{}"))
        return answer.get("findings") and answer["episodes"][0]["seen_ns"] > 5e9

    answer = {}
    with running(lab, "web", "taskset 1 castor"), quota(lab, "web", 0.2):
        daemon.start("")
        daemon.await_listed(MEMBER, "web")
        lab.wait_until(has_finding, 300, "a finding")
        await_vm(daemon, MEMBER, "web", "throttling", lambda it: it["vcpus"][0]["throttled"] > 0.5)
    print(daemon.run(MEMBER, "why web --since -5m").stdout)
    assert answer["findings"][0]["kind"] == "throttled" and answer["findings"][0]["share"] > 0.5
    assert "vm" not in {it["culprit"]["type"] for it in answer["findings"]}
