"""Small PT streams and perf.data files, built by hand."""

import struct

BASE = 0x400000
# 0: call 7;  5: jnz 0;  7: ret
CODE = bytes.fromhex("e802000000 75f9 c3")
ROUNDS = 10_000

PSB = b"\x02\x82" * 8
PSBEND = b"\x02\x23"
MODE_64 = b"\x99\x01"
OVF = b"\x02\xf3"
PGD = b"\x01"


def with_ip(opcode, ip):
    return bytes([0xC0 | opcode]) + struct.pack("<Q", ip)


def fup(ip):
    return with_ip(0x1D, ip)


def tip(ip):
    return with_ip(0x0D, ip)


def tsc(value):
    return b"\x19" + struct.pack("<Q", value)[:7]


def pip(cr3, guest):
    return b"\x02\x43" + struct.pack("<Q", cr3 >> 5 << 1 | guest)[:6]


def sync(time, base=BASE, extra=b""):
    return PSB + tsc(time) + extra + MODE_64 + fup(base) + PSBEND


def rounds(count, base=BASE):
    return (tip(base + 5) + b"\x06") * count


# A round takes 100 ticks.
LOOP = b"".join(sync(1000 + 100 * done) + rounds(100) for done in range(0, ROUNDS, 100))
LOOP += tsc(1000 + 100 * ROUNDS) + fup(BASE) + PGD


def record(kind, body, misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def mapped(start, path, build_id):
    """An MMAP2 record of one page of code in process 7, which names its build."""
    body = struct.pack("<IIQQQB3x20sII", 7, 7, start, 4096, 0, 20, build_id, 5, 0)
    return record(10, body + bytes(path) + bytes(8 - len(bytes(path)) % 8), misc=0x4002)


def perf_pipe(*pieces, snapshot=False, sideband=b""):
    """A perf.data in pipe form, of CPU 3, or with a sideband of process 7. Each piece is an offset
    and the trace there."""
    info = [8, 0, 1, 0, 1, 0, 0, 0, snapshot, not sideband, 0, 0, 0, 0, 0, 0, 0]
    data = b"PERFILE2" + struct.pack("<Q", 16) + record(70, struct.pack("<II17Q", 1, 0, *info))
    if sideband:
        data += record(3, struct.pack("<II8s", 7, 7, b"seven")) + sideband
    for offset, trace in pieces:
        trace += bytes(-len(trace) % 8)
        data += record(71, struct.pack("<QQQIiII", len(trace), offset, 1000, 0, 7, 3, 0)) + trace
    return data
