"""Sampling a distribution's programs, the kernel's modules, and a guest with no agent."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from lab.common import CACHE
from lab.guest import Guest
from lab.host import boot
from lab.packages import nginx
from node import node_files, start_node
from product import report
from rig import record, recording
from test_nginx import CONFIGURATION
from test_sample import FAST, count, is_in_kernel, is_whole, names, sample, stacks_of, started

pytestmark = pytest.mark.full

REDIS = [Path("/usr/bin", it) for it in ("redis-check-rdb", "redis-cli", "redis-benchmark")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    source = Path(__file__).parent / "programs/served.go"
    settings = os.environ | {"CGO_ENABLED": "0", "GOCACHE": str(CACHE / "go")}
    subprocess.run(["go", "build", "-o", folder / "served", source], env=settings, check=True)
    (folder / "nginx.conf").write_text(CONFIGURATION.replace("root /srv; directio 4k", "root /"))
    return folder / "served", folder / "nginx.conf"


@pytest.fixture(scope="module")
def lab(files):
    web = Guest("web", files=[*REDIS, nginx(), *files], modules=["tcp_bbr"])
    with boot([web], cpu="amd-no-pt", spare_mib=512) as lab:
        lab.in_guest("web", "echo bbr >/proc/sys/net/ipv4/tcp_congestion_control")
        yield lab


def serve(lab, command, programs, seconds):
    lab.in_guest("web", f"({command}) >/dev/null; sleep 2; killall -STOP {programs}")
    try:
        with recording(lab, "web", FAST) as window:
            lab.in_guest(
                "web", f"killall -CONT {programs}; sleep {seconds}; killall -STOP {programs}"
            )
    finally:
        lab.in_guest("web", f"killall -KILL {programs}")
    return window.capture


@pytest.fixture(scope="module")
def redis(lab):
    command = (
        "cp /usr/bin/redis-check-rdb /tmp/redis-server; /tmp/redis-server --save '' & "
        "until redis-cli ping; do sleep 0.2; done; redis-benchmark -n 100000000 -c 4 -P 16 -t set &"
    )
    return serve(lab, command, "redis-server redis-benchmark", 5)


@pytest.fixture(scope="module")
def servers(lab, files):
    users = "echo root:x:0:0::/: >/etc/passwd; echo root:x:0: >/etc/group"
    command = f"{users}; {nginx()} -c {files[1]}; GOGC=10 {files[0]} &"
    return serve(lab, command, "nginx served", 10)


def assert_whole(capture, process, *callers):
    stacks, ends = stacks_of(capture, "--process", process), Counter()
    for stack in stacks:
        ends[True if is_whole(stack) else stack[1]["name"]] += stack[-1]["samples"]
    print(f"{process}: {ends[True]} of {ends.total()} stacks are whole.")
    assert ends.total() > 100 and ends[True] >= 0.95 * ends.total(), ends
    for caller in callers:
        assert any(caller in names(stack) for stack in stacks if is_whole(stack)), caller


@pytest.mark.kernels
def test_redis(redis):
    assert_whole(redis, "redis-server", "aeMain")


def test_modules_of_the_kernel(redis):
    stacks = [it for it in stacks_of(redis) if "bbr_main" in names(it)]
    assert count(stacks) > 2
    assert all("tcp_ack" in names(stack) for stack in stacks)


@pytest.mark.kernels
def test_nginx(servers):
    assert_whole(servers, "nginx", "ngx_process_events_and_timers")


@pytest.mark.kernels
def test_go(servers):
    assert_whole(servers, "served", "net/http.(*conn).serve", "runtime.gcDrain")


def test_programs_that_are_being_loaded(lab):
    with recording(lab, "web", FAST) as window:
        lab.in_guest("web", "for i in 1 2 3 4 5; do redis-cli --version; done")
    loading = [
        stack
        for stack in stacks_of(window.capture, "--process", "redis-cli")
        if any(node["module"] == "ld-linux-x86-64.so.2" for node in stack)
    ]
    assert count(filter(is_whole, loading)) > 0.9 * count(loading) > 20


def test_functions_of_a_jit(lab):
    script = (
        "function hotLoop(n) { let x = 1; while (n--) x = (x * 31 + n) | 0; return x; }\n"
        "function warmCaller() { return hotLoop(3000) + 1; }\n"
        "function driver() { for (let i = 0; i < 10; i++) warmCaller(); }\n"
        "for (let i = 0; ; i++) { driver(); if (i == 3000) require('fs').closeSync(1); }\n"
    )
    with started(lab, "node", files=node_files(lab, script), memory_mib=384, vcpus=1) as guest:
        start_node(lab, guest, "--no-turbo-inlining")
        capture = record(lab, guest, f"--for 2s {FAST} --over-budget")
    hot = [it for it in stacks_of(capture) if "hotLoop" in (names(it)[-1] or "")]
    assert count(hot) > 100
    for stack in hot:
        callers = " ".join(map(str, names(stack)[-3:]))
        assert re.search("driver.*warmCaller.*hotLoop", callers), names(stack)


def test_without_the_agent(lab):
    with started(lab, "mute", agent=False) as guest:
        capture = sample(lab, guest, 3)
    stacks = stacks_of(capture)
    reads = [it for it in stacks if "read_zero" in names(it)]
    assert count(reads) > 10
    for stack in reads:
        kernel = [node["name"] for node in stack if is_in_kernel(node)]
        assert kernel[0].startswith("entry_SYSCALL_64") and all(kernel), kernel

    # The program's own table lies beside data that it reads, so that much is in its page tables.
    assert max(sum(not is_in_kernel(node) for node in it) for it in stacks) >= 8
    assert report(capture)["stacks"]["whole"] > 0
