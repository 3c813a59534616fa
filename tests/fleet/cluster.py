"""A fleet on loopback: a server, real daemons over stand-in VMs, and an operator's commands."""

import json
import subprocess
from contextlib import ExitStack

from lab.servers import wait_for
from product import VIRT_TRACE, virt_trace
from standins import HALT, Host
from wire import Client


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.stack = ExitStack()
        self.nats = None
        self.options = []

    def start(self, server):
        self.stack.callback(server.kill)
        server.start()
        return server

    def use(self, nats, *options):
        self.nats = self.start(nats)
        self.options = ["--servers", nats.url, *options]

    def client(self, **options):
        client = Client(self.nats.port, **options)
        self.stack.callback(client.close)
        return client

    def section(self, name):
        return f"[fleet]\nservers = {self.nats.url}\nname = {name}\n"

    def add_host(self, name, vms, text="", section=None, until="has joined"):
        """`vms` are names, or a mapping of them to their code."""
        (self.folder / name).mkdir()
        host = Host(self.folder / name)
        self.stack.callback(host.close)
        (host.folder / "node.xml").write_text("<node/>")
        host.uri = f"test://{host.folder}/node.xml"
        for vm in vms:
            host.add_vm(vm, vms[vm] if isinstance(vms, dict) else HALT)
        host.text = f"{section or self.section(name)}\n{text}"
        self.start_host(host, until)
        return host

    def start_host(self, host, until="has joined"):
        host.start(host.text)
        wait_for(until, lambda: until in host.log())

    def run(self, *words):
        return virt_trace("fleet", *words, *self.options)

    def output(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ask(self, *words):
        return json.loads(self.output(*words, "--json"))

    def begin(self, *words):
        """A command in the background."""
        command = map(str, [VIRT_TRACE, "fleet", *words, *self.options])
        process = subprocess.Popen(list(command), stdout=subprocess.PIPE, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def submit(self, *words):
        return self.output("record", "--no-wait", *words).strip()

    def states(self, request):
        return states_of(self.ask("status", request))

    def await_states(self, request, **states):
        def has_come():
            done = self.run("status", request, "--json")
            return (
                not done.returncode and states.items() <= states_of(json.loads(done.stdout)).items()
            )

        wait_for(str(states), has_come)

    def await_calm(self):
        """Until each order has been finished."""
        wait_for("an empty queue", lambda: not self.nats.stored("VT_ORDERS"))


def states_of(status):
    return {vm["name"]: vm["state"] for vm in status["vms"]}


def events(host, event):
    """Those of the fleet's, in the audit log."""
    records = map(json.loads, (host.folder / "audit").read_text().splitlines())
    return [it for it in records if it["event"] == event and it["user"] == "fleet"]
