"""A real libvirtd and the daemon on this machine, for what would be too slow in the lab. Both run
as an ordinary user in a folder of their own, with QEMUs that have no KVM and never leave their
reset."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .common import BUILD, SYSTEM_PATH, LabError
from .servers import wait_for

NOBODY = 65534
URI = "qemu:///session"
DOMAIN = """<domain type='qemu'><name>{}</name><memory unit='MiB'>16</memory><vcpu>2</vcpu>
<os><type arch='x86_64' machine='pc'>hvm</type></os>
<devices><controller type='usb' model='none'/><memballoon model='none'/></devices></domain>"""


class Session:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.daemon_pid = 0
        places = ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")
        self.environment = {name: str(folder) for name in (*places, "VIRT_TRACE_RUNTIME_DIR")}
        self.environment.update(PATH=f"{folder}:{SYSTEM_PATH}", LIBVIRT_DEFAULT_URI=URI)
        self.environment.update(LIBVIRT_AUTOSTART="0")

    def start(self, *argv: str) -> "subprocess.Popen[str]":
        user = NOBODY if os.geteuid() == 0 else None
        return subprocess.Popen(
            argv,
            env=self.environment,
            cwd=self.folder,
            user=user,
            group=user,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def run(self, *argv: str) -> str:
        process = self.start(*argv)
        output = process.communicate()[0]
        if process.returncode:
            raise LabError(f"'{' '.join(argv)[:80]}' exited {process.returncode}")
        return output

    def define(self, name: str) -> None:
        (self.folder / f"{name}.xml").write_text(DOMAIN.format(name))
        self.run("virsh", "define", f"{name}.xml")

    def daemon_file(self, name: str) -> Path:
        return Path(f"/proc/{self.daemon_pid}/{name}")

    def daemon_rss_bytes(self) -> int:
        return int(self.daemon_file("statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def _destroy_all(self) -> None:
        for name in self.run("virsh", "list", "--name").split():
            self.run("virsh", "destroy", name)


@contextmanager
def session(**environment: str) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="virt-trace-") as name, ExitStack() as stack:
        it = Session(Path(name))
        it.environment.update(environment)
        for program in ("host/virt-trace", "host/virt-traced"):
            shutil.copy(BUILD / program, name)
        shutil.copy(BUILD / "host/hook/virt-trace", it.folder / "hook-program")
        (it.folder / "libvirt").mkdir()
        (it.folder / "libvirt/qemu.conf").write_text('stdio_handler = "file"\n')
        (it.folder / "conf").write_text(f"[host]\nstore-dir = {name}\naudit-log = {name}/audit\n")
        for path in (it.folder, it.folder / "libvirt") if os.geteuid() == 0 else ():
            os.chown(path, NOBODY, NOBODY)
        # libvirtd waits until a QEMU is reaped, and a container's first process may be slow at it.
        for argv, socket in (
            (["tini", "-s", "libvirtd"], "libvirt/libvirt-sock"),
            (["virt-traced", "--config", "conf"], "socket"),
        ):
            process = stack.enter_context(it.start(*argv))
            stack.callback(process.terminate)
            wait_for(" ".join(argv), (it.folder / socket).exists, 60)
        it.daemon_pid = process.pid
        stack.callback(it._destroy_all)
        yield it
