"""`diff`, on replicas in two guests, whose kernels and programs lie at different addresses."""

import json

import pytest
from product import output_of, report
from rig import PLAIN, nine_of_ten, replica, running
from service import ROOMY, ROOT


def marked(result):
    assert result["changed"] is not None, result["a"]
    return [row["name"] for row in result["functions"] if row["changed"]]


def diff(*words):
    return json.loads(output_of("diff", "--json", *words))


def test_the_slower_function_comes_first_and_healthy_replicas_agree(lab, repeat):
    def attempt():
        first, second, slow = replica(lab, "web"), replica(lab, PLAIN), replica(lab, PLAIN, "slow")
        assert marked(diff(first, second)) == []
        result = diff(first, slow)
        assert marked(result)[:1] == ["replica_look_up"]
        row = result["functions"][0]
        assert row["change"] / row["a"]["share"] == pytest.approx(0.5, abs=0.05)
        assert result["a"]["instructions"] == report(first)["instructions"]

    nine_of_ten(attempt, repeat)


@pytest.mark.full
def test_two_periods_of_a_profile(lab, daemon):
    def next_second():
        """Periods are given in whole seconds."""
        return lab.check("date -u -d '1 second' +%FT%T; sleep 1").strip()

    def profile(argument):
        with running(lab, "plain", f"replica {argument}"):
            since, goal = next_second(), daemon.budget()["plain"].get("windows", 0) + 12
            lab.wait_until(
                lambda: daemon.budget()["plain"].get("windows", 0) > goal, 300, "windows"
            )
            return since, next_second()

    daemon.start(f"{ROOMY}slot = 250ms\nround = 5m\n[vm plain]\nprofile = yes")
    a, b = profile(""), profile("slow")
    periods = "--a-since {} --a-until {} --b-since {} --b-until {}".format(*a, *b)
    result = daemon.ask(ROOT, f"diff plain plain --process replica {periods}")
    assert marked(result)[:1] == ["replica_look_up"] and result["b"]["estimated"]
    alone = daemon.ask(ROOT, "report plain --process replica --since {} --until {}".format(*b))
    assert result["b"]["instructions"] == pytest.approx(alone["instructions"], rel=0.001)
