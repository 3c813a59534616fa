"""Reads the profiles and the database back through other people's programs: pprof, flamegraph.pl
and sqlite3."""

import json
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from product import export, report
from rows import Row, frame_of, sums

# Debian has it only as a part of a profiler for Perl.
FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
# The keys in a report of pprof's sample types
FIGURES = {"instructions": "instructions", "calls": "calls", "time": "self_ns"}


def output_without_complaint(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    complaints = [line for line in done.stderr.splitlines() if "as range, not regexp" not in line]
    assert not done.returncode and not complaints, done.stderr
    return done.stdout


def pprof(*words: str | Path) -> str:
    return output_without_complaint("go", "tool", "pprof", *words)


def sqlite(path: Path, sql: str) -> list[Row]:
    return list(json.loads(output_without_complaint("sqlite3", "-json", path, sql) or "[]"))


@dataclass
class Sample:
    values: dict[str, int]
    stack: list[str]  # the outermost first
    file: str  # of the innermost, with its build id
    labels: dict[str, str] = field(default_factory=dict)


def pprof_samples(path: Path) -> list[Sample]:
    head, locations, mappings = re.split(r"\n(?:Locations|Mappings)(?=\n)", pprof("-raw", path))
    files = dict(re.findall(r"\n(\d+): \S+ (.*?) *\[FN\]", mappings))
    places = re.findall(r"\n *(\d+): 0x0 M=(\d+) (.*) :0 s=0", locations)
    names = {id: name for id, _, name in places}
    homes = {id: files[mapping] for id, mapping, _ in places}
    kinds, *lines = head.split("Samples:\n")[1].split("\n")
    types = [kind.split("/")[0] for kind in kinds.split()]
    samples: list[Sample] = []
    for line in lines:
        if match := re.fullmatch(r"([ \d]+):([ \d]+)", line):
            values, ids = match[1].split(), match[2].split()
            stack = [names[id] for id in reversed(ids)]
            samples.append(Sample(dict(zip(types, map(int, values))), stack, homes[ids[0]]))
        else:
            samples[-1].labels.update(re.findall(r"(\w+):\[(.*?)\](?= \w+:\[|$)", line))
    return samples


def folded_stacks(path: Path) -> Counter[tuple[str, ...]]:
    stacks: Counter[tuple[str, ...]] = Counter()
    for line in path.read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        stacks[tuple(stack.split(";"))] += int(weight)
    return stacks


def flame_graph(path: Path) -> Counter[str]:
    """The sum of each name's boxes in flamegraph.pl's picture. The whole is `all`."""
    picture = output_without_complaint("perl", FLAMEGRAPH, "--minwidth", "0", path)
    widths: Counter[str] = Counter()
    for title in ElementTree.fromstring(picture).iterfind(".//{*}title"):
        match = re.fullmatch(r"(.*) \(([\d,]+) samples, [\d.]+%\)", title.text or "")
        assert match, title.text
        widths[match[1]] += int(match[2].replace(",", ""))
    return widths


def assert_pprof_equals_report(capture: Path, *words: str) -> None:
    path, truth = export(capture, "pprof", *words), report(capture, *words)
    found: list[Row] = [
        {"name": it.stack[-1], "pid": it.labels.get("pid"), **it.values}
        for it in pprof_samples(path)
    ]
    for kind, figure in FIGURES.items():
        assert sums(found, lambda it: (it["name"], it["pid"] and int(it["pid"])), kind) == sums(
            truth["functions"], lambda row: (frame_of(row), row["pid"] or None), figure
        )
    assert f" of {truth['instructions']} total\n" in pprof("-top", path)


def assert_folded_equals_report(capture: Path, *words: str) -> None:
    rows = report(capture, *words)["functions"]
    for weight in ("instructions", "time"):
        path = export(capture, "folded", "--weight", weight, *words)
        found = [{"name": stack[-1], "n": n} for stack, n in folded_stacks(path).items()]
        truth = sums(rows, frame_of, FIGURES[weight])
        assert sums(found, lambda it: it["name"], "n") == truth
        assert flame_graph(path)["all"] == truth.total()


def assert_sqlite_equals_report(capture: Path, *words: str) -> None:
    path, truth = export(capture, "sqlite", "--tables=all", *words), report(capture, *words)
    assert sqlite(path, "PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    rows = sqlite(path, "SELECT * FROM functions")
    assert rows == [{key: row[key] for key in rows[0]} for row in truth["functions"]]
    assert sqlite(path, "SELECT * FROM gaps") == truth["gaps"]
    total = sqlite(path, "SELECT sum(instructions) AS n FROM calls")
    assert total == [{"n": truth["instructions"]}]
    exits = sqlite(path, "SELECT reason, count(*) AS count FROM exits GROUP BY 1")
    reasons = report(capture, "--exits", *words)["exit_reasons"]
    assert {it["reason"]: it["count"] for it in exits} == {
        it["reason"]: it["count"] for it in reasons
    }
