"""Debian's kernels, unpacked into the cache and never installed."""

import lzma
import re
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .common import CACHE, LabError, tool
from .packages import OWN_SUITE, Archive, archive

# The Debian suite that has each series, and how the names of its metapackages begin.
SERIES = {
    "5.10": ("bullseye", "linux-image"),
    "6.1": (OWN_SUITE, "linux-image"),
    "6.12": (OWN_SUITE, "linux-image-6.12"),
    "latest": ("trixie-backports", "linux-image"),
}
HOST_SERIES = ("6.1", "6.12", "latest")

# The packages of a newer kernel, whose own is empty.
PARTS = r"linux-(base|binary|modules)-\d"


class Defaults:
    """The series of whatever names none. pytest's options change them."""

    guest = "6.12"
    host = "6.1"


def _decompressed(module: Path) -> Path:
    """The emulated CPU would take seconds for it."""
    plain = module.with_suffix("") if module.suffix == ".xz" else module
    if not plain.exists():
        with tempfile.NamedTemporaryFile(dir=plain.parent, delete=False) as file:
            file.write(lzma.decompress(module.read_bytes()))
        Path(file.name).chmod(0o644)
        Path(file.name).rename(plain)
    return plain


@dataclass(frozen=True)
class Kernel:
    root: Path

    @property
    def release(self) -> str:
        return next((self.root / "lib/modules").iterdir()).name

    @property
    def image(self) -> Path:
        among_modules = self.root / f"lib/modules/{self.release}/vmlinuz"
        in_boot = self.root / f"boot/vmlinuz-{self.release}"
        return in_boot if in_boot.exists() else among_modules

    def vmlinux(self) -> Path:
        """The ELF file within an image that zstd has compressed. QEMU starts it by PVH."""
        plain = self.root / "vmlinux"
        if not plain.exists():
            image = self.image.read_bytes()
            # Documentation/arch/x86/boot.rst. The payload ends with its unpacked size.
            offset, length = struct.unpack_from("<II", image, 0x248)
            start = (image[0x1F1] + 1) * 512 + offset
            with tempfile.TemporaryDirectory(dir=self.root) as work:
                Path(work, "vmlinux.zst").write_bytes(image[start : start + length - 4])
                tool("zstd", "-d", f"{work}/vmlinux.zst")
                Path(work, "vmlinux").rename(plain)
        return plain

    def modules(self, *names: str) -> list[Path]:
        """The files of these modules and of what they need, in loading order. One that is built in
        has none."""
        options = ["-C", "/dev/null", "-d", str(self.root), "-S", self.release]
        plan = tool("modprobe", *options, "--show-depends", "-a", *names)
        paths = dict.fromkeys(re.findall(r"^insmod (.*\.ko(?:\.xz)?)", plan, re.M))
        return [_decompressed(Path(path)) for path in paths]


def _download(source: Archive, metapackage: str, root: Path) -> None:
    images = [it for it in source.dependencies(metapackage) if re.match(r"linux-image-\d", it)]
    if not images:
        raise LabError(f"apt does not know {metapackage}; run 'make setup'")
    parts = [it for it in source.dependencies(images[0]) if re.match(PARTS, it)]
    with source.unpacking(parts or images[:1], root) as tree:
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        tool("depmod", "-b", tree, Kernel(tree).release)


def get_kernel(series: str, cloud: bool) -> Kernel:
    """The cloud kernel boots faster. The generic one has 9p, and more of its code in modules."""
    suite, prefix = SERIES[series]
    metapackage = f"{prefix}-cloud-amd64" if cloud else f"{prefix}-amd64"
    root = CACHE / "kernels" / (metapackage if suite == OWN_SUITE else f"{metapackage}-{suite}")
    if not root.exists():
        with archive(suite) as source:
            _download(source, metapackage, root)
    return Kernel(root)


def guest_kernel(series: str | None = None) -> Kernel:
    return get_kernel(series or Defaults.guest, cloud=True)


def host_kernel(series: str | None = None) -> Kernel:
    return get_kernel(series or Defaults.host, cloud=False)
