"""A boot, as `on-start` records it. It has a host of its own, and takes minutes."""

import json
import subprocess
from collections import Counter

import pytest
from lab.common import VIRT_TRACE
from lab.guest import Guest
from lab.host import boot
from lab.machine import START_TIMEOUT_S
from product import report
from rig import new_capture
from service import ROOMY, ROOT, STORE, Daemon

pytestmark = pytest.mark.full


def record_boot(lab, guest):
    """Up to when the guest is ready. An emulated host takes seconds to open a window, so the
    firmware waits for that."""
    daemon, capture = Daemon(lab), new_capture(lab)
    daemon.start(f"{ROOMY}[vm {guest.name}]\nallow = all\non-start = record 20m")
    try:
        lab.check(guest.prepare(lab.work), START_TIMEOUT_S)
        # A session is listed as recording while it still gets ready.
        is_draining = "grep -qsx vt-drain /proc/[0-9]*/task/*/comm"
        lab.check(f"until {is_draining}; do sleep 0.5; done", START_TIMEOUT_S)
        (session,) = daemon.ask(ROOT, "sessions list")["sessions"]
        lab.start_guests([guest], [f"virsh -q send-key {guest.name} KEY_SPACE"])
        # It has ended by itself if its room is used up.
        lab.run(f"virt-trace sessions stop {session['name']}")
        lab.check(f"until cp {STORE}/*.vtrace {capture}; do sleep 1; done 2>/dev/null")
    finally:
        daemon.remove()
    return capture


def first_64_bit_ns(capture):
    """The firmware has none, so this is the kernel's decompressor."""
    command = [VIRT_TRACE, "dump", capture, "--packets", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dump:
        try:
            modes = (json.loads(line) for line in dump.stdout if "mode.exec" in line)
            assert next(modes)["payload"] != "64-bit", "the window opened after the kernel began"
            return next(it["time_ns"] for it in modes if it["payload"] == "64-bit")
        finally:
            dump.kill()


def test_the_flow_covers_a_boot_from_its_first_64_bit_instruction():
    with boot(spare_mib=1024) as lab:
        capture = record_boot(lab, Guest("fresh", kernel="6.1", waits_for_key=True))
        result = report(capture, "--since", f"{first_64_bit_ns(capture)}ns")
        n_initcalls = int(lab.in_guest("fresh", "grep -c ' __initcall__' /proc/kallsyms"))
    assert result["coverage"] >= 0.85, result["warnings"]
    causes = {gap["cause"] for gap in result["gaps"]}
    assert causes.isdisjoint({"code-mismatch", "unknown-instruction"})

    # Init code has been freed by the end. Many initcalls are short, and some fall in gaps.
    calls = Counter()
    for row in result["functions"]:
        calls[row["name"]] += row["calls"]
    assert calls["kernel_init_freeable"] == 1 and calls["unpack_to_rootfs"]
    assert n_initcalls / 2 < calls["do_one_initcall"] <= 1.05 * n_initcalls
