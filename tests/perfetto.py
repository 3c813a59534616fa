"""Reads a Perfetto trace back through protoc."""

import struct
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from escapes import unescape
from rows import Row

PERFETTO_MAX_DEPTH = 512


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
