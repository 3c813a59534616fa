"""What takes samples by itself on a host with no PT: profiling, `top`, `why` and a watch."""

import json
from contextlib import contextmanager

import pytest
from asking import KEPT, first_of
from lab.guest import Guest
from lab.host import boot
from lab.servers import Nats, wait_for
from product import assert_error, output_of, report
from rig import PROGRAMS, new_capture, perf_event_holders, pinned
from service import ONCALL, ROOMY, ROOT, await_budget, await_firing, await_watch, fetch
from test_service_fleet import bridge

GRANT = "[vm web]\nallow = all\ngroups = oncall\n"


@pytest.fixture(scope="module")
def lab():
    files = [PROGRAMS / name for name in ("castor", "pollux", "faults")]
    with boot([Guest("web", files=files, vcpus=2)], cpu="amd-no-pt") as lab:
        yield lab


@contextmanager
def busy(lab, command):
    pid = lab.in_guest("web", f"taskset 1 {PROGRAMS}/{command} >/dev/null & echo $!").strip()
    try:
        yield
    finally:
        lab.in_guest("web", f"kill -KILL {pid}; wait {pid}; true")


def why(lab, fault):
    """The fault ends with the window, before the emulated host unwinds the samples."""
    with busy(lab, f"faults {fault}"):
        job = lab.start(f"taskset -c 1 virt-trace why web --for 3s -o {KEPT} --json")
        lab.wait_until(lambda: "Recording" in job.stderr.read_text() or job.done(), 300, "a window")
        lab.check("sleep 3.5")
        lab.in_guest("web", "kill -STOP $!")
        done = job.wait()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_profiling_and_top(lab, daemon):
    with pinned(lab, "web", 1, 1), busy(lab, "castor"):
        daemon.start(f"{ROOMY}round = 5m\n{GRANT}profile = yes")
        budget = await_budget(daemon, "web", "samples", lambda it: it["traced_ns"] > 8e9)
        period = daemon.ask(ONCALL, "report web --tree")
    assert (budget["method"], budget["rate_hz"], budget["share"]) == ("sample", 19, 1)
    assert (period["method"], period["instructions"], period["gaps"]) == ("sample", None, [])
    assert period["samples"] > 60 and period["coverage"] > 0.99
    hottest = period["functions"][0]
    assert (hottest["name"], hottest["process"]) == ("castor_step", "castor")
    assert 0 < hottest["share_error"] < 0.15
    nodes = {node["id"]: node for node in period["tree"]}
    callers = {nodes[it["parent"]]["name"] for it in nodes.values() if it["name"] == "castor_step"}
    assert callers == {"castor_work"}

    (vm,) = daemon.ask(ONCALL, "top web --interval 100ms")["vms"]
    assert (vm["profile"]["method"], vm["profile"]["samples"]) == ("sample", period["samples"])
    assert vm["profile"]["functions"][0]["share"] == pytest.approx(hottest["share"])

    capture, _ = fetch(daemon, f"captures get {vm['profile']['capture']}")
    assert report(capture)["samples"] == period["samples"] and capture.stat().st_size < 10_000
    (logged,) = (it for it in daemon.audit() if it["event"] == "capture")
    assert (logged["operation"], logged["method"]) == ("profile", "sample")
    assert [it["window_ns"] for it in logged["windows"]] == [pytest.approx(period["traced_ns"])]

    # The emulated CPU takes far longer for a tick than the guess for a real one.
    budget = await_budget(daemon, "web", "a round", lambda it: it["state"] == "sampling")
    assert 15_000 < budget["tick_ns"] < 1e9 / 19
    daemon.ask(ROOT, "pause")
    assert not perf_event_holders(lab)


def test_why_names_the_code_of_a_storm(lab):
    with pinned(lab, "web", 0, 0):
        answer = why(lab, "storm")
    finding = first_of(answer, "exits")
    assert (finding["reason"], finding["function"]) == ("cpuid", "ask_the_cpu")
    assert finding["summary"].endswith("called by main.")
    assert (answer["method"], answer["pt"], answer["estimated"]) == ("sample", False, True)
    assert answer["functions"][0]["error_ns"] > 0
    assert any("between samples" in line for line in answer["not_seen"])
    kept = new_capture(lab)
    lab.check(f"cp {KEPT} {kept}")
    assert report(kept, "--exits")["vcpus"][0]["exits"] > 1000


@pytest.mark.full
def test_why_finds_a_spin_on_a_lock_whose_holder_is_preempted(lab):
    """Both vCPUs share one CPU."""
    with pinned(lab, "web", 0, 0):
        answer = why(lab, "lock")
    spins = [it for it in answer["findings"] if it["kind"] == "spinning"]
    assert [(it["function"], it["estimated"]) for it in spins] == [("await_lock", True)], answer
    assert spins[0]["caller"] in ("serve_request", "hold_lock")


def test_a_watch_judges_windows_of_samples(lab, daemon):
    daemon.start(GRANT)
    assert_error(daemon.run(ROOT, "watch add web --when 'wall(main) > 1s'"), 4, "needs PT")
    with pinned(lab, "web", 1, 1), busy(lab, "castor"):
        watch = daemon.ask(ROOT, "watch add web --when 'drift > 50%'")
        seen = await_watch(daemon, watch, "a window", lambda it: it["windows"])
    assert (seen["method"], seen["trouble"], seen["fired"]) == ("sample", None, 0)
    assert seen["coverage"] > 0


@pytest.mark.full
def test_drift_fires(lab, daemon):
    daemon.start(GRANT)
    with pinned(lab, "web", 1, 1):
        with busy(lab, "castor"):
            watch = daemon.ask(ROOT, "watch add web --when 'drift > 50%' --max 1")
            assert await_watch(daemon, watch, "a baseline", lambda it: it["seen"])["fired"] == 0
        with busy(lab, "pollux"):
            capture, seen = await_firing(daemon, watch)
    assert "of the samples" in seen["firings"][0]["why"]
    assert report(capture)["functions"][0]["process"] == "pollux"


@pytest.mark.full
def test_the_fleet(lab, daemon, tmp_path):
    def ask(*words):
        return json.loads(output_of("fleet", *words, "--servers", nats.url, "--json"))

    nats = Nats(tmp_path / "nats", 'ping_interval: "1h"')
    try:
        nats.start()
        with bridge(lab, nats) as url, pinned(lab, "web", 1, 1), busy(lab, "castor"):
            daemon.start(f"[fleet]\nservers = {url}\n[vm web]\nallow = all")
            wait_for("the roster", lambda: ask("list", "vm=web")["vms"])
            merged = ask("report", ask("record", "vm=web", "--for", "2s", "--deadline", "5m")["id"])
    finally:
        nats.kill()
    assert merged["weight"] == "time" and merged["samples"] > 100
    assert "castor_step" in [it["name"] for it in merged["functions"][:3]]
    assert merged["vms"][0]["time"]["guest"] > 0.1
