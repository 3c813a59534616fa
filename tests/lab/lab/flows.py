"""A guest's flow for the replay, with its code: made up, or taken from a capture."""

import json
import random
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .common import VIRT_TRACE

CR3 = 0x100000
PIECE_BYTES = 160
MOST_BYTES = 2 << 20
TIP_PGD, TIP, TIP_PGE, FUP = 0x01, 0x0D, 0x11, 0x1D
IP_SIZES = (0, 2, 4, 6, 6, 0, 8)
EXTENDED_SIZES = {0x03: 4, 0x23: 2, 0x43: 8, 0x73: 7, 0x82: 16, 0xA3: 8, 0xC8: 7, 0xF3: 2}
TSC, MTC, MODE = 0x19, 0x59, 0x99
PIP, PSB, PSBEND, TNT_64, OVF = 0x243, 0x282, 0x223, 0x2A3, 0x2F3


class Flow:
    """Packets in pieces, between which an interrupt or an exit may come."""

    def __init__(self) -> None:
        self.packets = bytearray()
        self.pieces: list[tuple[int, int]] = []
        self.code: dict[int, bytes] = {}
        self.last_ip = 0

    def add_ip(self, opcode: int, ip: int) -> None:
        form = min((max((ip ^ self.last_ip).bit_length(), 1) + 15) // 16, 3)
        self.packets += bytes([opcode | form << 5]) + ip.to_bytes(8, "little")[: 2 * form]
        self.last_ip = ip
        is_due = not self.pieces or len(self.packets) - self.pieces[-1][0] >= PIECE_BYTES
        if opcode == TIP and is_due:
            self.pieces.append((len(self.packets), ip))

    def write(self, path: Path) -> None:
        table = b"".join(struct.pack("<QQ", *piece) for piece in self.pieces)
        path.write_bytes(struct.pack("<Q", len(self.pieces) - 1) + table + self.packets)

    def write_ram(self, path: Path, size: int) -> None:
        """The code, under page tables whose root is CR3."""
        ram = bytearray(CR3 + 4096)

        def frame_of(address: int) -> int:
            table = CR3
            for shift in (39, 30, 21, 12):
                at = table + (address >> shift & 511) * 8
                if not ram[at]:
                    struct.pack_into("<Q", ram, at, len(ram) | (0x21 if address >> 63 else 0x25))
                    ram.extend(bytes(4096))
                table = struct.unpack_from("<Q", ram, at)[0] & ~4095
            return table

        for address, code in self.code.items():
            while code:
                at, count = frame_of(address) + address % 4096, 4096 - address % 4096
                ram[at : at + len(code[:count])] = code[:count]
                address, code = address + count, code[count:]
        with open(path, "wb") as file:
            file.write(ram)
            file.truncate(size)


@cache
def made_up(unusual: float = 0.1) -> Flow:
    """Seeded. As in a real guest, it has 0.113 bytes for each instruction, and most branches go
    the way that they usually do. A function is NOPs and JZs, and ends in an indirect jump."""
    chance, flow, base = random.Random(1), Flow(), 0x400000
    branches = [chance.randrange(1, 10) for _ in range(500)]
    usual = [(chance.getrandbits(count), chance.randrange(500)) for count in branches]
    for index, count in enumerate(branches):
        flow.code[base + 128 * index] = (b"\x90" * 6 + b"\x74\x00") * count + b"\x90\x90\xff\xe0"
    index = 0
    while len(flow.packets) < 600_000:
        flow.add_ip(TIP, base + 128 * index)
        count, (bits, index) = branches[index], usual[index]
        if chance.random() < unusual:
            bits, index = chance.getrandbits(count), chance.randrange(500)
        for left in range(count, 0, -6):
            taken = min(left, 6)
            flow.packets.append((1 << taken | bits >> (left - taken) & ((1 << taken) - 1)) << 1)
    return flow


def read_packets(stream: bytes) -> Iterator[tuple[int, int | None, bytes]]:
    """Each one's opcode, IP and bytes. The opcode of a TNT.8 and of a PAD is 0."""
    at = last_ip = 0
    while at < len(stream):
        opcode, size, ip = stream[at], 1, None
        if opcode == 2:
            opcode, size = 0x200 | stream[at + 1], EXTENDED_SIZES[stream[at + 1]]
            last_ip = 0 if opcode == PSB else last_ip
        elif not opcode & 1:
            opcode = 0
        elif opcode in (TSC, MTC, MODE):
            size = 8 if opcode == TSC else 2
        elif opcode & 3 == 3:
            while stream[at + size - 1] & (4 if size == 1 else 1):
                size += 1
        else:
            form, opcode = opcode >> 5, opcode & 31
            size += IP_SIZES[form]
            bits = 64 if form == 3 else 8 * (size - 1)
            low = int.from_bytes(stream[at + 1 : at + size], "little", signed=form == 3)
            last_ip = last_ip >> bits << bits | low % 2**64
            ip = last_ip if form else None
        yield opcode, ip, stream[at : at + size]
        at += size


def add_stream(flow: Flow, stream: bytes) -> None:
    """Without its times and its own exits, and as far as its first overflow. A recording has no
    filter by default, so a branch out of a filter's range leads to where the flow came back."""
    in_psb, stopped_at, has_left = False, None, False
    for opcode, ip, packet in read_packets(stream):
        if (opcode == OVF and len(flow.pieces) > 100) or len(flow.packets) > MOST_BYTES:
            return
        in_psb = opcode == PSB or (in_psb and opcode != PSBEND)
        if in_psb:
            continue
        if opcode == FUP:
            stopped_at = ip
        elif opcode == TIP_PGD:
            has_left = True
        elif opcode in (TIP, TIP_PGE) and ip:
            if stopped_at and not (has_left and ip == stopped_at):
                flow.add_ip(FUP, stopped_at)
                flow.add_ip(TIP, ip)
            elif not stopped_at:
                flow.add_ip(TIP, ip)
            stopped_at, has_left = None, False
        elif opcode in (0, TNT_64):
            flow.packets += packet
        elif opcode == PIP and not has_left:
            flow.packets += packet[:2] + (CR3 >> 4 | 1).to_bytes(6, "little")


@cache
def of_capture(capture: Path) -> Flow:
    """The start of its first vCPU's, in 64-bit mode. All address spaces become one."""
    flow = Flow()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "pt")
        words: list[str | Path] = ["export", capture, "--format", "pt", "-o", out]
        subprocess.run([VIRT_TRACE, *words], check=True, capture_output=True)
        first = json.loads((out / "manifest.json").read_text())["streams"][0]["file"]
        add_stream(flow, (out / first).read_bytes())
        for code in out.glob("space*.bin"):
            flow.code[int(code.stem.split("-")[-1], 16)] = code.read_bytes()
    return flow
