"""The rows of a report, and of what is compared with one."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

Row = dict[str, Any]


def frame_of(row: Row) -> str:
    module = row["module"] or "unknown"
    return str(row["name"] or (module if module.startswith("[") else f"[{module}]"))


def sums(rows: Iterable[Row], key: Callable[[Row], Any], figure: str) -> Counter[Hashable]:
    totals = Counter[Hashable]()
    for row in rows:
        totals[key(row)] += row[figure]
    return +totals
