"""Past each limit, the refusal is clear, under a cap on memory and on CPU time."""

import os
import resource
import socket
import struct
import subprocess
import threading
from contextlib import suppress

import pytest
from checksums import editing
from product import VIRT_TRACE, assert_error, virt_trace
from streams import LOOP, perf_pipe, record
from test_debug_files import debug_file, stripped  # noqa: F401

CAP_MB, CAP_S = 1500, 30
USER_MODE = 2
IS_SANITIZED = b"libasan" in subprocess.check_output(["ldd", VIRT_TRACE])


def capped(*words, **options):
    """AddressSanitizer reserves terabytes, and so has a cap of its own."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (CAP_S, CAP_S))
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_AS, (CAP_MB << 20, CAP_MB << 20))

    environment = os.environ | {"ASAN_OPTIONS": f"hard_rss_limit_mb={CAP_MB}:quarantine_size_mb=1"}
    return virt_trace(*words, preexec_fn=cap, env=environment, **options)


@pytest.mark.parametrize(
    "words, limit",
    [
        ("config check /dev/zero", "4.0"),
        ("import /dev/zero -o out.vtrace", "512.0"),
        ("import --pt - -o out.vtrace", "512.0"),
        ("record vm --for 1s --kallsyms /dev/zero", "64.0"),
        ("fleet record --file -", "64.0"),
        ("fleet list --servers localhost:1 --credentials /dev/zero", "64.0"),
        ("fleet serve --token-file /dev/zero", "64.0"),
    ],
)
def test_an_endless_file(tmp_path, words, limit):
    with open("/dev/zero") as zeros:
        assert_error(capped(*words.split(), cwd=tmp_path, stdin=zeros), 1, f"the limit of {limit}")
    assert not list(tmp_path.iterdir())


def test_an_endless_qmp_reply(tmp_path):
    def babble():
        with listener.accept()[0] as client, suppress(OSError):
            while True:
                client.sendall(b"[" * 65536)

    with socket.create_server(str(tmp_path / "qmp"), family=socket.AF_UNIX) as listener:
        threading.Thread(target=babble, daemon=True).start()
        assert_error(capped("functions", f"qmp:{tmp_path}/qmp"), 1, "endless line")


def test_a_configuration(tmp_path):
    path = tmp_path / "conf"
    path.write_text("[vm a]\n" * 50_001)
    assert_error(capped("config", "check", path), 1, "line 50001", "50000 sections")
    path.write_text("[host]\n" + "what = ever\n" * 300_000)
    assert_error(capped("config", "check", path), 1, "line 2", "no key 'what'")


def frame_of_zeros(claim, blocks=1 << 19):
    """A zstd frame (RFC 8878) with blocks of 128 KiB: by default 64 GiB, in 2 MB."""
    head = b"\x00\x38" if claim is None else b"\xc0\x38" + struct.pack("<Q", claim)
    block = ((128 << 10) << 3 | 2).to_bytes(3, "little") + b"\0"
    return b"\x28\xb5\x2f\xfd" + head + block * blocks + b"\1\0\0"


@pytest.mark.parametrize(
    "claim, phrase", [(None, "64 MiB"), (64 << 30, "64 MiB"), (1 << 20, "damaged")]
)
@pytest.mark.parametrize("words", ["report", "dump --packets"])
def test_a_chunk_that_expands_without_end(capture, words, claim, phrase):
    with editing(capture) as db:
        db.execute("UPDATE chunks SET data = ?", (frame_of_zeros(claim),))
    assert_error(capped(*words.split(), capture), 1, phrase)


def test_a_capture_of_too_many_vcpus(capture):
    with editing(capture) as db:
        db.executemany("INSERT INTO streams VALUES (?)", ((i,) for i in range(1, 100_000)))
    assert_error(capped("report", capture), 1, "4096 vCPUs")


def test_large_chunks_on_many_vcpus(capture):
    with editing(capture) as db:
        db.execute("DELETE FROM chunks WHERE rowid > 1")
        for vcpu in range(1, 32):
            db.execute("INSERT INTO streams VALUES (?)", (vcpu,))
            row = (vcpu, frame_of_zeros(64 << 20, 512))
            db.execute("INSERT INTO chunks VALUES (?, 0, 0, 0, 0, ?)", row)
    assert_error(capped("report", capture), 1, "limit of 1 GiB", "--vcpu")
    assert capped("report", capture, "--vcpu", "0-1").returncode == 0


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer keeps freed memory")
def test_large_chunks_that_pause_are_not_all_held_at_once(capture):
    """With many vCPUs a batch is small, so each chunk fills many before it comes to its padding."""
    frame = frame_of_zeros(len(LOOP) + (32 << 20), 256)
    frame = frame[:14] + (len(LOOP) << 3).to_bytes(3, "little") + LOOP + frame[14:]
    with editing(capture) as db:
        db.execute("DELETE FROM chunks")
        db.executemany("INSERT INTO streams VALUES (?)", zip(range(1, 4096)))
        db.executemany("INSERT INTO chunks VALUES (0, 0, 2, 0, 0, ?)", [(frame,)] * 10)
    command = [VIRT_TRACE, "report", capture, "--jobs", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0 and usage.ru_maxrss < 140 << 10


def test_one_byte_of_code_in_each_of_many_pages(capture):
    with editing(capture) as db:
        db.execute("INSERT INTO pages VALUES (999, x'90')")
        rows = ((page << 32,) for page in range(1, 300_000))
        db.executemany("INSERT INTO code VALUES (0, ?, 999)", rows)
    done = capped("report", capture)
    assert done.returncode == 0 and "limit of 768 MiB" in done.stderr + done.stdout


def replacements():
    """Each mapping of other code at one address starts a space that inherits all before it."""
    bodies = (struct.pack("<IIQQQ8s", 1, 1, 4096, 4096, i << 12, b"/a") for i in range(100_000))
    return b"".join(record(1, body, USER_MODE) for body in bodies)


def streams():
    pieces = (struct.pack("<QQQIiII", 0, 0, 0, 0, -1, cpu, 0) for cpu in range(200_000))
    return b"".join(record(71, piece) for piece in pieces)


@pytest.mark.parametrize(
    "make, phrase",
    [
        (lambda: record(64, struct.pack("<II", 0, 8)) * 5000, "events"),
        (lambda: record(68, b"") * 9_000_000, "records"),
        (streams, "CPUs or threads"),
        (replacements, "processes"),
    ],
    ids=range(4),
)
def test_a_perf_file(tmp_path, make, phrase):
    (tmp_path / "perf.data").write_bytes(perf_pipe((0, LOOP)) + make())
    done = capped("import", tmp_path / "perf.data", "-o", tmp_path / "out.vtrace")
    assert_error(done, 1, f"more {phrase} than the limit")


def test_an_elf_file_whose_symbols_share_one_long_name(stripped, debug_file):  # noqa: F811
    image = bytearray(debug_file.read_bytes())
    (first,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    headers = [first + 64 * i for i in range(count)]
    symbols = next(at for at in headers if image[at + 4] == 2)
    names = headers[image[symbols + 40]]
    image += bytes(-len(image) % 8)
    for at, content in [
        (symbols, struct.pack("<IBBHQQ", 1, 0x12, 0, 1, 0x1000, 7) * 1_000_000),
        (names, b"\0" + b"x" * 100_000 + b"\0"),
    ]:
        struct.pack_into("<QQ", image, at + 24, len(image), len(content))
        image += content
    debug_file.write_bytes(image)
    done = capped("report", stripped, "--debug-dir", debug_file.parent)
    assert done.returncode == 0 and "more symbols than the limit" in done.stderr
