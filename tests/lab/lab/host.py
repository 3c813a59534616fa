"""The emulated host: boots it, starts its guests, and runs commands in both."""

import os
import select
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .common import BUILD, CACHE, INSIDE, KERNEL_OPTIONS, LabError
from .emulator import connect, qmp, start_emulator
from .guest import SOCKETS, Guest
from .initramfs import Initramfs
from .kernel import GUEST_PACKAGE, HOST_PACKAGE, get_kernel

PROGRAMS = ("host/virt-trace", "guest-agent/virt-trace-agent")
MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "msr")
BOOT_TIMEOUT_S = 900


def _tail(path: Path) -> str:
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    return "\n".join(lines[-30:])


class Job:
    """A shell script that runs as root in the emulated host."""

    def __init__(self, lab: "Lab", script: str) -> None:
        self.lab = lab
        self.script = script
        base = lab.work / "jobs" / uuid.uuid4().hex
        self.stdout, self.stderr, self.status = (
            base.with_suffix(suffix) for suffix in (".out", ".err", ".status")
        )
        self.stdout.touch()
        self.stderr.touch()
        base.write_text(script + "\n")
        lab.control.sendall(os.fsencode(base) + b"\n")

    def done(self) -> bool:
        return self.status.exists()

    def wait(self, timeout_s: float | None = 600) -> "subprocess.CompletedProcess[str]":
        self.lab.wait_until(self.done, timeout_s, f"'{self.script}' to end")
        return subprocess.CompletedProcess(
            self.script,
            int(self.status.read_text()),
            self.stdout.read_text(errors="replace"),
            self.stderr.read_text(errors="replace"),
        )


class Lab:
    """A running emulated host. `work` and the caller's directory are shared with it."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self.control: socket.socket = connect(work / "control")

    def wait_until(self, done: Callable[[], bool], timeout_s: float | None, what: str) -> None:
        began = time.monotonic()
        while not done():
            # Nothing is ever sent this way, so the socket is readable only when QEMU has gone.
            if select.select([self.control], [], [], 0.05)[0]:
                raise LabError(f"the emulated host died; we waited for {what}\n{self.console()}")
            if timeout_s and time.monotonic() - began > timeout_s:
                raise LabError(f"timed out waiting for {what}\n{self.console()}")

    def console(self) -> str:
        logs = [self.work / "emulator.log", *sorted(self.work.glob("*console"))]
        return "\n".join(f"--- {log.name}\n{_tail(log)}" for log in logs)

    def qmp(self, command: str, **arguments: Any) -> Any:
        """Asks the emulator itself, not a tenant's QEMU."""
        return qmp(self.work, command, **arguments)

    def start(self, script: str) -> Job:
        return Job(self, script)

    def run(self, script: str) -> "subprocess.CompletedProcess[str]":
        return self.start(script).wait()

    def check(self, script: str) -> str:
        """The output of a script that must succeed."""
        done = self.run("set -e -o pipefail\n" + script)
        if done.returncode:
            raise LabError(f"'{script}' exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def in_guest(self, name: str, line: str) -> str:
        """The output of one line of shell, run as root in a guest."""
        return self.check(shlex.join([str(INSIDE / "ask"), f"{SOCKETS}/{name}.shell", line]))

    def install_programs(self) -> None:
        # Through the shared folder, since the emulated host caches its view of this machine.
        for program in PROGRAMS:
            if (BUILD / program).exists():
                copy = shlex.quote(shutil.copy(BUILD / program, self.work))
                self.check(f"install {copy} /usr/local/bin")

    def start_guests(self, guests: Sequence[Guest], commands: Sequence[str]) -> None:
        for command in commands:
            self.check(command)
        for guest in guests:
            console = guest.console(self.work)
            self.wait_until(
                lambda: console.exists() and b"lab: guest is ready" in console.read_bytes(),
                BOOT_TIMEOUT_S,
                f"{guest.name} to boot",
            )


def _share(tag: str, path: str | Path, options: str = "") -> list[str]:
    escaped = str(path).replace(",", ",,")
    common = "security_model=none,multidevs=remap"
    return ["-virtfs", f"local,mount_tag={tag},path={escaped},{common}{options}"]


def _host_options(work: Path, cpu: str, memory_mib: int, libvirt: bool) -> list[str]:
    kernel = get_kernel(HOST_PACKAGE)
    modules = kernel.modules(*MODULES, *(["kvm_amd"] if cpu == "amd" else []))
    capabilities = CACHE / "libvirt-capabilities"
    capabilities.mkdir(exist_ok=True)
    image = Initramfs(work / "host.tree", INSIDE / "host-init", modules)
    image.copy(INSIDE / "serve", "/serve")
    settings = {"work": work, "here": Path.cwd(), "libvirt": "yes" if libvirt else ""}
    image.write("/settings", "".join(f"{k}={shlex.quote(str(v))}\n" for k, v in settings.items()))
    image.pack(work / "host.initrd")

    options = ["-smp", "2", "-m", str(memory_mib), "-serial", f"file:{work}/console"]
    options += ["-kernel", str(kernel.image), "-initrd", f"{work}/host.initrd"]
    options += ["-append", KERNEL_OPTIONS, "-device", "virtio-serial-pci"]
    options += _share("root", "/", ",readonly=on") + _share("work", work)
    options += _share("here", Path.cwd()) + _share("capabilities", capabilities)
    for name, device in (("control", "virtserialport"), ("terminal", "virtconsole")):
        options += ["-chardev", f"socket,id={name},path={work}/{name},server=on,wait=off"]
        options += ["-device", f"{device},chardev={name},name={name}"]
    return options


@contextmanager
def boot(guests: Sequence[Guest] = (), cpu: str = "amd", libvirt: bool = True) -> Iterator[Lab]:
    """Yields a lab whose guests are up. The Intel CPU has no KVM, and so no guests."""
    if Path.cwd() == Path("/"):
        raise LabError("the current directory is shared writable, so it must not be /")
    with tempfile.TemporaryDirectory(prefix="virt-trace-lab-") as name:
        work = Path(name).resolve()
        (work / "jobs").mkdir()
        commands = [guest.prepare(work, get_kernel(GUEST_PACKAGE)) for guest in guests]
        memory_mib = 1536 + sum(min(guest.memory_mib, 1024) for guest in guests)
        options = _host_options(work, cpu, memory_mib, libvirt and cpu == "amd")
        emulator = start_emulator(work, cpu, options)
        try:
            lab = Lab(work)
            with lab.control:
                lab.wait_until((work / "ready").exists, BOOT_TIMEOUT_S, "the host to boot")
                lab.install_programs()
                lab.start_guests(guests, commands)
                yield lab
        finally:
            emulator.kill()
            emulator.wait()
