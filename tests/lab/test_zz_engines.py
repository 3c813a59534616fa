"""Last of all: every capture that the other tests have made, by both engines and by many jobs."""

import json
import shutil
import sqlite3
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest
from product import virt_trace, without_times
from rig import variants


def report_text(capture, options):
    done = virt_trace("report", capture, "--json", "--tree", "--by", "thread", *options.split())
    assert done.returncode == 0, done.stderr
    return done.stdout


def uncut(capture, folder):
    """A shared capture is cut to its window by time, in which the engines can differ by a timing
    packet. So they are compared on all of its streams."""
    copy = shutil.copy(capture, folder)
    with closing(sqlite3.connect(copy)) as database, database:
        database.execute("UPDATE meta SET value = 0 WHERE key = 'shared'")
    return copy


def find_differences(capture):
    fast = report_text(capture, "--jobs 1")
    jobs_differ = fast != report_text(capture, "--jobs 3")
    with tempfile.TemporaryDirectory() as folder:
        if json.loads(fast)["shared"]:
            capture = uncut(capture, folder)
            fast = report_text(capture, "--jobs 1")
        libipt = report_text(capture, "--engine libipt")
    ours, theirs = (without_times(json.loads(text)) for text in (fast, libipt))
    return [key for key in ours if ours[key] != theirs[key]] + ["jobs"] * jobs_differ


@pytest.mark.parametrize("which", ["small", *variants("large")])
def test_engines_and_jobs_agree_on_every_capture(host, which):
    captures = sorted(host.work.glob("*.vtrace"), key=lambda path: -path.stat().st_size)
    n_large = len(captures) // 2
    captures = captures[:n_large] if which == "large" else captures[n_large:]
    with ProcessPoolExecutor(2) as pool:
        differences = dict(zip(captures, pool.map(find_differences, captures)))
    assert captures and not {capture: keys for capture, keys in differences.items() if keys}
