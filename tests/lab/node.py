"""Node.js in a guest, as a real JIT."""

import shutil
from pathlib import Path

# Debian's build keeps some of its own scripts in files.
PARTS = ("cjs-module-lexer", "undici", "acorn", "acorn-walk")


def node():
    return Path(shutil.which("node")).resolve()


def node_files(lab, script):
    """All that a guest needs to run the script, which closes its output once it is warm."""
    path = lab.work / "hot.js"
    path.write_text(script)
    own = [file for part in PARTS for file in Path("/usr/share/nodejs", part).rglob("*.js")]
    return [node(), path, *own]


def start_node(lab, guest, options=""):
    """Returns its pid."""
    start = f"{node()} --perf-basic-prof --single-threaded {options} {lab.work}/hot.js 2>/dev/null"
    return int(lab.in_guest(guest, f"cd /tmp; ({start} & echo $!) | cat"))
