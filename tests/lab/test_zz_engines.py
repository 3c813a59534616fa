"""Last of all: every capture that the other tests have made, by both engines and by many jobs."""

import json

from product import virt_trace, without_times


def test_engines_and_jobs_agree_on_every_capture(host):
    compared = 0
    for capture in sorted(host.work.glob("*.vtrace")):
        one, three, libipt = (
            virt_trace("report", capture, "--json", "--tree", "--by", "thread", *options.split())
            for options in ("--jobs 1", "--jobs 3", "--engine libipt")
        )
        assert one.returncode == three.returncode == libipt.returncode == 0, one.stderr
        same_for_any_jobs = one.stdout == three.stdout
        assert same_for_any_jobs, capture
        ours, theirs = (without_times(json.loads(done.stdout)) for done in (one, libipt))
        for key in ours:
            assert ours[key] == theirs[key], (capture, key)
        compared += 1
    assert compared
