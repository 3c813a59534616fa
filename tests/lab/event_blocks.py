"""Packs host events into blocks, by docs/capture-format.md and nothing else."""

import ctypes
import sqlite3
from collections.abc import Sequence
from typing import Any

KINDS = ["switch-in", "switch-out", "preempted", "entry", "exit"]
BLOCK_EVENTS = 1500
ZSTD = ctypes.CDLL("libzstd.so.1")


def number(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def pack(events: Sequence[Any]) -> bytes:
    """What a frame expands to. An event is its tsc, kind, cpu, reason and ip."""
    details, times = bytearray(), bytearray()
    last_tsc, last_cpu, last_ip = events[0][0], 0, 0
    for tsc, kind, cpu, reason, ip in events:
        changed_bits = ip ^ last_ip if ip else None
        values = {0x08: None if cpu == last_cpu else cpu, 0x10: reason, 0x20: changed_bits}
        given = {flag: value for flag, value in values.items() if value is not None}
        details += bytes([KINDS.index(kind) + sum(given)]) + b"".join(map(number, given.values()))
        times += number(tsc - last_tsc)
        last_tsc, last_cpu, last_ip = tsc, cpu, ip or last_ip
    return number(len(details)) + details + times


def compress(content: bytes) -> bytes:
    frame = ctypes.create_string_buffer(len(content) + 1024)
    sizes = ctypes.c_size_t(len(frame)), ctypes.c_size_t(len(content))
    size = ZSTD.ZSTD_compress(frame, sizes[0], content, sizes[1], 1)
    return frame.raw[:size]


def move_into_blocks(db: sqlite3.Connection, where: str = "true") -> None:
    by_vcpu: dict[int, list[Any]] = {}
    for vcpu, *event in db.execute(f"SELECT * FROM host_events WHERE {where} ORDER BY rowid"):
        by_vcpu.setdefault(vcpu, []).append(event)
    for vcpu, events in by_vcpu.items():
        for first in range(0, len(events), BLOCK_EVENTS):
            part = events[first : first + BLOCK_EVENTS]
            row = vcpu, len(part), part[0][0], part[-1][0], compress(pack(part))
            db.execute("INSERT INTO event_blocks VALUES (?, ?, ?, ?, ?)", row)
    db.execute(f"DELETE FROM host_events WHERE {where}")
