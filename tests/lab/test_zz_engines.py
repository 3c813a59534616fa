"""Last of all: every capture that the other tests have made, by both engines and by many jobs."""

import json
from concurrent.futures import ProcessPoolExecutor

from product import virt_trace, without_times


def find_differences(capture):
    one, three, libipt = (
        virt_trace("report", capture, "--json", "--tree", "--by", "thread", *options.split())
        for options in ("--jobs 1", "--jobs 3", "--engine libipt")
    )
    assert one.returncode == three.returncode == libipt.returncode == 0, one.stderr
    ours, theirs = (without_times(json.loads(done.stdout)) for done in (one, libipt))
    return [key for key in ours if ours[key] != theirs[key]] + ["jobs"] * (
        one.stdout != three.stdout
    )


def test_engines_and_jobs_agree_on_every_capture(host):
    captures = sorted(host.work.glob("*.vtrace"), key=lambda path: -path.stat().st_size)
    with ProcessPoolExecutor(2) as pool:
        differences = dict(zip(captures, pool.map(find_differences, captures)))
    assert captures and not {capture: keys for capture, keys in differences.items() if keys}
