"""A host with VMX: Bochs' Skylake with Debian's kernel, its kvm_intel, and plain QEMUs.

Bochs has no shared folders. Files go in and out as archives on two raw disks, and a serial port
says when one is ready. So scripts run one at a time, and their files appear when they have ended.
"""

import os
import select
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .common import CACHE, INSIDE, PROGRAMS, VIRT_TRACE, die_with_parent, tool
from .guest import QEMU, Guest
from .host import HOST_KERNEL_OPTIONS
from .initramfs import Initramfs, libraries
from .kernel import get_kernel
from .machine import BOOT_TIMEOUT_S, Machine
from .packages import Archive

PACKAGES = (
    "bochs bochs-term bochsbios vgabios libltdl7 libsamplerate0 "
    "isolinux syslinux-common genisoimage"
)
# The cloud kernel has KVM too, and boots faster.
KERNEL = "6.12"
MODULES = ("ata_piix", "sd_mod", "kvm_intel")
# What ldd does not list.
LOADED_FILES = (
    "/usr/lib/x86_64-linux-gnu/libbpf.so.1",
    "/usr/share/seabios/bios-256k.bin",
    "/usr/share/qemu/kvmvapic.bin",
    "/usr/share/qemu/pvh.bin",
)

# Bochs' clock and its TSC count instructions, so no result depends on this machine's speed or
# load. Its CPUID still claims 3.5 GHz, which the kernel must be told not to believe.
INSTRUCTIONS_PER_S = 100_000_000
KERNEL_OPTIONS = f"{HOST_KERNEL_OPTIONS} tsc_early_khz={INSTRUCTIONS_PER_S // 1000} nokaslr"

DISK_BYTES = 520 * 16 * 63 * 512  # whole cylinders
BLOCK_BYTES = 64 << 10  # as in inside/bochs-init


def _tools() -> Path:
    """Only `make check-full` needs them, so they are fetched when they are first used."""
    root = CACHE / "tools/bochs"
    if not root.exists():
        with Archive().unpacking(PACKAGES.split(), root):
            pass
    return root / "usr"


def _make_cd(work: Path) -> None:
    kernel, tools, tree = get_kernel(KERNEL, cloud=True), _tools(), work / "cd"
    tree.mkdir()
    image = Initramfs(work / "host.tree", INSIDE / "bochs-init", kernel.modules(*MODULES))
    image.pack(tree / "initrd")
    shutil.copy(kernel.image, tree / "linux")
    shutil.copy(tools / "lib/ISOLINUX/isolinux.bin", tree)
    shutil.copy(tools / "lib/syslinux/modules/bios/ldlinux.c32", tree)
    (tree / "isolinux.cfg").write_text(f"default linux initrd=initrd {KERNEL_OPTIONS}\n")
    boot = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    tool(tools / "bin/genisoimage", *boot, "-o", work / "cd.iso", tree)
    shutil.rmtree(tree)


def _start_bochs(work: Path, port: str) -> "subprocess.Popen[bytes]":
    tools = _tools()
    for disk in ("inbox", "outbox"):
        with (work / disk).open("wb") as file:
            file.truncate(DISK_BYTES)
    (work / "bochsrc").write_text(
        f"""cpu: model=corei7_skylake_x, ips={INSTRUCTIONS_PER_S}, ignore_bad_msrs=1
cpu: reset_on_triple_fault=0
clock: sync=none, time0=utc
megs: 1536
romimage: file="{tools}/share/bochs/BIOS-bochs-latest", options=fastboot
vgaromimage: file="{tools}/share/vgabios/vgabios.bin"
display_library: term
sound: driver=dummy
plugin_ctrl: speaker=0, parallel=0
ata0-master: type=disk, path=inbox, mode=flat
ata0-slave: type=disk, path=outbox, mode=flat
ata1-master: type=cdrom, path=cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=term, dev={port}
info: action=ignore
error: action=ignore
panic: action=fatal
"""
    )
    # Debian's build starts in its debugger.
    (work / "debugger").write_text("continue\nquit\n")
    lib = tools / "lib/x86_64-linux-gnu"
    env = {"LD_LIBRARY_PATH": str(lib), "LTDL_LIBRARY_PATH": f"{lib}/bochs/plugins"}
    with (work / "emulator.log").open("wb") as log:
        return subprocess.Popen(
            [tools / "bin/bochs-bin", "-q", "-f", "bochsrc", "-rc", "debugger"],
            cwd=work,
            env={**env, "TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )


class BochsHost(Machine):
    """A script runs in `work`, and what it writes there comes back."""

    def __init__(self, work: Path, bochs: "subprocess.Popen[bytes]", port: int) -> None:
        super().__init__(work)
        self.bochs = bochs
        self.port = port
        self.to_send: dict[str, Path] = {}

    def send(self, source: Path, path: str | None = None) -> None:
        """The file and its libraries go in with the next script."""
        self.to_send[path or str(source)] = source
        self.to_send.update({str(library): library for library in libraries(source)})

    def await_answer(self, timeout_s: float, what: str) -> None:
        self.wait_until(lambda: bool(select.select([self.port], [], [], 0.05)[0]), timeout_s, what)
        os.read(self.port, 1)

    def launch(self, script: Path) -> None:
        self.send(script)
        with (self.work / "inbox").open("r+b") as disk:
            with tarfile.open(fileobj=disk, mode="w", dereference=True) as archive:
                for path, source in self.to_send.items():
                    archive.add(source, path)
            blocks = disk.tell() // BLOCK_BYTES + 1
        self.to_send.clear()
        os.write(self.port, os.fsencode(f"{blocks} {script}\n"))
        self.await_answer(BOOT_TIMEOUT_S, f"'{script.read_text()}' to end")
        tool("tar", "-xf", self.work / "outbox", "-C", self.work, "--no-same-owner", "--touch")

    def doze(self) -> bool:
        return self.bochs.poll() is None

    def start_guests(self, guests: Sequence[Guest], commands: Sequence[str] = ()) -> None:
        for guest in guests:
            command, console = guest.prepare(self.work), shlex.quote(str(guest.console(self.work)))
            self.send(guest.image())
            self.send(self.work / f"{guest.name}.initrd")
            # A busy guest would otherwise halve the speed of whatever looks at it.
            self.check(f"renice -n 19 $$; {command}; rm {guest.name}.initrd")
            self.check(f"until grep -q 'lab: guest is ready' {console}; do sleep 1; done")


@contextmanager
def boot_bochs(guests: Sequence[Guest] = ()) -> Iterator[BochsHost]:
    """Yields a host with one CPU, whose guests are up. They must be plain QEMUs."""
    port, far_end = os.openpty()
    tty.setraw(far_end)
    with tempfile.TemporaryDirectory(prefix="virt-trace-bochs-") as name:
        work = Path(name).resolve()
        _make_cd(work)
        bochs = _start_bochs(work, os.ttyname(far_end))
        try:
            host = BochsHost(work, bochs, port)
            host.send(VIRT_TRACE, "/usr/local/bin/virt-trace")
            for file in (Path(QEMU), *map(Path, LOADED_FILES), PROGRAMS / "ask"):
                host.send(file)
            host.await_answer(BOOT_TIMEOUT_S, "the host to boot")
            host.start_guests(guests)
            yield host
        finally:
            bochs.kill()
            bochs.wait()
            os.close(port)
            os.close(far_end)
