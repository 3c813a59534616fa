import os

import pytest

pytest.register_assert_rewrite("exactness", "rig")

# No test may ask a server that it has not started.
os.environ.pop("DEBUGINFOD_URLS", None)


def pytest_addoption(parser):
    parser.addoption("--silicon", action="store_true", help="use this machine, not the emulator")


@pytest.fixture(autouse=True)
def no_daemon(tmp_path, monkeypatch):
    """Not even if this machine has one."""
    monkeypatch.setenv("VIRT_TRACE_RUNTIME_DIR", str(tmp_path / "run"))
