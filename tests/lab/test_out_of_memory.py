"""Needs no emulated host, but a build without sanitizers, since those have their own allocator."""

import resource
import subprocess
from pathlib import Path

import pytest
from product import VIRT_TRACE, assert_error, virt_trace

CAPTURE = Path(__file__).parents[1] / "compat/1/crowd.vtrace"


def with_data_limit(size_bytes, *words):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (size_bytes, size_bytes))

    return virt_trace(*words, preexec_fn=limit)


@pytest.mark.parametrize("format", [None, "perfetto", "ctf", "sqlite", "pprof"])
def test_under_any_limit_there_is_the_answer_or_a_message(format, tmp_path):
    out = tmp_path / "out"
    words = ["export", CAPTURE, "--format", format, "-o", out] if format else ["report", CAPTURE]
    for kilobytes in range(2048, 200_000, 512):
        done = with_data_limit(kilobytes << 10, *words, "--jobs", "2")
        if done.returncode == 0:
            break
        assert_error(done, 1, "out of memory")
        assert not list(tmp_path.iterdir())
    assert done.returncode == 0 and kilobytes > 2048
    assert format or done.stdout == virt_trace(*words).stdout


def test_a_reader_takes_no_more_than_the_host_has_and_is_killed_first():
    endless = "WITH RECURSIVE n(i) AS (VALUES(1) UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    with subprocess.Popen([VIRT_TRACE, "query", CAPTURE, endless], stdout=subprocess.PIPE) as it:
        it.stdout.readline()
        limit_bytes, _ = resource.prlimit(it.pid, resource.RLIMIT_DATA)
        score = Path(f"/proc/{it.pid}/oom_score_adj").read_text()
        it.kill()
    total_bytes = int(Path("/proc/meminfo").read_text().split()[1]) << 10
    assert 0 < limit_bytes < total_bytes + 2**30
    assert int(score) == 1000
