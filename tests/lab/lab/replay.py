"""Runs the product on this machine, against a replayed host with Intel PT and one VM.

tests/replay has the library that stands in for the kernel, and the program that stands in for QEMU.
docs/lab.md describes both."""

import json
import os
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import flows
from .common import BUILD, TOP, VIRT_TRACE

RAM_BYTES = 16 << 20
PMU = "sys/bus/event_source/devices/intel_pt"
PMU_FILES = {
    "type": 11,
    "tsc_art_ratio": "100:1",
    "max_nonturbo_ratio": 30,
    "caps/mtc": 1,
    "caps/mtc_periods": 249,
    "format/pt": "config:0",
    "format/mtc": "config:9",
    "format/tsc": "config:10",
    "format/noretcomp": "config:11",
    "format/branch": "config:13",
    "format/mtc_period": "config:14-17",
}
# Each has an id, and fields with their offsets and sizes.
TRACEPOINTS: dict[str, tuple[int, dict[str, tuple[int, int]]]] = {
    "kvm/kvm_entry": (101, {}),
    "kvm/kvm_exit": (102, {"exit_reason": (8, 4), "guest_rip": (16, 8), "isa": (24, 4)}),
    "kvm/kvm_nested_vmenter": (103, {}),
    "kvm/kvm_nested_vmexit": (104, {}),
    "kvm/kvm_nested_vmexit_inject": (105, {}),
    "sched/sched_wakeup": (111, {"pid": (24, 4), "target_cpu": (32, 4)}),
    "sched/sched_migrate_task": (112, {"pid": (24, 4), "dest_cpu": (36, 4)}),
}


@dataclass
class Vcpu:
    bytes_per_s: float = 450e6  # of flow while it runs; timing packets and PSBs add 2% and 0.8 MB/s
    exits_per_s: float = 20_000
    busy: float = 1  # it sleeps for the rest of each 10 ms
    cpu: int | None = None  # where it runs; no two may share one
    allowed: Iterable[int] | None = None  # its affinity
    later_bytes_per_s: float | None = None  # from the replay's `later_s` on


def tracepoint_format(name: str, number: int, fields: dict[str, tuple[int, int]]) -> str:
    def lines(of: dict[str, tuple[int, int]]) -> str:
        return "".join(
            f"\tfield:u{8 * size} {field};\toffset:{offset};\tsize:{size};\tsigned:0;\n"
            for field, (offset, size) in of.items()
        )

    common = lines({"common_type": (0, 2)})
    return f'name: {name}\nID: {number}\nformat:\n{common}\n{lines(fields)}\nprint fmt: ""'


class Replay:
    """By default the host has this machine's number of CPUs to spare, and then one for each vCPU.
    With `smt`, CPUs 2n and 2n + 1 are siblings. `own_cpus` is the product's own affinity.
    `unusual` is the share of a made-up flow that goes a random way, which is slow to decode."""

    def __init__(
        self,
        folder: Path,
        vcpus: Sequence[Vcpu],
        capture: Path | None = None,
        cpus: int | None = None,
        own_cpus: Iterable[int] | None = None,
        smt: bool = False,
        later_s: float = 0,
        config: str = "",
        unusual: float = 0.1,
    ) -> None:
        self.folder = folder
        self.cpus = cpus or len(vcpus) + len(os.sched_getaffinity(0))
        self.vm = f"qmp:{folder}/replay.qmp"
        self.peak_bytes = 0
        self.cpu_s = 0.0
        self.environment = {
            **os.environ,
            "LD_PRELOAD": str(BUILD / "tests/replay/libreplay.so"),
            "REPLAY_FOLDER": str(folder),
            "VIRT_TRACE_RUNTIME_DIR": str(folder / "run"),
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
        }
        folder.mkdir(parents=True, exist_ok=True)
        flow = flows.of_capture(capture) if capture else flows.made_up(unusual)
        flow.write(folder / "flow")
        flow.write_ram(folder / "qemu-ram", RAM_BYTES)
        self.qemu = subprocess.Popen(
            [TOP / "tests/replay/qemu", folder, str(len(vcpus))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.qemu.stdout
        self.tids = [int(word) for word in self.qemu.stdout.readline().split()]
        self.describe_kernel(smt)
        sections = [self.describe_vcpu(index, vcpu) for index, vcpu in enumerate(vcpus)]
        (folder / "host.ini").write_text(
            f"[host]\npid={self.qemu.pid}\ncpus={self.cpus}\nvcpus={len(vcpus)}\n"
            f"begin_us={time.monotonic_ns() // 1000}\n"
            f"own_cpus={self.cpu_list(own_cpus)}\nlater_s={later_s}\n{''.join(sections)}"
        )
        (folder / "conf").write_text(
            f"[host]\nstore-dir = {folder}/store\naudit-log = {folder}/audit\n"
            f"qmp-sockets = {folder}/*.qmp\n[host]\n{config}\n"
        )

    def __enter__(self) -> "Replay":
        return self

    def __exit__(self, *_: object) -> None:
        self.qemu.communicate()

    def cpu_list(self, cpus: Iterable[int] | None) -> str:
        return ";".join(map(str, range(self.cpus) if cpus is None else cpus))

    def add_file(self, path: str, text: object) -> None:
        """To the replayed host's /sys or /proc."""
        file = self.folder / "root" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")

    def describe_kernel(self, smt: bool) -> None:
        for name, text in PMU_FILES.items():
            self.add_file(f"{PMU}/{name}", text)
        for name, (number, fields) in TRACEPOINTS.items():
            text = tracepoint_format(name.split("/")[1], number, fields)
            self.add_file(f"sys/kernel/tracing/events/{name}/format", text)
        self.add_file("proc/cpuinfo", "vendor_id: GenuineIntel\ncpu family: 6\nmodel: 158")
        self.add_file("proc/sys/kernel/perf_event_paranoid", -1)
        self.add_file("sys/module/kvm_intel/parameters/ept", "Y")
        self.add_file("sys/kernel/uevent_seqnum", 1)
        self.add_file("sys/devices/system/cpu/online", f"0-{self.cpus - 1}")
        for cpu in range(self.cpus):
            siblings = f"{cpu & ~1}-{cpu | 1}" if smt else cpu
            self.add_file(
                f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings
            )

    def describe_vcpu(self, index: int, vcpu: Vcpu) -> str:
        """Returns its section of host.ini."""
        pid, tid, offset = self.qemu.pid, self.tids[index], -0x123456789A
        cpu = self.cpus - len(self.tids) + index if vcpu.cpu is None else vcpu.cpu
        later = vcpu.bytes_per_s if vcpu.later_bytes_per_s is None else vcpu.later_bytes_per_s
        head, fields = Path(f"/proc/{pid}/task/{tid}/stat").read_text().rsplit(") ", 1)
        stat = ["R" if vcpu.busy else "S", *fields.split()[1:]]
        stat[36] = str(cpu)
        self.add_file(f"proc/{pid}/task/{tid}/stat", f"{head}) {' '.join(stat)}")
        self.add_file(f"sys/kernel/debug/kvm/{pid}-9/vcpu{index}/pid", tid)
        self.add_file(f"sys/kernel/debug/kvm/{pid}-9/vcpu{index}/tsc-offset", offset)
        return (
            f"[vcpu{index}]\ntid={tid}\ncpu={cpu}\nallowed={self.cpu_list(vcpu.allowed)}\n"
            f"tsc_offset={offset}\nbytes_per_s={vcpu.bytes_per_s}\nlater_bytes_per_s={later}\n"
            f"exits_per_s={vcpu.exits_per_s}\nbusy={vcpu.busy}\n"
        )

    def start(self, *words: object, **options: Any) -> "subprocess.Popen[str]":
        """Starts virt-trace in the folder, with an empty log."""
        (self.folder / "log").write_text("")
        has_daemon = (self.folder / "run/socket").exists()
        config = [] if has_daemon else ["--config", self.folder / "conf"]
        command = [str(word) for word in (VIRT_TRACE, *words, *config)]
        return subprocess.Popen(
            command, env=self.environment, cwd=self.folder, text=True, **options
        )

    def run(self, *words: object) -> "subprocess.CompletedProcess[str]":
        """Sets `peak_bytes`, of the largest process, and `cpu_s`, of all."""
        out, err = self.folder / "stdout", self.folder / "stderr"
        with open(out, "w") as stdout, open(err, "w") as stderr:
            process = self.start(*words, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        self.peak_bytes, self.cpu_s = usage.ru_maxrss << 10, usage.ru_utime + usage.ru_stime
        return subprocess.CompletedProcess(
            process.args, process.returncode, out.read_text(), err.read_text()
        )

    def log(self, kind: str) -> list[dict[str, Any]]:
        """What the replayed kernel did in the last run. docs/lab.md has the kinds."""
        entries = map(json.loads, (self.folder / "log").read_text().splitlines())
        return [entry for entry in entries if entry["kind"] == kind]
