"""What the build says when it cannot have the libraries of the HTML report."""

import os
import subprocess
from pathlib import Path

HTML = Path(__file__).parents[2] / "decoder/export/html"
NPM_WITH_NO_NETWORK = """#!/bin/sh
echo 'npm error code ENOTFOUND
npm error     at ClientRequest.emit (node:events:524:28)' >&2
exit 1
"""


def test_npm_fails(tmp_path: Path) -> None:
    (tmp_path / "npm").write_text(NPM_WITH_NO_NETWORK)
    (tmp_path / "npm").chmod(0o755)
    done = subprocess.run(
        [HTML / "libraries", tmp_path / "out"],
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "ClientRequest" not in done.stderr
    assert "ENOTFOUND" in done.stderr and "-Dnode_modules" in done.stderr


def test_a_folder_that_lacks_them(tmp_path: Path) -> None:
    sources = [HTML / it for it in ("package-lock.json", "page/page.html", "page/page.css")]
    done = subprocess.run(
        [HTML / "bundle", tmp_path / "out.c", tmp_path, *sources], capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert str(tmp_path) in done.stderr and "-Dnode_modules" in done.stderr
