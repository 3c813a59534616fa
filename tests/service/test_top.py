"""`top` through the daemon, for scripts and on a terminal. The lab has what needs KVM."""

import json
import re
import shlex
import subprocess
import time

import pytest
from product import VIRT_TRACE, assert_error, output_of, virt_trace
from lab.servers import wait_for
from standins import HALT, SPIN

HOSTILE = "\x1b]0;owned\x07\x1b[2J%s%n\n世界"
ESCAPED = r"\x1b]0;owned\x07\x1b[2J%s%n\x0a世界"
SHARES = ("running", "waiting", "throttled", "halted")


def top(*words):
    """By VM."""
    frame = json.loads(output_of("top", "--json", "--interval", "100ms", *words))
    return {vm["name"]: vm for vm in frame["vms"]}


def follow(host):
    """A `top` without end, and a function that reads its next frame."""
    words = "top --json --count 0 --interval 100ms".split()
    viewer = host.spawn(VIRT_TRACE, *words, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    return viewer, lambda: {vm["name"]: vm for vm in json.loads(viewer.stdout.readline())["vms"]}


class Terminal:
    def __init__(self, folder):
        self.socket = folder / "tmux"

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *map(str, words)]
        return subprocess.check_output(command, text=True)

    def run(self, words):
        line = f"{shlex.quote(str(VIRT_TRACE))} {words}; echo status $?; stty -a; read"
        self.tmux("new-session", "-d", "-x", 120, "-y", 24, "bash", "-c", line)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, pattern):
        screen = [""]

        def matches():
            screen[0] = self.tmux("capture-pane", "-p")
            return re.search(pattern, screen[0], re.M)

        try:
            wait_for(pattern, matches)
        except AssertionError as error:
            raise AssertionError(screen[0]) from error
        return screen[0]


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.tmux("kill-server")


@pytest.mark.parametrize(
    "words, phrase",
    [
        ("--interval 1ms", "100ms"),
        ("--interval 2", "unit"),
        ("--count -1", "0 for no end"),
        ("--sort colour", "waiting"),
        ("web db", "too many"),
    ],
)
def test_wrong_usage(words, phrase):
    assert_error(virt_trace("top", *words.split()), 2, phrase)


def test_shares_are_the_schedulers(host):
    for name, code in ("left", SPIN), ("right", SPIN), ("idle", HALT):
        host.add_vm(name, code)
    host.start()
    schedstat = host.schedstat("left")

    def agrees():
        """Our look begins before that of `top` and ends after it."""
        began_ns, before = time.monotonic_ns(), schedstat()
        vms = top("--interval", "1s")
        after, elapsed_ns = schedstat(), time.monotonic_ns() - began_ns
        truth = [(now - then) / elapsed_ns for now, then in zip(after, before)]
        found = [vms["left"][key] for key in SHARES]
        print(truth, found)
        return found == pytest.approx([*truth, 0, 0], abs=0.05) and vms

    vms = wait_for("the figures of /proc", agrees)
    assert vms["left"]["waiting"] > 0.3 and vms["idle"]["halted"] > 0.9
    assert [vms["left"]["vcpus"][0][key] for key in SHARES] == [vms["left"][key] for key in SHARES]
    assert set(list(vms)[:2]) == {"left", "right"}
    assert list(top("--sort", "name")) == ["idle", "left", "right", "test"]


def test_text_for_scripts_keeps_names_as_text(host):
    host.add_vm(HOSTILE, HALT, vcpus=2)
    host.start("[vm *]\noverhead = 2%")
    text = output_of("top", "--interval", "100ms", "--count", 2)
    assert len(re.findall(rf"^{re.escape(ESCAPED)}( +[\d.]+){{4}} .* 0.00/2$", text, re.M)) == 2
    assert len(re.findall(r"^  vcpu[01]( +[\d.]+){4} ", text, re.M)) == 4
    assert "\x1b" not in text and list(top(HOSTILE)) == [HOSTILE]


def test_consent_and_the_audit_log(host):
    host.add_vm("open", HALT)
    host.add_vm("shy", HALT)
    host.start("default-allow = none\n[vm open]\nallow = host")
    viewer, next_frame = follow(host)
    vms = [next_frame() for _ in range(3)][-1]
    assert vms["open"]["vcpus"] and vms["open"]["budget"]["state"] == "off"
    assert {key for key, value in vms["shy"].items() if value} == {"name", "state", "allow"}

    host.reload("default-allow = none\nrequire-reason = yes\n[vm shy]\nallow = host")
    vms = wait_for("the new policy", lambda: (vms := next_frame())["shy"]["vcpus"] and vms)
    assert {key for key, value in vms["open"].items() if value} == {"name", "state", "allow"}
    assert_error(virt_trace("top", "open", "--reason", "T-1"), 3, "no tracing")
    assert_error(virt_trace("top", "shy"), 3, "--reason")
    assert_error(virt_trace("top", "nobody"), 1, "no such VM")
    assert list(top("shy", "--reason", "T-2")) == ["shy"]
    assert [(it["event"], it["vm"], it.get("reason")) for it in host.audit("top")] == [
        ("request", None, None),
        ("refusal", "open", None),
        ("refusal", "shy", None),
        ("request", "shy", "T-2"),
    ]

    host.stop()
    assert viewer.wait() == 1 and b"closed the connection" in viewer.stderr.read()


def test_vms_come_and_go(host):
    first = host.add_vm("first", HALT)
    host.start()
    _, next_frame = follow(host)
    assert next_frame()["first"]["vcpus"]
    host.add_vm("second", HALT)
    first.kill()
    first.wait()
    vms = wait_for("a change", lambda: "first" not in (vms := next_frame()) and vms)
    wait_for("the second", lambda: next_frame().get("second", {}).get("vcpus"))
    assert "test" in vms


def test_on_a_terminal(host, terminal):
    for name, code, vcpus in ("able", HALT, 2), ("busy", SPIN, 1), (HOSTILE, HALT, 1):
        host.add_vm(name, code, vcpus)
    host.start("[vm test]\nallow = none")
    terminal.run("top --interval 200ms --sort running")
    screen = terminal.shows(r"by running\nVM +RUN% .* HOTTEST\nbusy +\d")
    assert ESCAPED in screen and re.search(r"^test +\(allow = none\)$", screen, re.M)
    assert "owned" not in terminal.tmux("display-message", "-p", "#{pane_title}")

    terminal.press("n")
    terminal.shows(r"by name\n.*\n\\x1b.*\nable .*\nbusy .*\ntest ")
    terminal.press("n")
    terminal.shows(r"reversed\n.*\ntest .*\nbusy .*\nable ")
    terminal.press("Down", "Down", "Enter")
    assert "busy" not in terminal.shows(r"HOTTEST\nable .*\n  vcpu0 .*\n  vcpu1 [\s\S]*Esc back")
    terminal.press("Escape")
    terminal.shows(r"^busy .*\nable .*\n\\x1b")
    terminal.press("v")
    terminal.shows(r"^busy .*\n  vcpu0 .*\nable .*\n  vcpu0 .*\n  vcpu1 ")

    terminal.press("v", "End")
    terminal.tmux("resize-window", "-x", 40, "-y", 5)
    terminal.shows(r"\A.*\nVM {9} RUN% .*\nable .*\n\\x1b\]0;ow\+ +\d.*\nEnter open")
    terminal.tmux("resize-window", "-x", 1, "-y", 1)
    terminal.press("Home")
    terminal.tmux("resize-window", "-x", 120, "-y", 30)
    terminal.shows(rf"HOTTEST\ntest .*\nbusy .*\nable .*\n{re.escape(ESCAPED)} ")

    terminal.press("q")
    screen = terminal.shows(r"status 0\n[\s\S]* icanon .* echo ")
    assert "HOTTEST" not in screen and len(host.audit("top")) == 1


def test_the_terminal_is_given_back_when_the_daemon_goes(host, terminal):
    host.add_vm("only", HALT)
    host.start()
    terminal.run("top only --interval 100ms")
    terminal.shows(r"^only .*\n  vcpu0 [\s\S]*Esc back")
    host.stop()
    terminal.shows(r"closed the connection[\s\S]*status 1\n[\s\S]* icanon .* echo ")
