"""Paths and helpers that all of the lab uses."""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[3]
INSIDE = TOP / "tests/lab/inside"
BUILD = Path(os.environ.get("VT_BUILD") or TOP / "build").resolve()
VIRT_TRACE = BUILD / "host/virt-trace"
PROGRAMS = BUILD / "tests/lab"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "virt-trace"

KERNEL_OPTIONS = "console=ttyS0 quiet tsc=reliable panic=-1 no_timer_check cryptomgr.notests"

# An ordinary user's PATH lacks the folders of depmod and modprobe.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

PR_SET_PDEATHSIG = 1


class LabError(Exception):
    """The lab itself failed, as opposed to a command that ran in it."""


class LabTimeout(LabError):
    pass


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def tool(*argv: str | Path, cwd: Path | None = None) -> str:
    """Runs a program of this machine and returns its output."""
    env = {**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C"}
    try:
        done = subprocess.run(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise LabError(f"{argv[0]} is not installed; run 'make setup'") from None
    if done.returncode:
        raise LabError(f"'{' '.join(map(str, argv))}' failed:\n{done.stdout}{done.stderr}")
    return done.stdout
