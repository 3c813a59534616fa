"""Pages of real captures, as Chromium shows them."""

import json

import pytest
from browser import chromium
from lab.host import Lab
from pages import assert_page_equals_report
from product import export, output_of
from rig import replica


@pytest.mark.full
def test_pages_equal_report_and_diff(lab: Lab) -> None:
    healthy, slow = replica(lab, "web"), replica(lab, "web", "slow")
    with chromium() as browser:
        browser.open(export(healthy, "html", "--max-size", "100M"))
        assert_page_equals_report(browser, healthy)
        browser.drag(0.1, 0.8)
        assert_page_equals_report(browser, healthy, *browser.range())
        browser.click("#clear-range")
        browser.type("#search", "replica_look_up")
        browser.click(browser.frame("replica_look_up"))
        assert browser.frames()["replica_look_up"] == pytest.approx(1)

        page = slow.with_suffix(".html")
        result = json.loads(output_of("diff", healthy, slow, "--json", "--html", page))
        browser.open(page)
        row = next(it for it in result["functions"] if it["name"] == "replica_look_up")
        tip = browser.tip(browser.frame("replica_look_up"))
        assert float(tip[4].split()[1][:-1]) == pytest.approx(100 * row["change"], abs=0.2)
        assert browser.console() == []
