"""What the tests of HTML pages share: comparing what a browser shows with `report`."""

from collections import Counter
from pathlib import Path

import pytest
from browser import Browser
from product import report
from rows import frame_of, sums

FOLDED = "[folded]"


def column(rows: list[dict[str, str]], title: str) -> Counter[str]:
    totals: Counter[str] = Counter()
    for row in rows:
        totals[row["Function"]] += int(row[title] or 0)
    return +totals


def assert_page_equals_report(browser: Browser, capture: Path, *words: str) -> None:
    """Of a page with nothing folded. Each cell of time is rounded to a nanosecond."""
    truth, rows = report(capture, "--tree", *words), browser.rows()
    assert truth["instructions"]
    assert f": {truth['instructions']:,} instructions" in browser.text("#flame-note")
    assert column(rows, "Instructions") == sums(truth["tree"], frame_of, "instructions")
    assert column(rows, "Calls") >= sums(truth["functions"], frame_of, "calls")
    assert column(rows, "Calls") <= sums(truth["tree"], frame_of, "calls")
    times = column(rows, "Self")
    for name, ns in sums(truth["functions"], frame_of, "self_ns").items():
        assert times[name] == pytest.approx(ns, rel=1e-3, abs=50), name
