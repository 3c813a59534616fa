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


def unpacked(package: str) -> Path:
    """The root of a package that would start a server if it were installed."""
    root = CACHE / "tools" / package
    if not root.exists():
        with unpacking(package, root):
            pass
    return root


def promtool() -> Path:
    return unpacked("prometheus") / "usr/bin/promtool"


def lttng_tools() -> Path:
    return unpacked("lttng-tools") / "usr"


def nats_server() -> Path:
    return unpacked("nats-server") / "usr/sbin/nats-server"


def alertmanager() -> Path:
    """Its root, from which it must be run. Debian's build reads its templates from a fixed path,
    which is replaced by a relative one of the same length."""
    root = CACHE / "tools/alertmanager"
    if not root.exists():
        with unpacking("prometheus-alertmanager", root) as files:
            program = files / "usr/bin/prometheus-alertmanager"
            paths = b"/usr/share/prometheus/alertmanager", b"usr/share/prometheus//alertmanager"
            program.write_bytes(program.read_bytes().replace(*paths))
    return root
