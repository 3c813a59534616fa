"""What the lab's tests do again and again."""

import json
import subprocess
import uuid
from contextlib import contextmanager

from lab.common import BUILD
from lab.guest import SOCKETS

PROGRAMS = BUILD / "tests/lab"
PLAIN = f"qmp:{SOCKETS}/plain.qmp"
QUIRKS = "pad long-tnt deferred-tip overflow failed-entry bdm70 skz84 direct-injection".split()


def new_capture(host):
    return host.work / f"{uuid.uuid4().hex}.vtrace"


def record(host, vm, options, prefix=""):
    capture = new_capture(host)
    host.check(f"{prefix} virt-trace record {vm} -o {capture} {options}")
    return capture


class Recording:
    """A `record` in the background, whose window is open."""

    def __init__(self, host, vm, options="", prefix=""):
        self.host = host
        self.capture = new_capture(host)
        command = f"virt-trace record {vm} --for 10m -o {self.capture} {options}"
        self.job = host.start(f"echo $$; exec {prefix} {command}")
        host.wait_until(
            lambda: "Recording" in self.job.stderr.read_text() or self.job.done(), 300, "a window"
        )
        assert not self.job.done(), self.job.stderr.read_text()
        self.pid = int(self.job.stdout.read_text())

    def stop(self, signal="INT"):
        self.host.run(f"kill -{signal} {self.pid}")
        return self.job.wait()


@contextmanager
def recording(host, vm, options="", prefix=""):
    """Records for as long as the block takes, and ends the window as Ctrl-C does."""
    window = Recording(host, vm, options, prefix)
    try:
        yield window
    finally:
        done = window.stop()
    assert done.returncode == 0, done.stderr


@contextmanager
def running(host, guest, *commands):
    """Keeps programs running in a guest. A command may start with taskset."""
    line = "".join(f"{command} >/dev/null & echo $!; " for command in commands)
    pids = host.in_guest(guest, f"PATH=$PATH:{PROGRAMS}; {line}").split()
    try:
        # Until each has done its exec, and run for a while.
        for pid in pids:
            busy = f"[ $(cut -d' ' -f14 /proc/{pid}/stat) -ge 5 ]"
            host.in_guest(guest, f"until {busy}; do sleep 0.1; done")
        yield [int(pid) for pid in pids]
    finally:
        host.in_guest(guest, f"kill {' '.join(pids)}; wait {' '.join(pids)}; true")


def run_and_stay(host, guest, command):
    """Runs a program until it closes its output, and returns that. It lives on until `tidy`."""
    return host.in_guest(guest, f"({PROGRAMS}/{command} & echo $! >>/tmp/staying) | cat")


def tidy(host, guest):
    host.in_guest(guest, "kill $(cat /tmp/staying); rm /tmp/staying")


@contextmanager
def quirks(lab, *names):
    lab.qmp("x-intel-pt-set-quirks", quirks=names)
    try:
        yield
    finally:
        lab.qmp("x-intel-pt-set-quirks", quirks=[])


def record_with_log(lab, vm, options, prefix="", engines=("fast",)):
    """Returns a capture, and what compare-flow says of it for each engine."""
    log = lab.work / "exec.log"
    lab.qmp("x-exec-log", file=str(log))
    try:
        capture = record(lab, vm, options, prefix)
    finally:
        lab.qmp("x-exec-log")
    command = [PROGRAMS / "compare-flow", capture, log]
    verdicts = [json.loads(subprocess.check_output([*command, engine])) for engine in engines]
    log.unlink()
    return capture, verdicts


def assert_flow_is_true(verdict):
    for vcpu in verdict["vcpus"]:
        facts = {key: value for key, value in vcpu.items() if key != "counts"}
        assert facts["instructions"] > 10_000, facts
        assert facts["runs_in_log"] == facts["runs"], facts
        assert (facts["undeclared"], facts["wrong_roots"], facts["stray_spans"]) == (0, 0, 0), facts
    for leak in ("foreign_packets", "foreign_addresses", "foreign_pages"):
        assert verdict[leak] == 0, leak
