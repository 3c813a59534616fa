"""Builds an initramfs around busybox."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from .common import LabError, tool

BUSYBOX = Path("/bin/busybox")


def libraries(file: Path) -> list[Path]:
    """Those that a program needs. Any other file has none."""
    with file.open("rb") as opened:
        if opened.read(4) != b"\x7fELF":
            return []
    listing = subprocess.run(["ldd", file], capture_output=True, text=True).stdout
    if missing := re.search(r"(\S+) => not found", listing):
        raise LabError(f"{file} needs {missing[1]}, which this machine lacks")
    return [Path(path) for path in re.findall(r"(?:=> |^\t)(/.*) \(0x", listing, re.M)]


class Initramfs:
    def __init__(self, tree: Path, init: Path, modules: list[Path]) -> None:
        self.tree = tree
        for name in ("bin", "sbin", "lib", "lib32", "lib64"):
            (tree / "usr" / name).mkdir(parents=True)
            (tree / name).symlink_to(f"usr/{name}")
        for name in ("dev", "etc", "proc", "sys", "tmp"):
            (tree / name).mkdir()
        self.copy(BUSYBOX, "/busybox/busybox")
        for applet in set(tool(BUSYBOX, "--list").split()) - {"busybox"}:
            (tree / "busybox" / applet).symlink_to("busybox")
        (tree / "usr/bin/sh").symlink_to("/busybox/busybox")
        self.copy(init, "/init")
        for number, module in enumerate(modules):
            self.copy(module, f"/modules/{number:02}-{module.name}")

    def _place(self, path: str | Path) -> Path:
        place = self.tree / os.path.abspath(path).lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        return place

    def copy(self, source: Path, path: str | Path) -> None:
        shutil.copy(source, self._place(path))

    def write(self, path: str, text: str) -> None:
        self._place(path).write_text(text)

    def add(self, source: Path) -> None:
        """Copies a file to the same path, with its libraries or its interpreter."""
        self.copy(source, source)
        with source.open("rb") as file:
            head = file.readline(256)
        if head.startswith(b"#!") and head[2:].split()[:1] not in ([], [b"/bin/sh"]):
            self.add(Path(os.fsdecode(head[2:].split()[0])))
        for library in libraries(source):
            self.copy(library, library)

    def pack(self, output: Path) -> None:
        script = 'find . | cpio --quiet -o -H newc -R 0:0 >"$0"'
        tool("sh", "-c", script, output, cwd=self.tree)
        shutil.rmtree(self.tree)
