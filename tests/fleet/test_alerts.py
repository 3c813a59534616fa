"""`fleet serve`."""

import http.client
import json

import pytest
from cluster import events
from lab.servers import Alertmanager, Webhook, wait_for
from standins import SPIN


def post(webhook, body, path="/record", token=Webhook.TOKEN, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", webhook.port, timeout=60)
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    try:
        connection.request("POST", path, body, headers)
        reply = connection.getresponse()
        return reply.status, json.load(reply)
    finally:
        connection.close()


def notification(start="1", status="firing", **labels):
    alert = {"status": status, "startsAt": start, "labels": {"alertname": "Slow", **labels}}
    return json.dumps({"version": "4", "alerts": [alert]})


def outcome(webhook, path="/record", **alert):
    status, reply = post(webhook, notification(**alert), path)
    assert status == 200, reply
    return reply["alerts"][0]


def test_alertmanager_repeats_itself_and_one_vm_is_traced_once(fleet):
    host = fleet.add_host("one", ["web", "db"])
    webhook = fleet.start(Webhook(fleet.folder, fleet.nats, "--for", "10ms", "--cooldown", "0s"))
    manager = fleet.start(Alertmanager(fleet.folder / "am", webhook.url + "/record", webhook.TOKEN))
    manager.fire(alertname="Slow", domain="web", severity="page")
    wait_for("a repeat", lambda: len(webhook.outcomes()) >= 2)
    first, second = webhook.outcomes()[:2]
    assert (first["outcome"], first["selector"], second["outcome"]) == (
        "started",
        "vm=web",
        "repeated",
    )

    webhook.process.terminate()
    assert webhook.process.wait() == 0, webhook.log()
    webhook.start()
    assert wait_for("a repeat after the restart", webhook.outcomes)[0] == second
    fleet.await_states(first["request"], web="done")
    assert [(it["vm"], it["reason"]) for it in events(host, "request")] == [("web", "alert Slow")]


def test_a_cooldown_and_what_is_ignored(fleet):
    host = fleet.add_host("one", {"a": SPIN, "b": SPIN}, "labels = tier=front")
    options = ["--for", "10ms", "--max", 1, "--map", "instance=vm", "--map", "tier"]
    webhook = fleet.start(Webhook(fleet.folder, fleet.nats, *options))
    first = outcome(webhook, instance="a", tier="front")
    assert (first["outcome"], first["selector"]) == ("started", "vm=a,tier=front")
    later = [outcome(webhook, start="2", instance="a", tier="front") for _ in range(2)]
    assert [(it["outcome"], it["request"]) for it in later] == [
        ("cooldown", first["request"]),
        ("repeated", first["request"]),
    ]
    for alert, phrase in [
        ({"instance": "b", "status": "resolved"}, "not firing"),
        ({"vm": "b"}, "none of the labels"),
        ({"instance": "*"}, "a pattern"),
        ({"instance": "b,tier=front"}, "a pattern"),
        ({"instance": "c"}, "no running VM"),
        ({"tier": "front"}, "2 VMs match"),
    ]:
        result = outcome(webhook, **alert)
        assert result["outcome"] == "ignored" and phrase in result["why"]

    host.ask("watch", "add", "b", "--scope", "host")
    fleet.await_states(outcome(webhook, "/snapshot", instance="b")["request"], b="done")
    assert [it["snapshot"] for it in fleet.ask("status")["requests"]] == [False, True]


def test_the_door(fleet):
    webhook = fleet.start(Webhook(fleet.folder, fleet.nats))
    good = notification(vm="a")
    assert f"127.0.0.1:{webhook.port}" in webhook.log()
    assert (
        post(webhook, None, token=None)[0]
        == post(webhook, None, token=webhook.TOKEN[:-1])[0]
        == 401
    )
    assert post(webhook, None, "/other")[0] == 404
    assert post(webhook, None, **{"Content-Length": str(2**20 + 1)})[0] == 413
    with pytest.raises(OSError):
        post(webhook, iter([b" " * 2**16] * 64))
    for body in ("", "[]", "{", '{"alerts": []}', good.replace('"4"', '"5"')):
        assert post(webhook, body)[0] == 400
    status, reply = post(webhook, json.dumps({"version": "4", "alerts": [0] * 100_001}))
    assert status == 400 and "limit of 100000 values" in str(reply)
    assert post(webhook, good)[0] == 200
    fleet.nats.kill()
    assert post(webhook, good)[0] == 503
    fleet.nats.start()
    wait_for("the connection", lambda: post(webhook, good)[0] == 200)
