from pathlib import Path

import hostile
import pytest
from crowd import crowd
from product import output_of
from streams import CODE, LOOP, BASE


@pytest.fixture
def raw(tmp_path):
    """The arguments that import a loop of 30,000 instructions."""
    (tmp_path / "loop.pt").write_bytes(LOOP)
    (tmp_path / "loop.bin").write_bytes(CODE)
    return ["--pt", tmp_path / "loop.pt", "--code", f"{tmp_path}/loop.bin@{BASE:#x}"]


@pytest.fixture
def capture(tmp_path, raw):
    path = tmp_path / "loop.vtrace"
    output_of("import", *raw, "--tsc-hz", 10**9, "-o", path)
    return path


@pytest.fixture
def recording(tmp_path: Path) -> Path:
    return hostile.recording(tmp_path / "a.vtrace")


@pytest.fixture(scope="module")
def busy(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return crowd(tmp_path_factory.mktemp("busy") / "a.vtrace")
