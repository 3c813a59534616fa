"""Who may look at what, and the log that shows it."""

import re

import pytest
from product import assert_error, output_of
from rig import PLAIN, new_capture, running
from service import MEMBER, ONCALL, ROOT, STRANGER, recording_of, result_of

pytestmark = pytest.mark.usefixtures("idler")

UUID = "5BA5E000-0000-4000-8000-00000000000A"

# A scope, a configuration that grants it to a member, one that refuses it, and the reason.
RULES = {
    "default": ("kernel", "default-allow = kernel", "", "no section"),
    "none": ("host", "[vm spare]\nallow = host", "[vm spare]\nallow = none", "no tracing"),
    "kernel": ("kernel", "[vm spare]\nallow = kernel", "[vm spare]\nallow = host", "--scope host"),
    "all": ("user", "[vm spare]\nallow = all", "[vm spare]\nallow = kernel", "--scope kernel"),
    "name-beats-pattern": (
        "host",
        "[vm spare]\nallow = host\n[vm sp*]\nallow = none",
        "[vm spare]\nallow = none\n[vm sp*]\nallow = all",
        "its 'allow'",
    ),
    "project-beats-name": (
        "host",
        "[project shop]\nallow = host\n[vm spare]\nallow = none",
        "[project 0123-ABCD]\nallow = none\n[vm spare]\nallow = all",
        "its 'allow'",
    ),
    "uuid-beats-project": (
        "host",
        f"[vm {UUID}]\nallow = host\n[project shop]\nallow = none",
        f"[vm {UUID}]\nallow = none\n[project shop]\nallow = all",
        "its 'allow'",
    ),
    "later-beats-earlier": (
        "host",
        "[vm s*]\nallow = none\n[vm *e]\nallow = host",
        "[vm s*]\nallow = host\n[vm *e]\nallow = none",
        "its 'allow'",
    ),
    "expiry": (
        "kernel",
        "[vm spare]\nallow = all\n[vm s*]\nexpires = 2999-01-01",
        "[vm spare]\nallow = all\n[vm s*]\nexpires = 2020-01-01",
        "expired",
    ),
    "groups": (
        "kernel",
        "[vm spare]\nallow = all\ngroups = dba, virt-trace",
        "[vm spare]\nallow = all\ngroups = oncall",
        "groups",
    ),
    "reason": ("host", "require-reason = no", "require-reason = yes", "--reason"),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_grants_and_refuses(daemon, rule):
    scope, granting, refusing, phrase = RULES[rule]
    daemon.start(granting)
    assert daemon.ask(MEMBER, recording_of(f"spare --scope {scope}"))["scope"] == scope
    daemon.reload(refusing)
    assert_error(daemon.run(MEMBER, recording_of(f"spare --scope {scope}")), 3, phrase)
    events = [record["event"] for record in daemon.audit("--vm spare")]
    assert events == ["request", "capture", "read", "refusal"]


def test_only_members_are_served(daemon):
    daemon.start("")
    assert "spare" in [vm["name"] for vm in daemon.ask(MEMBER, "list")["vms"]]
    for words in ("list", recording_of("spare")):
        assert_error(daemon.run(STRANGER, words), 3, "not in the group virt-trace")
    assert [(it["event"], it["uid"]) for it in daemon.audit("--vm spare")] == [("refusal", 1003)]
    assert_error(daemon.run(MEMBER, "audit"), 3, "root")
    assert_error(
        daemon.run(MEMBER, recording_of("qmp:/run/libvirt/libvirt-sock")), 3, "qmp-sockets"
    )


def test_captures_follow_the_policy_and_belong_to_their_owner(daemon):
    daemon.start("[vm spare]\nallow = kernel\ngroups = oncall")
    secret, plain = (daemon.ask(user, recording_of("spare")) for user in (ONCALL, MEMBER))
    assert (secret["scope"], plain["scope"]) == ("kernel", "host")
    assert [entry["id"] for entry in daemon.captures(MEMBER)] == [plain["id"]]
    assert_error(daemon.run(MEMBER, f"report @{secret['id']}"), 3, "groups")
    assert daemon.ask(ONCALL, f"report @{plain['id']}")["user"] == "1001"
    for action in ("keep", "rm"):
        assert_error(daemon.run(ONCALL, f"captures {action} {plain['id']}"), 3, "another user's")
        daemon.ask(MEMBER, f"captures {action} @{plain['id']}")

    daemon.reload("[vm spare]\nallow = host")
    assert daemon.captures(ONCALL) == daemon.captures(ROOT) == []
    assert_error(daemon.run(ROOT, f"captures get {secret['id']} -o /tmp/no.vtrace"), 3, "policy")
    (deletion,) = [record for record in daemon.audit() if record["event"] == "deletion"]
    assert (deletion["uid"], deletion["sha256"]) == (1001, plain["sha256"])


def test_sessions_belong_to_their_owner_and_end_with_the_consent(daemon):
    daemon.start("")
    job = daemon.begin(MEMBER, "spare --for 10m --name mine")
    assert_error(daemon.run(ONCALL, recording_of("spare --name mine")), 1, "already")
    (session,) = daemon.ask(ONCALL, "sessions list")["sessions"]
    assert (session["name"], session["state"], session["uid"]) == ("mine", "recording", 1001)
    assert_error(daemon.run(ONCALL, "sessions stop mine"), 3, "owner")
    assert_error(daemon.run(MEMBER, "pause"), 3, "root")
    daemon.ask(MEMBER, "sessions stop mine")
    assert result_of(job)["ended_early"] == "interrupted"

    job = daemon.begin(MEMBER, "spare --for 10m")
    daemon.reload("[vm spare]\nallow = none")
    assert_error(job.wait(), 3, "no tracing")


@pytest.mark.full
def test_no_more_code_is_read_once_all_who_share_a_window_have_lost_consent(lab, daemon):
    daemon.start("[vm spare]\nallow = all")
    jobs = [daemon.begin(user, "spare --for 10m") for user in (MEMBER, ONCALL)]
    lab.check(f"pkill -STOP -P $(pgrep -d, -P {daemon.pid} -x vt-runner) -x vt-worker")
    daemon.reload("[vm spare]\nallow = none")
    for job in jobs:
        assert_error(job.wait(), 3, "no tracing")
    daemon.reload("[vm spare]\nallow = all")
    results = [daemon.ask(ROOT, f"report @{entry['id']}") for entry in daemon.captures()]
    assert [it["shared"] for it in results] == [True, True]
    assert all("interrupted while the guest's code" in str(it["warnings"]) for it in results)


def test_under_kernel_nothing_of_user_space_is_kept(lab, daemon):
    daemon.start("[vm web]\nallow = kernel")
    with running(lab, "web", "castor") as pids:
        job = daemon.begin(MEMBER, "web --for 10m --name it")
        lab.let_run("web", *pids)
        daemon.ask(MEMBER, "sessions stop it")
        result, capture = result_of(job), new_capture(lab)
    lab.check(f"cp {result['path']} {capture}")
    addresses = re.findall(r"(?:tip\S*|fup) (0x\w+)", output_of("dump", capture, "--packets"))
    assert len(addresses) > 100 and all(int(address, 16) >> 63 for address in addresses)
    assert b"castor" not in capture.read_bytes() and b"do_syscall_64" in capture.read_bytes()

    (record,) = [record for record in daemon.audit() if record["event"] == "capture"]
    assert record["sha256"] == lab.check(f"sha256sum {capture}").split()[0]
    assert record["trace_bytes"] == result["raw_bytes"] > 0 and record["ram_bytes"] > 100 * 4096


@pytest.mark.parametrize("served", [True, False], ids=["daemon", "alone"])
def test_core_mode_spares_a_neighbour_that_allows_nothing(daemon, served):
    text = "qmp-sockets = /run/lab/*.qmp\n[vm plain]\nallow = kernel\n[vm mute]\nallow = {}".format
    user, words = MEMBER if served else ROOT, recording_of(f"{PLAIN} --mode core")
    (daemon.start if served else daemon.write)(text("none"))
    daemon.await_listed(user, "plain", "mute")
    assert_error(daemon.run(user, words), 3, "allows no tracing", "--mode thread")
    (daemon.reload if served else daemon.write)(text("host"))
    assert daemon.ask(user, words)["mode"] == "core"


@pytest.mark.parametrize("served", [True, False], ids=["daemon", "alone"])
def test_no_record_in_the_log_no_trace(lab, daemon, served):
    (daemon.start if served else daemon.write)("audit-log = /dev/full")
    before = lab.qmp("x-query-intel-pt")
    assert_error(daemon.run(ROOT, recording_of("spare")), 3, "audit log", "No space")
    assert lab.qmp("x-query-intel-pt") == before


def test_without_the_daemon_root_is_bound_and_audited_too(lab, daemon):
    daemon.write("[vm spare]\nallow = host")
    assert_error(daemon.run(ROOT, recording_of("spare --scope kernel")), 3, "policy")
    assert_error(daemon.run(ROOT, "functions spare"), 3, "policy")
    words = recording_of("spare --reason 'ticket 7' --config /dev/null --scope host")
    path = daemon.ask("SUDO_USER=operator", words)["path"]
    daemon.ask(ROOT, recording_of("web --scope host"))
    last = daemon.audit("--vm spare --since -1h")[-1]
    assert (last["login"], last["reason"], last["config"]) == ("operator", "ticket 7", "/dev/null")
    assert last["sha256"] == lab.check(f"sha256sum {path}").split()[0]
    proof = daemon.audit(f"--vm {UUID} --since 2020-01-01 --for-tenant")
    assert [record["event"] for record in proof] == ["refusal", "refusal", "request", "capture"]
    assert not re.search("web|/", str(proof))

    daemon.start()
    assert_error(daemon.run(ROOT, words), 3, "--config")
