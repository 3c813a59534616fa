"""A boot, as `on-start` records it. It has a host of its own, and takes minutes."""

import json
import subprocess
from collections import Counter

import pytest
from lab.common import VIRT_TRACE
from lab.guest import Guest
from lab.host import boot
from product import report
from rig import new_capture
from service import ROOMY, ROOT, STORE, Daemon

pytestmark = pytest.mark.full


def record_boot(lab, guest):
    """Up to when the guest is ready."""
    daemon, capture = Daemon(lab), new_capture(lab)
    daemon.start(f"{ROOMY}[vm {guest.name}]\nallow = all\non-start = record 10m")
    try:
        lab.start_guests([guest])
        for session in daemon.ask(ROOT, "sessions list")["sessions"]:
            if session["state"] == "recording":
                lab.check(f"virt-trace sessions stop {session['name']}")
        lab.check(f"until cp {STORE}/*.vtrace {capture}; do sleep 1; done 2>/dev/null")
    finally:
        daemon.remove()
    return capture


def first_64_bit_ns(capture):
    command = [VIRT_TRACE, "dump", capture, "--packets", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dump:
        modes = (json.loads(line) for line in dump.stdout if "mode.exec" in line)
        first = next(packet for packet in modes if "64" in packet["payload"])
        dump.kill()
    return first["time_ns"]


# The first unpacks itself with LZ4, and the second with zstd, which takes far longer.
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_the_flow_covers_a_boot_from_its_first_64_bit_instruction(kernel):
    with boot(spare_mib=1024) as lab:
        capture = record_boot(lab, Guest("fresh", kernel=kernel))
        result = report(capture, "--since", f"{first_64_bit_ns(capture)}ns")
        n_initcalls = int(lab.in_guest("fresh", "grep -c ' __initcall__' /proc/kallsyms"))
    assert result["coverage"] >= 0.85, result["warnings"]
    assert {gap["cause"] for gap in result["gaps"]}.isdisjoint({"mismatch", "unknown-instruction"})

    # Init code has been freed by the end. Many initcalls are short, and some fall in gaps.
    calls = Counter()
    for row in result["functions"]:
        calls[row["name"]] += row["calls"]
    assert calls["kernel_init_freeable"] == 1 and calls["unpack_to_rootfs"]
    assert n_initcalls / 2 < calls["do_one_initcall"] <= 1.05 * n_initcalls
