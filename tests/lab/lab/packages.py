"""Debian packages that are unpacked into the cache, and never installed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .common import CACHE, say, tool


@contextmanager
def unpacking(package: str, root: Path) -> Iterator[Path]:
    """Yields its files, which then move to `root`."""
    say(f"fetching {package}")
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        work = Path(name)
        tool("apt-get", "-o", "Acquire::Retries=3", "download", package, cwd=work)
        tool("dpkg", "-x", next(work.glob("*.deb")), work / "root")
        yield work / "root"
        if not root.exists():
            shutil.move(work / "root", root)


def promtool() -> Path:
    """Installing its package would start a server."""
    root = CACHE / "tools/prometheus"
    if not root.exists():
        with unpacking("prometheus", root):
            pass
    return root / "usr/bin/promtool"


def lttng_tools() -> Path:
    """Its /usr. Installing the package would start a session daemon."""
    root = CACHE / "tools/lttng-tools"
    if not root.exists():
        with unpacking("lttng-tools", root):
            pass
    return root / "usr"
