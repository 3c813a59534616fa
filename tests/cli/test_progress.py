"""Steps whose length is not known count their seconds on a terminal."""

import os
import pty
import select
import socket
import subprocess
from contextlib import contextmanager

from crowd import crowd
from product import VIRT_TRACE

ENDLESS = "WITH RECURSIVE n(i) AS (VALUES(1) UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


@contextmanager
def on_terminal(*words, **variables):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"} | variables
    with subprocess.Popen([VIRT_TRACE, *words], stderr=terminal, env=environment) as it:
        try:
            yield screen
        finally:
            it.kill()


def await_text(screen, text):
    shown = b""
    while text not in shown:
        assert select.select([screen], [], [], 30)[0], shown
        shown += os.read(screen, 1 << 16)


def test_a_slow_query(tmp_path):
    with on_terminal("query", crowd(tmp_path / "crowd.vtrace"), ENDLESS) as screen:
        await_text(screen, b"\rRunning the query: 1 s")


def test_a_slow_export(tmp_path):
    """It waits for a VM's rounds from a daemon that never answers."""
    words = ["export", "web", "--format", "folded", "-o", tmp_path / "out"]
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(tmp_path / "socket"))
        daemon.listen()
        with on_terminal(*words, VIRT_TRACE_RUNTIME_DIR=str(tmp_path)) as screen:
            await_text(screen, b"\rExporting: 1 s")
