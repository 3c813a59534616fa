"""Where each target starts from."""

import json
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from checksums import editing
from event_blocks import move_into_blocks, pack

COMPAT = Path(__file__).resolve().parents[1] / "compat/1"
USER, KERNEL = 0x400FC0, 0xFFFFFFFF81000FC0
PSB, PSBEND, MODE_64, OVF = b"\x02\x82" * 8, b"\x02\x23", b"\x99\x01", b"\x02\xf3"
TSC, TMA = b"\x19\x10\x10\0\0\0\0\0", b"\x02\x73\x01\0\0\0\0"
PIP, LONG_TNT = b"\x02\x43\0\x01\0\0\0\0", b"\x02\xa3\xff\x55\0\0\0\0"
PGD, TIP, PGE, FUP = 0x01, 0x0D, 0x11, 0x1D


def full(opcode: int, ip: int) -> bytes:
    return struct.pack("<BQ", 0xC0 | opcode, ip)


def short(opcode: int, ip: int) -> bytes:
    return struct.pack("<BH", 0x20 | opcode, ip & 0xFFFF)


def programs() -> list[tuple[str, bytes]]:
    """Code in hex, and a stream."""
    sync = PSB + TSC + TMA + PIP + MODE_64 + full(FUP, USER) + PSBEND
    call = "e803000000 75f9 90 c3"
    trap = short(FUP, USER) + full(TIP, KERNEL + 16) + full(TIP, USER)
    pause = short(FUP, USER) + bytes([PGD]) + b"\0\0" + short(PGE, USER)
    return [
        (call, (sync + (short(TIP, USER + 5) + b"\x06\x59\x01") * 20) * 2),
        (call, sync + b"\xfe" * 100 + OVF + full(FUP, USER) + LONG_TNT),
        ("ebfe", (sync + b"\x06") * 4),
        ("ffd0" * 8 + "48cf", sync + (trap + short(TIP, USER + 8) + short(TIP, USER) + pause) * 6),
        (
            "0f05" + "c3" * 14 + "0f22d8 480f07",
            sync + (full(TIP, KERNEL + 16) + PIP + full(TIP, USER)) * 8,
        ),
        (
            "ffe0 ffd0 c3 48cf 90" * 10,
            sync + b"".join(short(TIP, USER + i * 22 % 80) for i in range(60)),
        ),
    ]


def flow() -> list[bytes]:
    pairs = [(bytes.fromhex(text), stream) for text, stream in programs()]
    return [bytes([i, len(code)]) + code + stream for i, (code, stream) in enumerate(pairs)]


def with_a_guest(stream: bytes) -> bytes:
    """A VM entry before the rest of it, and an exit after."""
    vmcs, enter = b"\x02\xc8\x04\0\0\0\0", b"\x02\x43\x01\x02\0\0\0\0" + full(TIP, USER)
    head, rest = stream.split(PSBEND, 1)
    return head + vmcs + PSBEND + (enter + rest + full(FUP, USER) + PIP + full(TIP, KERNEL)) * 2


def sieve() -> list[bytes]:
    return [bytes([i * 37]) + with_a_guest(it[1]) for i, it in enumerate(programs())]


def record(kind: int, body: bytes) -> bytes:
    return struct.pack("<IHH", kind, 2, 8 + len(body)) + body


def perf() -> list[bytes]:
    """As a pipe, compressed and as a file: a process that forks, maps and switches; its trace."""
    attr = struct.pack("<IIQQQQQ", 8, 64, 0, 0, 0x10086, 0, 1 << 18).ljust(64, b"\0")
    who = struct.pack("<IIQQQ", 7, 7, 1, 0, 1)
    trace = with_a_guest(programs()[0][1])
    data = record(70, struct.pack("<II17Q", 1, 0, 8, 0, 1, 0, 1, 0, 0, 0, 0, 1, *[0] * 7))
    data += record(3, struct.pack("<II8s", 7, 7, b"name") + who)
    data += record(1, struct.pack("<IIQQQ8s", 7, 7, USER, 4096, 0, b"[vdso]") + who)
    data += record(7, struct.pack("<IIIIQ", 8, 7, 8, 7, 2) + who) + record(15, who[:8] + who)
    data += record(71, struct.pack("<QQQIiII", len(trace), 0, 1000, 0, -1, 0, 0)) + trace
    head = struct.pack("<12Q", 104, 80, 104, 80, 184, len(data), *[0] * 6)
    piped = struct.pack("<Q", 16) + record(64, attr + who[-8:]) + data
    # A zstd frame of one block, which is stored as it is
    frame = (
        b"\x28\xb5\x2f\xfd\0\x58" + ((len(piped) - 8) << 3 | 1).to_bytes(3, "little") + piped[8:]
    )
    packed = piped[:8] + record(81, frame[:100]) + record(81, frame[100:])
    return [b"PERFILE2" + it for it in (piped, packed, head + attr + bytes(16) + data + b"\1")]


def elf() -> list[bytes]:
    source = "int other(void); int one(void) { return other() + 1; }"
    options = "-xc - -shared -fPIC -nostdlib -Wl,--build-id,-z,noseparate-code,-z,norelro"
    with tempfile.NamedTemporaryFile() as out:
        subprocess.run(["cc", *options.split(), "-o", out.name], input=source.encode(), check=True)
        return [Path(out.name).read_bytes()]


def unwind() -> list[bytes]:
    common = "14000000 00000000 017a5200 01781001 1b0c0708 90010000"
    # A function at 0, with a pushed register and then a PLT's expression.
    own = "24000000 1c000000 e0ffffff 00010000 00 410e108602 500f0b 770880003f1a3b2a332422 000000"
    table = bytes.fromhex(common + own)
    index = bytes.fromhex("011b033b 00000000 01000000 00000000 2c000000")
    code = bytes.fromhex("55 4889e5 4883ec10 7405 e8f1ffffff c9 c3") * 4
    orc = struct.pack("<hhH", 16, -16, 0x215) * 8
    # A function that changes stacks, and whose caller's return address lies below RBP.
    other = bytes.fromhex("4889dc ffd7 4889c4 c3 e8f2ffffff 5d c3") + struct.pack("<Q", 14) * 30
    codes = [b"\x08" + code, b"\x08" + other]
    return [b"\2" + table + bytes(64), b"\6" + index + table, *codes, b"\x11" + orc]


def guest() -> list[bytes]:
    tokens = b"".join(bytes([letter or 65, 0]) for letter in range(256))
    index = struct.pack("<256H", *range(0, 512, 2))
    return [struct.pack("<4Q", 0x1007, 0x2087, 0x3007, 7), bytes(512) + tokens + index]


def as_json(*values: object) -> list[bytes]:
    return [json.dumps(value).encode() for value in values]


def agent() -> list[bytes]:
    replies = (COMPAT / "agent.jsonl").read_bytes().splitlines()[1::2]
    change = {"type": "map", "ns": 1, "pid": 2, "start": "0x1", "end": "0x2", "old": "kA=="}
    more = as_json(
        {"id": 0, "table": "1 0 5 1 7 7 8 8 name\n", "next": 1, "data": "kJA="},
        {"id": 0, "now_ns": 1, "tsc": "0x1", "tsc_span": 1, "changes": [change]},
    )
    return [reply.split(b",", 1)[1] for reply in replies + more]


def tenant() -> list[bytes]:
    process = "7 (a) b) S" + " 1" * 20 + "\nNSpid:\t7\t1\n0::/a\n"
    process += "1000-3000 r-xp 00000000 00:00 0 \n5000-6000 rw-p 00000000 00:00 0 [stack]\n"
    kernel = "ffffffff81000000 T f\nffffffffc0000000 t g\t[m]\nm 4096 0 - Live 0xffffffffc0000000\n"
    library = elf()[0] + b"\n7000-8000 r-xp 00000000 08:01 1 /lib/a\n" + process.encode()
    cases: list[tuple[dict[str, object], bytes]] = [
        ({"op": "hello", "major": 1, "minor": 0}, b"user-names = no # a\nuser-files='yes'\n"),
        ({"op": "processes", "pids": [7], "cursor": 0}, library),
        ({"op": "processes", "which": "likely"}, b""),
        ({"op": "frames", "pid": 7}, process.encode()),
        ({"op": "symbols", "module": "j-7-7-1-fff"}, b"1000 20 JS:a\n1010 8 \xc3\xa9\r\n"),
        ({"op": "kernel-symbols", "loaded": True}, kernel.encode()),
        ({"op": "code", "module": "b-1", "offset": "0x0", "size": "0x10"}, b""),
    ]
    cases += [({"op": op}, b"") for op in ("watch", "log", "changes")]
    return [as_json({"id": 1} | request)[0] + b"\n" + files for request, files in cases]


def qmp() -> list[bytes]:
    cpus = [{"cpu-index": 0, "thread-id": 1}]
    facts = {"name": "a", "UUID": "b", "enabled": True, "running": True, "base-memory": 1}
    channels = [{"label": "vt", "filename": "unix:/a,server=on", "name": "a", "type": "child<a>"}]
    replies = [[{"return": it}] * 20 for it in (facts, cpus, channels)]
    return [b"\n".join(as_json({"QMP": {}}, *it, {})) for it in [*replies, sum(zip(*replies), ())]]


def fleet() -> list[bytes]:
    version = {"major": 1, "minor": 0}
    order = {"request": "a", "action": "trace", "host": "host", "vms": ["a"], "window_ns": 1}
    summary = {"scope": "all", "time": {"guest": 0.5}, "functions": [["f", "m", 5, 5, 5]]}
    alert = {"status": "firing", "startsAt": "1", "labels": {"alertname": "a", "vm": "b"}}
    return as_json(
        version | order | {"deadline_unix_ns": 1},
        version | {"selector": "a=b", "window": "1s", "purpose": "profile", "max": "5%"},
        version | summary | {"others": [summary, summary, summary | {"functions": [["g", 0, 9]]}]},
        {"version": "4", "alerts": [alert]},
    )


def words() -> list[bytes]:
    texts = ["wall(f) > 10ms", "chain(a, b)", "exits > 5/s", "a=b,c!=d*,!e", "1.5 MiB", "0,2-3"]
    texts += ["2026-03-01T18:00:00+01:00", "-10m", "[::1]:80", "ffffffff81000000 T f\t[m]\n"]
    return [*map(str.encode, texts), *as_json({"window_ns": 1, "vcpus": [0, 1], "scope": "all"})]


def capture() -> list[bytes]:
    """One capture in each format, and one that was sampled."""
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(COMPAT / "castor.vtrace", folder)
        with editing(path) as db:
            db.execute("PRAGMA user_version = 2")
            db.executescript(
                """
                CREATE TABLE checksums (name, vcpu, n_rows, crc, frames);
                CREATE TABLE event_blocks (vcpu, n_events, begin_tsc, end_tsc, data);
                CREATE TABLE masks (page, bits);
                CREATE TABLE shapes (space, address, flags);
                INSERT INTO masks VALUES (1, x'00ffffff');
                INSERT INTO shapes SELECT space, address, 5 FROM code;
                """
            )
            move_into_blocks(db, "rowid % 8")
        traced = Path(path).read_bytes()
        with editing(path) as db:
            db.executescript(
                """
                CREATE TABLE stacks (id, space, thread, ending, frames);
                CREATE TABLE samples (vcpu, data);
                CREATE TABLE ticks (vcpu, data);
                INSERT INTO stacks SELECT id, id, NULL, 0, x'80c0800400ff0101' FROM spaces;
                INSERT INTO samples VALUES (0, x'10011002');
                INSERT INTO ticks VALUES (0, x'1000100010011000');
                INSERT INTO meta VALUES ('sample_hz', 99);
                DELETE FROM meta WHERE key = 'begin_tsc';
                """
            )
        return [(COMPAT / "castor.vtrace").read_bytes(), traced, Path(path).read_bytes()]


def events() -> list[bytes]:
    rows = [(0, "switch-in", 3, None, None), (200, "entry", 3, None, None)]
    return [pack([*rows, (9000, "exit", 3, 12, KERNEL), (9001, "preempted", 200, None, None)])]


def profile() -> list[bytes]:
    """As docs/capture-format.md has it. Each number is below 128, and so takes one byte."""

    def put(*items: int | str) -> bytes:
        return b"".join(
            bytes([it]) if isinstance(it, int) else bytes([len(it) + 1]) + it.encode() + b"\0"
            for it in items
        )

    facts = put(1, 30, 0, 2, 0, 99, 1, 99, 1, 0, 0, "no-code", 5, 9)
    code = put(1, "/bin/m", "m", "b1", 3, "main", 0, 1, 8, 0, "f", 0, 1, 9, 0, 0, "", 0, 0, 1)
    first = put(0, 8, "m", 0, "/", 0, 0, 1, 0, 1, 0, 0, 2, 1, 0, 3, 1, 3, 2, 2, 0, 0)
    second = put(0, 0, 0, 2, 1, 1, 1, 4, 0)
    columns = put(3, "instructions", *range(5), "time", *range(5), "later", *range(5))
    return [facts + code + put(2) + first + second + columns]


# The seeds, the longest input, and how many inputs a short run tries.
TARGETS: dict[str, tuple[Callable[[], list[bytes]], int, int]] = {
    "flow": (flow, 1024, 5000),
    "sieve": (sieve, 2048, 20000),
    "capture": (capture, 81920, 500),
    "events": (events, 1024, 20000),
    "profile": (profile, 1024, 10000),
    "perf": (perf, 4096, 1000),
    "elf": (elf, 8192, 20000),
    "unwind": (unwind, 1024, 5000),
    "guest": (guest, 8192, 5000),
    "agent": (agent, 4096, 2000),
    "tenant": (tenant, 8192, 5000),
    "qmp": (qmp, 8192, 2000),
    "config": (lambda: [(COMPAT / "virt-trace.conf").read_bytes()], 2048, 5000),
    "fleet": (fleet, 2048, 20000),
    "words": (words, 256, 20000),
}
