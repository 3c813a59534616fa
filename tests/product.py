"""Runs the built programs on this machine."""

import json
import subprocess
from pathlib import Path

from lab.common import BUILD, VIRT_TRACE

AGENT = BUILD / "guest-agent/virt-trace-agent"


def virt_trace(*words, **options):
    return subprocess.run([VIRT_TRACE, *map(str, words)], capture_output=True, text=True, **options)


def output_of(*words):
    done = virt_trace(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def report(capture, *words):
    return json.loads(output_of("report", capture, "--json", *words))


def export(capture: Path, format: str, *words: str) -> Path:
    """Beside the capture, under a name that is new."""
    path = capture.with_suffix(f".{len(list(capture.parent.iterdir()))}.{format}")
    output_of("export", capture, "--format", format, "-o", path, *words)
    return path


def assert_error(done, status, *phrases):
    """An error has its exit status, its cause, and on a later line its fix."""
    assert done.returncode == status, done.stderr
    message = done.stderr[done.stderr.rindex("virt-trace: ") :]
    assert len(message.strip().splitlines()) >= 2, message
    for phrase in phrases:
        assert phrase in message


def without_times(result):
    """What the two engines must agree on, of a report. Rows are in the order of their times."""

    def counts(rows):
        return [json.dumps({k: v for k, v in row.items() if not k.endswith("_ns")}) for row in rows]

    return {
        "totals": [result[key] for key in ("instructions", "calls", "decode_errors")],
        "functions": sorted(counts(row for row in result["functions"] if row["instructions"])),
        "tree": counts(result.get("tree", [])),
        "gaps": sorted(counts(result["gaps"])),
    }
