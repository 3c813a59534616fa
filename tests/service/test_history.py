"""`why VM --since`, from a daemon over QEMUs that need no KVM. The lab has quotas and members."""

import json
import shutil
import time

import pytest
from product import assert_error, output_of, virt_trace
from lab.servers import wait_for
from standins import CPU, HALT, SPIN


def ask(vm, *words):
    """None while there is no history."""
    done = virt_trace("why", vm, "--since", "-10m", "--json", *words)
    assert done.returncode == 0 or "no history" in done.stderr, done.stderr
    return json.loads(done.stdout) if done.stdout else None


def culprits(answer):
    return {(it["type"], it["name"]): it["share"] for it in answer["all"]["culprits"]}


def await_answer(vm, holds):
    def probe():
        # Others than root may ask 120 times in a minute.
        time.sleep(1)
        answer = ask(vm)
        return answer and holds(answer) and answer

    return wait_for("a history", probe)


def test_the_greedy_neighbour_is_named_also_after_a_restart(host):
    host.add_vm("victim", SPIN)
    host.add_vm("quiet", HALT)
    greedy = host.add_vm("greedy", SPIN)
    host.start()
    schedstat = host.schedstat("victim")
    began_ns, before = time.monotonic_ns(), schedstat()

    def agrees(answer):
        """Whatever else this machine runs has its part of the wait too."""
        waited = (schedstat()[1] - before[1]) / (time.monotonic_ns() - began_ns)
        named = [it["culprit"]["name"] for it in answer["findings"]]
        print(waited, answer["all"])
        return "greedy" in named and answer["all"]["waiting"] == pytest.approx(waited, abs=0.05)

    answer = await_answer("victim", agrees)
    assert culprits(answer).get(("vm", "quiet"), 0) < 0.02
    assert answer["missing"][0]["start_unix_ns"] == answer["start_unix_ns"]
    assert answer["missing"][0]["end_unix_ns"] == answer["minutes"][0]["start_unix_ns"]

    text = output_of("why", "victim", "--since", "-30h")
    for phrase in "was worst off from", "the VM greedy", "estimates", "are missing", "24 hours":
        assert phrase in text
    for words in ["--for-tenant"], ["--for-tenant", "--json"]:
        text = output_of("why", "victim", "--since", "-10m", *words)
        assert "another VM" in text and "greedy" not in text and "quiet" not in text
    assert_error(virt_trace("why", "victim", "--since", "-2h", "--until", "-1h"), 1, "no history")

    host.stop()
    greedy.kill()
    greedy.wait()
    host.names.remove("greedy")
    host.start()
    assert culprits(ask("victim"))["vm", "greedy"] > 0 and ask("greedy")["vm"] == "greedy"


def test_a_process_of_the_host_is_a_culprit_and_its_name_is_text(host):
    host.add_vm("victim", SPIN)
    hog = shutil.copy(shutil.which("sha256sum"), host.folder / "hog\x1b[2J")
    for _ in range(2):
        host.spawn("taskset", "-c", CPU, hog, "/dev/zero")
    host.start()
    await_answer("victim", lambda it: culprits(it).get(("process", r"hog\x1b[2J"), 0) > 0.1)
    assert r"the host's process hog\x1b[2J" in output_of("why", "victim", "--since", "-10m")


def test_consent_binds_what_is_kept_and_what_is_shown(host):
    for name in "victim", "shy", "fickle":
        host.add_vm(name, SPIN)
    host.start("[vm shy]\nallow = none")
    await_answer("victim", lambda it: {("vm", None), ("vm", "fickle")} <= set(culprits(it)))
    assert b"shy" not in (host.folder / "store/history.sqlite").read_bytes()

    host.reload("require-reason = yes\n[vm fickle]\nallow = none")
    count = len(host.audit("history"))
    assert "fickle" not in str(ask("victim", "--reason", "T-1"))
    assert_error(virt_trace("why", "fickle", "--since", "-1h", "--reason", "T-2"), 3, "no tracing")
    assert_error(virt_trace("why", "victim", "--since", "-1h"), 3, "--reason")
    assert [(it["event"], it["vm"], it["reason"]) for it in host.audit("history")[count:]] == [
        ("request", "victim", "T-1"),
        ("refusal", "fickle", "T-2"),
        ("refusal", "victim", None),
    ]


def test_bad_questions(host):
    assert_error(virt_trace("why", "web", "--since", "-1h"), 1, "needs the daemon")
    host.start()
    assert_error(virt_trace("why", "nobody", "--since", "-1h"), 1, "such a VM")
    assert_error(virt_trace("why", "test", "--since", "yesterday"), 2, "not a date")
    assert_error(virt_trace("why", "test", "--since", "9999-01-01"), 2, "not before now")
    assert_error(virt_trace("why", "test", "--since", "-1h", "--until", "-2h"), 2, "--until")
    assert_error(virt_trace("why", "test", "--since", "0001-01-01"), 1, "no history")
