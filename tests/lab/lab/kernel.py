"""Debian's kernels, unpacked into the cache and never installed."""

import re
from dataclasses import dataclass
from pathlib import Path

from .common import CACHE, LabError, tool
from .packages import unpacking

# The cloud kernel boots faster, but has no 9p.
HOST_PACKAGE = "linux-image-amd64"
GUEST_PACKAGE = "linux-image-cloud-amd64"


@dataclass(frozen=True)
class Kernel:
    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / f"boot/vmlinuz-{self.release}"

    def modules(self, *names: str) -> list[Path]:
        """The files of these modules and of what they need, in loading order."""
        options = ["-C", "/dev/null", "-d", str(self.root), "-S", self.release]
        plan = tool("modprobe", *options, "--show-depends", "-a", *names)
        return [Path(p) for p in dict.fromkeys(re.findall(r"^insmod (.*\.ko)", plan, re.M))]


def _download(metapackage: str, root: Path) -> None:
    found = re.search(r"Depends: (linux-image-\d\S+)", tool("apt-cache", "depends", metapackage))
    if not found:
        raise LabError(f"apt does not know {metapackage}; run 'make setup'")
    with unpacking(found[1], root) as tree:
        tool("depmod", "-b", tree, next((tree / "lib/modules").iterdir()).name)


def get_kernel(metapackage: str) -> Kernel:
    root = CACHE / "kernels" / metapackage
    if not root.exists():
        _download(metapackage, root)
    return Kernel(root, next((root / "lib/modules").iterdir()).name)
