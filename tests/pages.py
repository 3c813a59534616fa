"""What the tests of HTML pages share: comparing what a browser shows with `report`."""

from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from browser import Browser
from product import report

FOLDED = "[folded]"


def name_of(row: dict[str, Any]) -> str:
    module = row["module"] or "unknown"
    return str(row["name"] or (module if module.startswith("[") else f"[{module}]"))


def column(rows: list[dict[str, str]], title: str) -> Counter[str]:
    sums: Counter[str] = Counter()
    for row in rows:
        sums[row["Function"]] += int(row[title] or 0)
    return +sums


def sums(rows: list[dict[str, Any]], key: str) -> Counter[str]:
    result: Counter[str] = Counter()
    for row in rows:
        result[name_of(row)] += row[key]
    return +result


def assert_page_equals_report(browser: Browser, capture: Path, *words: str) -> None:
    """Of a page with nothing folded. Each cell of time is rounded to a nanosecond."""
    truth, rows = report(capture, "--tree", *words), browser.rows()
    assert truth["instructions"]
    assert f": {truth['instructions']:,} instructions" in browser.text("#flame-note")
    assert column(rows, "Instructions") == sums(truth["tree"], "instructions")
    assert column(rows, "Calls") >= sums(truth["functions"], "calls")
    assert column(rows, "Calls") <= sums(truth["tree"], "calls")
    times = column(rows, "Self")
    for name, ns in sums(truth["functions"], "self_ns").items():
        assert times[name] == pytest.approx(ns, rel=1e-3, abs=50), name
