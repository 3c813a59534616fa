"""The emulated host in a fleet whose servers and operator are outside it."""

import json
from collections import Counter
from contextlib import ExitStack, contextmanager

from lab.servers import Alertmanager, Nats, Webhook, wait_for
from product import output_of, report
from rig import running

LABELS = "'<labels><label name=\"service\"> shop </label></labels>'"
WEB = "virsh metadata web urn:virt-trace:labels"


@contextmanager
def bridge(lab, nats):
    """The lab has no network, so one connection to its port 4222 goes out over a serial port."""
    address = {"type": "inet", "data": {"host": "127.0.0.1", "port": str(nats.port)}}
    backend = {"type": "socket", "data": {"addr": address, "server": False}}
    lab.qmp("chardev-add", id="nats", backend=backend)
    lab.qmp("device_add", driver="virtserialport", id="port", chardev="nats", nr=9)
    wait = "until [ -e /dev/vport*p9 ]; do sleep 0.2; done"
    job = lab.start(f"echo $$; {wait}; exec socat -dd TCP-LISTEN:4222,bind=127.0.0.1 /dev/vport*p9")
    try:
        lab.wait_until(lambda: "listening" in job.stderr.read_text(), 120, "the bridge")
        yield "nats://127.0.0.1:4222"
    finally:
        lab.run(f"kill {job.stdout.read_text()}")
        lab.qmp("device_del", id="port")


def test_an_alert_ends_in_a_capture_that_is_reported_elsewhere(lab, daemon, tmp_path):
    with ExitStack() as stack:

        def start(server):
            stack.callback(server.kill)
            server.start()
            return server

        def ask(*words):
            return json.loads(output_of("fleet", *words, "--servers", nats.url, "--json"))

        nats = start(Nats(tmp_path / "nats", 'ping_interval: "1h"'))
        webhook = start(Webhook(tmp_path, nats, "--for", "2s", "--deadline", "10m"))
        manager = start(Alertmanager(tmp_path / "am", f"{webhook.url}/record", webhook.TOKEN))
        lab.check(f"{WEB} --key vt --live --set {LABELS}")
        stack.callback(lab.run, f"{WEB} --live --remove")
        daemon.start(
            f"[fleet]\nservers = {stack.enter_context(bridge(lab, nats))}\n[vm *]\nallow = all"
        )
        wait_for("the roster", lambda: len(ask("list", "host=lab")["vms"]) >= 2)

        with running(lab, "web", "castor"):
            manager.fire(alertname="Slow", service="shop")
            request = wait_for("the alert", webhook.outcomes)[0]["request"]
            wait_for("the capture", lambda: ask("status", request)["ended"], 600)
        manager.kill()
        merged = ask("report", request)
        assert [(vm["host"], vm["name"], vm["state"]) for vm in merged["vms"]] == [
            ("lab", "web", "done")
        ]
        assert len(webhook.outcomes()) > 1 and len(daemon.captures()) == 1

        own = report(ask("get", request, "-o", tmp_path / "web.vtrace")["path"])
        assert merged["instructions"] == own["instructions"] > 0
        summed = Counter()
        for row in own["functions"]:
            summed[row["module"], row["name"]] += row["instructions"]
        rows = {(it["module"], it["name"]): it["instructions"] for it in merged["functions"]}
        assert all(rows[key] == count for key, count in (+summed).most_common(100))
        assert output_of("report", tmp_path / "web.vtrace").startswith("web: 2 vCPUs")
