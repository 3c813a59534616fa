"""Reads a CTF trace back through babeltrace2."""

import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from escapes import unescape
from product import report
from rows import Row, sums

FIELD = re.compile(r'(\w+) = ("(?:[^"\\]|\\.)*"|-?\w+)')
EVENT = re.compile(r"\[(\d+)\.(\d{9})\] (?:\S+ )?(\w+:\w+): (.*)")


def babeltrace(*folders: Path) -> Iterator[Row]:
    """Each event as its fields, with `event` and `ns`, in the order that babeltrace2 gives."""
    command = ["babeltrace2", "--clock-seconds", "--no-delta", "--fields=trace:domain"]
    with subprocess.Popen([*command, *folders], stdout=subprocess.PIPE, text=True) as reader:
        for line in reader.stdout or ():
            found = EVENT.fullmatch(line[:-1])
            assert found, line
            seconds, ns, name, fields = found.groups()
            yield {"event": name.split(":")[1], "ns": int(seconds + ns)} | {
                key: unescape(value).decode() if value[0] == '"' else int(value, 0)
                for key, value in FIELD.findall(fields)
            }
    assert reader.returncode == 0


def ctf_environment(folder: Path) -> dict[str, str]:
    """As babeltrace2 prints it."""
    text = subprocess.check_output(["babeltrace2", folder, "-c", "sink.text.details"], text=True)
    lines = text.split("Environment")[1].split("Stream (")[0].split("\n")[1:-1]
    return dict(line.lstrip().split(": ", 1) for line in lines)


def assert_calls_nest(events: Iterable[Row]) -> None:
    """In the merged order, each thread returns from what it has last entered. The idle
    loop, and what stands in for unknown threads, have a stack on each vCPU."""
    stacks: dict[Hashable, list[str]] = defaultdict(list)
    for it in events:
        if it["event"] not in ("call_entry", "call_exit"):
            continue
        own_vcpu = it["vcpu"] if it["tid"] <= 0 else None
        stack = stacks[it["pid"], it["tid"], it["procname"], own_vcpu]
        if it["event"] == "call_entry":
            assert it["depth"] == len(stack), it
            stack.append(it["name"])
        else:
            assert (it["name"], it["depth"]) == (stack.pop(), len(stack)), it
    assert not any(stacks.values())


def assert_ctf_equals_report(events: list[Row], capture: Path, *words: str) -> None:
    truth = report(capture, "--exits", *words)
    returns = [it for it in events if it["event"] == "call_exit"]
    rows = report(capture, *words)["functions"]

    def place(row: Row) -> tuple[str, str]:
        return row["name"] or "-", row.get("process") or row.get("procname") or "-"

    for figure in ("instructions", "calls"):
        assert sums(returns, place, figure) == sums(rows, place, figure)
    self_ns = sum(it["self_ns"] for it in returns) - sum(row["self_ns"] for row in rows)
    assert abs(self_ns) <= len(rows)
    assert Counter(it["reason"] for it in events if it["event"] == "vm_exit") == {
        row["reason"]: row["count"] for row in truth["exit_reasons"]
    }
    assert sorted((it["vcpu"], it["cause"]) for it in events if it["event"] == "gap") == sorted(
        (gap["vcpu"], gap["cause"]) for gap in truth["gaps"]
    )
