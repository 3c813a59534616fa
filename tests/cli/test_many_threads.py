"""With thousands of threads, a report moves their costs into one tree for each process."""

import random
from collections import Counter

import pytest
from product import report
from puppet import SYSCALL, SYSRET, USER, Puppet

THREADS, LISTED = 96, 10_000


def recording_of(guest, action):
    start = len(guest.stream)
    action()
    return guest.stream[start:]


def descend(guest, depth):
    for name in "abc"[: 3 * bool(depth)]:
        with guest.within(f"{name}{depth}"):
            descend(guest, depth - 1)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Each thread has two turns with 1,092 stacks. In its second, it returns to one of two callers
    from before the trace, long after the costs of its first have moved."""
    guest, dice, numbers = Puppet(), random.Random(1), Counter()
    work = recording_of(guest, lambda: descend(guest, 6))
    main = guest.stack[0]

    def add_turn(thread, kind):
        row = dict(vcpu=0, tsc=guest.now, kind=kind, thread=thread, number=numbers[thread])
        guest.rows["turns"].append(row)
        numbers[thread] += 1

    add_turn(0, 0)
    for turn in range(1, 2 * THREADS + 1):
        guest.stream += work
        guest.wait(dice.randrange(100, 9000))
        if turn > THREADS:
            guest.stack = [guest.address_of(f"start{turn % 2}", USER), main]
            guest.leave()
            guest.enter("main")
        guest.enter("schedule", SYSCALL)
        guest.enter("__switch_to")
        guest.wait(50)
        add_turn(turn % THREADS, 1)
        guest.leave()
        guest.leave(SYSRET)
    guest.wait(10)
    guest.rows["threads"] = [
        dict(id=n, pid=100 + n % 3, tid=100 + n, process=f"p{n % 3}", name=f"t{n}")
        for n in range(LISTED)
    ]
    return guest.save(tmp_path_factory.mktemp("threads") / "many.vtrace")


@pytest.mark.parametrize("jobs", [1, 3])
def test_the_sums_equal_those_of_a_tree_for_each_thread(capture, jobs):
    """--slowest watches each thread's own stack."""
    apart = report(capture, "--tree", "--slowest", "start0")
    summed = report(capture, "--tree", "--jobs", jobs)
    assert summed["functions"] == apart["functions"]
    assert summed["tree"] == apart["tree"]
    roots = {it["name"] for it in summed["tree"] if it["parent"] is None}
    assert {"start0", "start1"} <= roots and "main" not in roots


def test_each_thread_still_has_its_row(capture):
    apart = report(capture, "--by", "thread", "--slowest", "start0")["threads"]
    assert len(apart) == THREADS
    assert report(capture, "--by", "thread", "--jobs", 2)["threads"] == apart
