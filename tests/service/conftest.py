import pytest
from standins import Host


@pytest.fixture(autouse=True)
def own_daemon(tmp_path, monkeypatch):
    """Not this machine's, if it has one."""
    monkeypatch.setenv("VIRT_TRACE_RUNTIME_DIR", str(tmp_path / "run"))


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.close()
