"""A tenant VM: its initramfs, and its libvirt domain or QEMU command line."""

import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

from .common import BUILD, INSIDE, KERNEL_OPTIONS, SYSTEM_PATH, LabError
from .initramfs import Initramfs
from .kernel import Defaults, Kernel, get_kernel

AGENT_CHANNEL = "org.virt-trace.agent.0"
SHELL_CHANNEL = "org.virt-trace.lab.shell"
QEMU = "/usr/bin/qemu-system-x86_64"

# In the emulated host.
SOCKETS = "/run/lab"


@dataclass
class Guest:
    name: str
    command: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    vcpus: int = 1
    pin: str | None = None
    agent: bool = True
    libvirt: bool = True
    kernel: str = field(default_factory=lambda: Defaults.guest)  # its series
    cloud_kernel: bool = True
    compressed_kernel: bool = True  # if not, it boots sooner, and at a fixed address
    kernel_options: str = ""
    modules: list[str] = field(default_factory=list)  # that it loads as it boots
    memory_mib: int = 256
    max_vcpus: int = 0  # under libvirt, if more can be plugged in
    reboots: bool = False  # under libvirt
    waits_for_key: bool = False  # under libvirt, in its firmware, for up to a minute
    user: int = 0  # under libvirt, QEMU's uid and gid
    devices: str = ""  # under libvirt, more XML
    qemu_options: str = ""  # outside libvirt

    def console(self, work: Path) -> Path:
        return work / f"{self.name}.console"

    def image(self) -> Path:
        kernel = get_kernel(self.kernel, self.cloud_kernel)
        return kernel.image if self.compressed_kernel else kernel.vmlinux()

    def prepare(self, work: Path) -> str:
        """Writes the VM's files into `work`, and returns the command that starts it."""
        kernel = get_kernel(self.kernel, self.cloud_kernel)
        initrd = work / f"{self.name}.initrd"
        self._build_initrd(initrd, kernel)
        self.memory_mib += 3 * initrd.stat().st_size >> 20
        self.memory_mib += self.memory_mib % 2
        options = f"{KERNEL_OPTIONS} {self.kernel_options}"
        if not self.libvirt:
            return shlex.join(self._qemu_command(self.image(), initrd, options, work))
        # libvirt gives a new file to root, which fails in a folder that an ordinary user shares.
        self.console(work).touch()
        image = self.image()
        if self.user:
            image = Path(shutil.copy(image, work / f"{self.name}.kernel"))
        xml = work / f"{self.name}.xml"
        xml.write_text(self._domain_xml(image, initrd, options, work))
        start = shlex.join(["virsh", "-q", f"define '{xml}'; start {self.name}"])
        if not self.user:
            return start
        # Its QEMU has to reach its kernel, its console and its sockets.
        shared = shlex.join(["/dev/kvm", str(self.console(work))])
        return (
            f"chmod 755 {shlex.quote(str(work))}; chmod 777 {SOCKETS}; chmod 666 {shared}; {start}"
        )

    def _build_initrd(self, output: Path, kernel: Kernel) -> None:
        modules = kernel.modules("virtio_pci", "virtio_console", *self.modules)
        image = Initramfs(output.with_suffix(".tree"), INSIDE / "guest-init", modules)
        if self.agent:
            image.copy(BUILD / "guest-agent/virt-trace-agent", "/usr/sbin/virt-trace-agent")
        command = list(self.command)
        if command:
            program = shutil.which(command[0], path=f"{os.environ['PATH']}:{SYSTEM_PATH}")
            if not program:
                raise LabError(f"VM {self.name}: there is no program {command[0]}")
            command[0] = os.path.abspath(program)
        for path in self.files + [Path(word) for word in command if os.path.isfile(word)]:
            image.add(path.absolute())
        here = shlex.quote(os.getcwd())
        libraries = shlex.quote(os.environ.get("LD_LIBRARY_PATH", ""))
        image.write(
            "/workload",
            f"mkdir -p {here}; cd {here}\n"
            f"export LD_LIBRARY_PATH={libraries}\nexec {shlex.join(command)}\n",
        )
        image.pack(output)

    def _channels(self) -> dict[str, str]:
        channels = {SHELL_CHANNEL: f"{SOCKETS}/{self.name}.shell"}
        if self.agent:
            channels[AGENT_CHANNEL] = f"{SOCKETS}/{self.name}.agent"
        return channels

    def _qemu_command(self, kernel: Path, initrd: Path, options: str, work: Path) -> list[str]:
        argv = ["taskset", "-c", self.pin] if self.pin else []
        argv += [QEMU, "-name", self.name, "-accel", "kvm", "-cpu", "host", "-M", "q35"]
        argv += ["-m", str(self.memory_mib), "-smp", str(self.vcpus), "-nodefaults"]
        argv += ["-display", "none", "-no-reboot", "-daemonize", "-device", "virtio-serial-pci"]
        argv += ["-kernel", str(kernel), "-initrd", str(initrd), "-append", options]
        argv += ["-pidfile", f"{SOCKETS}/{self.name}.pid"]
        argv += ["-serial", f"file:{self.console(work)}"]
        argv += ["-qmp", f"unix:{SOCKETS}/{self.name}.qmp,server=on,wait=off"]
        for number, (name, path) in enumerate(self._channels().items()):
            argv += ["-chardev", f"socket,id=port{number},path={path},server=on,wait=off"]
            argv += ["-device", f"virtserialport,chardev=port{number},name={name}"]
        return argv + shlex.split(self.qemu_options)

    def _domain_xml(self, kernel: Path, initrd: Path, options: str, work: Path) -> str:
        pins = "".join(
            f"<vcpupin vcpu='{n}' cpuset='{self.pin}'/>" for n in range(self.vcpus) if self.pin
        )
        channels = "".join(
            "<channel type='unix'>"
            + (f"<source mode='bind' path='{path}'/>" if name == SHELL_CHANNEL else "")
            + f"<target type='virtio' name='{name}'/></channel>"
            for name, path in self._channels().items()
        )
        owner = f"<label>+{self.user}:+{self.user}</label>"
        label = f"<seclabel type='static' model='dac' relabel='no'>{owner}</seclabel>"
        menu = "<bootmenu enable='yes' timeout='60000'/>" if self.waits_for_key else ""
        return f"""<domain type='kvm'>
  <name>{self.name}</name>
  <memory unit='MiB'>{self.memory_mib}</memory>
  <vcpu current='{self.vcpus}'>{self.max_vcpus or self.vcpus}</vcpu>
  <cputune>{pins}</cputune>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>{escape(str(kernel))}</kernel>
    <initrd>{escape(str(initrd))}</initrd>
    <cmdline>{escape(options)}</cmdline>
    {menu}
  </os>
  <features><acpi/><apic/></features>
  <cpu mode='host-passthrough'/>
  {label if self.user else ''}
  <on_reboot>{"restart" if self.reboots else "destroy"}</on_reboot>
  <devices>
    <emulator>{QEMU}</emulator>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <serial type='file'><source path="{escape(str(self.console(work)))}"/></serial>
    {channels}{self.devices}
  </devices>
</domain>
"""
