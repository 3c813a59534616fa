"""Peers of other versions, and messages that are wrong."""

import json
import random
import time

import pytest
from cluster import events, states_of
from product import assert_error
from wire import VERSION, order

NEWER = {"major": 1, "minor": 7, "novelty": {"deep": [1, 2]}}


def test_bad_orders_are_refused_with_a_reason(fleet):
    host = fleet.add_host("one", ["web"])
    fleet.add_host("two", ["theirs"])
    client, fleet_agent, past = fleet.client(), host.fleet_agent(), time.time_ns() - 5 * 10**9
    cases = [
        (order("one", "web", padding="x" * 400000), "the limit is"),
        (order("one", "web", major=2), "version 2 of"),
        (order("one", "web", start_unix_ns=past, deadline_unix_ns=past), "expired"),
        (order("one", "web", deadline_unix_ns=2**62), "deadline_unix_ns"),
        (order("one", "web", window_ns=-1), "window_ns"),
        (order("one", "web", action="reboot"), "action"),
        (order("one", "web", vms=["web", "web"]), "vms"),
        (order("one", "web", scope=3), "scope"),
        (order("one", "web", scope="everything"), "scope"),
        (order("two", "web"), "another host"),
        (order("one", "theirs"), "not on this host"),
        (order("one", f"qmp:{fleet.folder}/two/0.qmp"), "not on this host"),
    ]
    for number, (body, phrase) in enumerate(cases):
        status = client.order("one", f"bad{number}", body)
        assert status["state"] == "refused" and phrase in status["error"]["message"], status
    for junk in (b"", b'{"major": 1, "ac', b'{"major": 1, "x": "\xff"}', b'{"x": ' + b"[" * 50000):
        assert "seq" in client.request("vt.order.one", junk)
    fleet.await_calm()
    assert host.log().count("is refused: the message is not a JSON object") == 4
    assert not events(host, "request")
    assert states_of(fleet.ask("record", "vm=web", "--for", "10ms")) == {"web": "done"}
    assert host.fleet_agent() == fleet_agent


def test_an_order_of_a_newer_minor_is_carried_out_once(fleet):
    host = fleet.add_host("one", ["web"])
    body = order("one", "web", **NEWER, over_budget=True)
    first = fleet.client().order("one", "new", body)
    fleet.await_calm()  # until then another would join the first, and get no result of its own
    again = fleet.client().order("one", "new", body)
    assert (first["state"], first["minor"]) == ("done", 0)
    assert again["capture"] == first["capture"]
    assert [it["over_budget"] for it in events(host, "request")] == [False]


def test_a_refused_order_is_refused_again_after_its_cause_has_gone(fleet):
    host = fleet.add_host("one", ["web"], section="require-reason = yes\n" + fleet.section("one"))
    body = order("one", "web")
    first = fleet.client().order("one", "new", body)
    fleet.await_calm()
    host.stop()
    host.text = fleet.section("one")
    fleet.start_host(host)
    again = fleet.client().order("one", "new", body)
    assert first["state"] == "refused" and "wants a reason" in first["error"]["message"]
    assert (again["state"], again["error"]) == ("refused", first["error"])
    assert len(events(host, "refusal")) == 1 and not events(host, "request")


def test_only_a_request_s_own_captures_are_lent(fleet):
    host = fleet.add_host("one", ["web"])
    own = host.ask(
        "record", "web", "--for", "10ms", "--scope", "host", "-o", fleet.folder / "own.vtrace"
    )
    ask = {**VERSION, "request": "none", "vm": "web", "offset": 0}
    for body, phrase in [
        ({**ask, "id": own["id"]}, "has not traced"),
        ({**ask, "request": "../captures/" + own["id"]}, "names no request"),
        ({**ask, "offset": -1}, "names no request"),
        ({**ask, "major": 2}, "version 2"),
        ({**ask, "user": "x" * 5000}, "the limit is"),
    ]:
        assert phrase in fleet.client().request("vt.fetch.one", body)["error"]["message"]


def test_a_fetch_is_answered_only_to_an_inbox(fleet):
    fleet.add_host("one", [])
    client = fleet.client()
    client.subscribe("elsewhere")
    client.publish("vt.fetch.one", VERSION, reply="elsewhere")
    assert "error" in client.request("vt.fetch.one", VERSION)
    assert not client.messages


def play_host(fleet, name, version):
    vm = {"name": f"{name}-vm", "labels": {"app": "web"}, "novelty": 1}
    fleet.ask("list")
    assert "seq" in fleet.client().request(f"vt.host.{name}", {**version, "vms": [vm]})


def test_hosts_of_other_versions(fleet):
    play_host(fleet, "newer", NEWER)
    play_host(fleet, "alien", {"major": 2, "minor": 0})
    done = fleet.run("list", "--json")
    assert "the roster of alien is refused: the message is of version 2" in done.stderr
    assert [host["state"] for host in json.loads(done.stdout)["hosts"]] == ["unreadable", "up"]

    client = fleet.client()
    client.subscribe("vt.order.>")
    request = fleet.submit("*", "--for", "10ms")
    assert json.loads(client.receive("vt.order.newer"))["minor"] == 0

    def say(kind, body, host="newer"):
        client.request(f"vt.result.{request}.{kind}.{host}", body)

    say("status", {**NEWER, "state": "warming-up", "vms": ["newer-vm"]})
    say("status", {**VERSION, "state": "failed", "vms": ["newer-vm"]}, host="alien")
    say("status", {"major": 2, "state": "failed", "vms": ["newer-vm"]})
    assert fleet.states(request) == {"newer-vm": "waiting"}
    assert "a message of newer is refused" in fleet.run("status", request).stderr

    rows = [["\x1b[2Jhot", "app", 75, 0, 1, "more"], ["cold", "app", 25, 0, 1]]
    say("summary", {**NEWER, "vm": "newer-vm", "instructions": 100, "functions": rows})
    say("status", {**NEWER, "state": "done", "vms": ["newer-vm"], "capture": {"sha256": "../x"}})
    assert [it["share"] for it in fleet.ask("report", request)["functions"]] == [0.75, 0.25]
    assert "\\x1b[2Jhot" in fleet.output("report", request)
    assert_error(fleet.run("get", request), 1, "has no capture")


def test_a_stored_request_that_cannot_be_read(fleet):
    fleet.ask("list")
    for key in ("purpose", "scope", "window", "deadline"):
        document = {"selector": "*", "window": "1s", key: "\x1b[2J"}
        fleet.client().request(f"vt.request.{key}.head", {**NEWER, "document": document})
        done = fleet.run("status", key)
        assert "\x1b" not in done.stderr
        assert_error(done, 1, f"request {key} cannot be read")


def mangle(chance, value):
    """The same shape, with some of its parts replaced."""
    if chance.random() < 0.15:
        return chance.choice([None, -1, 2**64, 1e308, float("nan"), "\x1b", [], {}, [[]], True])
    if isinstance(value, dict):
        return {key: mangle(chance, it) for key, it in value.items()}
    return [mangle(chance, it) for it in value] if isinstance(value, list) else value


def test_what_hosts_say_may_be_anything(fleet):
    chance, client, names = random.Random(1), fleet.client(), [f"h{i}" for i in range(60)]
    vm = {"name": "vm", "uuid": None, "allow": "all", "spare_percent": 1, "labels": {"a": "b"}}
    roster = {"version": "1", "spare_bytes": 1, "paused": False, "vms": [vm, vm]}
    summary = {"instructions": 9, "coverage": 0.5, "time": {"guest": 0.5, "halted": 0.5}}
    summary |= {"findings": [{"kind": "io", "share": 0.5}], "functions": [["f", "m", 5, 5, 5]] * 3}
    status = {"state": "done", "vms": ["vm"], "capture": {"id": "1"}, "error": {"message": "m"}}

    def send(subject, body, **fixed):
        client.request(
            subject, {**{key: mangle(chance, it) for key, it in body.items()}, **VERSION, **fixed}
        )

    fleet.ask("list")
    for name in names:
        send(f"vt.host.{name}", roster)
    request = fleet.submit("*", "--for", "10ms", "--purpose", "profile", "--max", "100%")
    for name in names:
        send(f"vt.result.{request}.summary.{name}", summary, vm="vm")
        send(f"vt.result.{request}.status.{name}", status)
    assert fleet.ask("report", request)["replicas"] > 20
    for words in (["list"], ["list", "--hosts"], ["status", request], ["report", request]):
        assert "\x1b" not in fleet.output(*words)
        json.loads(fleet.output(*words, "--json"), parse_constant=lambda it: 1 / 0)


def test_replicas_that_were_sampled(fleet):
    """One differs. Another has so few samples that it seems to, and a third was traced."""
    chance, client = random.Random(1), fleet.client()
    vm = {"name": "vm", "uuid": None, "allow": "all", "spare_percent": 1, "labels": {}}
    names = [*(f"usual{i}" for i in range(8)), "odd", "idle", "traced"]

    def summary_of(name):
        if name == "traced":
            return {
                "instructions": 7,
                "self_ns": 10**9,
                "functions": [["f0", "app", 7, 10**9, 1]],
            }
        count = 4 if name == "idle" else 500
        drawn = chance.choices(range(11), [1] * 10 + [5 * (name == "odd")], k=count)
        rows = [[f"f{it}", "app", None, drawn.count(it) * 2 * 10**6, None] for it in set(drawn)]
        return {
            "samples": count,
            "self_ns": count * 2 * 10**6,
            "no_flow": "no",
            "functions": rows,
        }

    fleet.ask("list")
    for name in names:
        client.request(f"vt.host.{name}", {**VERSION, "version": "1", "vms": [vm]})
    request = fleet.submit("*", "--for", "1s")
    summaries = [summary_of(name) for name in names]
    for name, summary in zip(names, summaries):
        client.request(f"vt.result.{request}.summary.{name}", {**VERSION, **summary, "vm": "vm"})
    found = fleet.ask("report", request)

    assert (found["weight"], found["samples"], found["instructions"]) == ("time", 4504, None)
    assert [(it["host"], it["differences"][0]["name"]) for it in found["outliers"]] == [
        ("odd", "f10")
    ]
    first = found["functions"][0]
    own_ns = sum(row[3] for it in summaries for row in it["functions"] if row[0] == "f0")
    assert (first["name"], first["instructions"], first["calls"]) == ("f0", None, None)
    assert first["share"] == pytest.approx(own_ns / sum(it["self_ns"] for it in summaries))
    assert 0.005 < first["share_error"] < 0.02
    assert "10 of 11 replicas have only samples" in fleet.output("report", request)
