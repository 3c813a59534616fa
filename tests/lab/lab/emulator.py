"""The patched QEMU, as a child process with a QMP connection."""

import json
import socket
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import Any

from .common import TOP, LabError, die_with_parent

# kvm_amd wants the vendor AMD, and perf wants Intel.
CPU_MODELS = {
    "amd": "EPYC,+svm,+npt,+intel-pt",
    "amd-la57": "EPYC,+svm,+npt,+intel-pt,+la57",
    "amd-no-pt": "EPYC,+svm,+npt",
    "intel": "Skylake-Client,+intel-pt",
}


@cache
def emulator_path() -> str:
    built = subprocess.run([TOP / "qemu-patches/build"], stdout=subprocess.PIPE, text=True)
    if built.returncode:
        raise LabError("the emulator could not be built")
    return built.stdout.strip()


def connect(path: Path) -> socket.socket:
    """Connects to a socket that QEMU is about to make."""
    deadline = time.monotonic() + 30
    while True:
        client = socket.socket(socket.AF_UNIX)
        try:
            client.connect(str(path))
            return client
        except OSError as error:
            client.close()
            if time.monotonic() > deadline:
                raise LabError(f"the emulator did not open {path}: {error}") from None
            time.sleep(0.05)


def start_emulator(work: Path, cpu: str, options: list[str]) -> "subprocess.Popen[bytes]":
    """Always on TCG. Its QMP socket and its messages go into `work`."""
    argv = [emulator_path(), "-accel", "tcg", "-cpu", CPU_MODELS[cpu], "-nodefaults"]
    argv += ["-L", "/usr/share/qemu", "-L", "/usr/share/seabios", "-display", "none"]
    argv += ["-no-reboot", "-qmp", f"unix:{work}/qmp,server=on,wait=off", *options]
    with (work / "emulator.log").open("wb") as log:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )


def qmp(work: Path, command: str, **arguments: Any) -> Any:
    with connect(work / "qmp") as client, client.makefile("rw") as stream:
        for name, values in (("qmp_capabilities", {}), (command, arguments)):
            stream.write(json.dumps({"execute": name, "arguments": values}))
            stream.flush()
            reply: dict[str, Any] = {}
            while "return" not in reply:
                reply = json.loads(stream.readline() or '{"error": "it has exited"}')
                if "error" in reply:
                    raise LabError(f"the emulator refused {command}: {reply['error']}")
        return reply["return"]
