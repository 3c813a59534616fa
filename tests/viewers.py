"""Reads the timelines back through other people's programs: protoc and babeltrace2."""

import re
import struct
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from product import output_of, report

PERFETTO_MAX_DEPTH = 512

Row = dict[str, Any]


def unescape(quoted: str) -> bytes:
    """babeltrace2 also escapes a question mark."""
    text = re.sub(r"\\(.)", lambda found: "?" if found[1] == "?" else found[0], quoted[1:-1])
    return text.encode().decode("unicode_escape").encode("latin-1")


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


class Message(list[tuple[int, Any]]):
    """Pairs of a field's number and its value, as `protoc --decode_raw` prints them."""

    def all(self, number: int) -> list[Any]:
        return [value for key, value in self if key == number]

    def part(self, number: int) -> Any:
        return next(iter(self.all(number)), None)

    def number(self, number: int) -> int:
        return int(self.part(number) or 0)

    def text(self, number: int) -> str:
        return "" if self.part(number) is None else bytes_of(self.part(number)).decode()


def bytes_of(value: Message | str) -> bytes:
    """With no schema, protoc takes a text for a message if it can."""
    if not isinstance(value, Message):
        return unescape(value)
    data = b""
    for key, item in value:
        if isinstance(item, Message) or item[0] == '"':
            data += varint(key << 3 | 2) + varint(len(bytes_of(item))) + bytes_of(item)
        elif item.startswith("0x"):
            kind, layout = (5, "<I") if len(item) == 10 else (1, "<Q")
            data += varint(key << 3 | kind) + struct.pack(layout, int(item, 16))
        else:
            data += varint(key << 3) + varint(int(item))
    return data


def decode_raw(path: Path) -> Message:
    with open(path, "rb") as file:
        text = subprocess.check_output(["protoc", "--decode_raw"], stdin=file, text=True)
    stack = [Message()]
    for line in text.splitlines():
        key, _, value = line.strip().partition(" ")
        if key == "}":
            stack.pop()
        elif value == "{":
            stack[-1].append((int(key), Message()))
            stack.append(stack[-1][-1][1])
        else:
            stack[-1].append((int(key[:-1]), value))
    return stack[0]


@dataclass
class Slice:
    name: str
    module: str
    begin: int
    depth: int
    arguments: Row
    end: int = 0


@dataclass
class Track:
    name: str
    parent: "Track | None"
    pid: int | None = None
    tid: int | None = None
    slices: list[Slice] = field(default_factory=list)
    open: list[Slice] = field(default_factory=list)


class Perfetto:
    """Tracks and slices, by the rules of Perfetto's trace processor and the field numbers of its
    .proto files. What that would drop or misplace fails here."""

    def __init__(self, path: Path) -> None:
        self.tracks: dict[int, Track] = {}
        self.texts: dict[int, dict[int, str]] = defaultdict(dict)
        events = []
        first, *packets = decode_raw(path).all(1)
        assert first.number(13) == 1, "the sequence's state starts cleared"
        self.clocks = {clock.number(1): clock.number(2) for clock in first.part(6).all(1)}
        for packet in packets:
            assert packet.number(10) == first.number(10) != 0 and 0 < packet.number(8) < 2**63
            for kind, entry in packet.part(12) or ():
                assert entry.number(1) and entry.number(1) not in self.texts[kind]
                self.texts[kind][entry.number(1)] = entry.text(2)
            if packet.part(60):
                self.describe(packet.part(60))
            else:
                assert packet.number(13) == 2
                events.append(self.resolve(packet.number(8), packet.part(11)))
        for event in sorted(events, key=lambda event: event[0]):
            self.take(*event)
        assert not any(track.open for track in self.tracks.values())

    def describe(self, it: Message) -> None:
        assert it.number(1) and it.number(1) not in self.tracks
        track = Track(it.text(2), self.tracks[it.number(5)] if it.number(5) else None)
        if process := it.part(3):
            track.name, track.pid = process.text(6), process.number(1)
        if thread := it.part(4):
            track.name, track.pid, track.tid = thread.text(5), thread.number(1), thread.number(2)
        self.tracks[it.number(1)] = track

    def resolve(self, ns: int, event: Message) -> tuple[int, int, Track, str, str, Row]:
        def text(kind: int, iid: int) -> str:
            return self.texts[kind][iid] if iid else ""

        arguments = {
            text(3, it.number(1)): text(29, it.number(17)) if it.part(17) else it.number(3)
            for it in event.all(4)
        }
        name, module = text(2, event.number(10)), text(1, event.number(3))
        return ns, event.number(9), self.tracks[event.number(11)], name, module, arguments

    def take(
        self, ns: int, kind: int, track: Track, name: str, module: str, arguments: Row
    ) -> None:
        if kind != 2:
            assert name and len(track.open) < PERFETTO_MAX_DEPTH
            track.open.append(Slice(name, module, ns - self.clocks[6], len(track.open), {}))
            track.slices.append(track.open[-1])
        track.open[-1].arguments.update(arguments)
        if kind != 1:
            track.open.pop().end = ns - self.clocks[6]

    def on(self, name: str) -> list[Slice]:
        """The slices of all tracks of that name. Their times are from the window's start."""
        return [it for track in self.tracks.values() if track.name == name for it in track.slices]

    def calls(self) -> list[Slice]:
        slices = (it for track in self.tracks.values() for it in track.slices)
        return [it for it in slices if "self_ns" in it.arguments]

    def about(self) -> Row:
        return self.on("virt-trace")[0].arguments

    def notes(self) -> list[str]:
        return [it.name for it in self.on("virt-trace")[1:]]

    def exits(self) -> int:
        return sum(it.arguments.get("folded", 1) for it in self.on("exits"))

    def state_ns(self) -> Counter[str]:
        times = Counter[str]()
        for it in self.on("state"):
            folded = {key[:-3]: ns for key, ns in it.arguments.items() if key.endswith("_ns")}
            times.update(folded or {it.name.split()[0]: it.end - it.begin})
        return +times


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


def sums(rows: Iterable[Row], key: Callable[[Row], Any], figure: str) -> Counter[Hashable]:
    totals = Counter[Hashable]()
    for row in rows:
        totals[key(row)] += row[figure]
    return +totals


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


def export(capture: Path, format: str, *words: str) -> Path:
    """Beside the capture, under a name that is new."""
    path = capture.with_suffix(f".{len(list(capture.parent.iterdir()))}.{format}")
    output_of("export", capture, "--format", format, "-o", path, *words)
    return path
