"""The agent, on its standard input, against binutils and /proc. It is asked only about
processes that the test starts."""

import base64
import json
import os
import re
import resource
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from product import AGENT


class Agent:
    def __init__(self, *options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([AGENT, "--stdio", *options], text=True, **pipes)

    def ask(self, op, **fields):
        print(json.dumps({"id": 7, "op": op, **fields}), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "\n"
        reply = json.loads(self.process.stdout.readline())
        assert reply["id"] == 7
        return reply

    def maps(self, pid):
        (process,) = self.ask("processes", pids=[pid])["processes"]
        return {Path(entry["path"] or "").name: entry for entry in process["maps"]}

    def symbols(self, module):
        rows, reply = [], {"next": 0}
        while "next" in reply:
            reply = self.ask("symbols", module=module, cursor=reply["next"])
            rows += [line.split(" ", 2) for line in reply["table"].splitlines()]
        return [(int(address, 16), int(size, 16), name) for address, size, name in rows]


@pytest.fixture
def agent():
    agent = Agent()
    yield agent
    agent.process.communicate()
    assert agent.process.returncode == 0


@pytest.fixture
def cat(tmp_path):
    """A running copy of cat, under an awkward name."""
    program = shutil.copy("/bin/cat", tmp_path / "a) b\x1b")
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
        yield process


def binutils(*words):
    return subprocess.check_output(words, text=True)


def test_versions(agent):
    assert agent.ask("hello", major=1, minor=99, unknown=1)["minor"] == 1
    assert agent.ask("hello", major=1, minor=0)["minor"] == 0
    assert agent.ask("hello", major=2, minor=0)["error"]["code"] == "version"


def test_bad_requests(agent):
    print("junk\n[]\n{}\n" + "x" * 200_000, file=agent.process.stdin)
    assert agent.ask("exec", command="true")["error"]["code"] == "unknown-op"
    assert agent.ask("processes", cursor="a")["error"]["code"] == "bad-request"
    assert agent.ask("symbols", module="/etc/passwd")["error"]["code"] == "unknown-module"


def test_maps_agree_with_proc_and_readelf(agent, cat):
    (process,) = agent.ask("processes", pids=[cat.pid])["processes"]
    assert process["name"] == r"a) b\x1b"
    truth = re.findall(r"^(\w+)-(\w+) ..x", Path(f"/proc/{cat.pid}/maps").read_text(), re.M)
    assert [(m["start"][2:], m["end"][2:]) for m in process["maps"]] == truth
    libc = agent.maps(cat.pid)["libc.so.6"]
    assert f"Build ID: {libc['build_id']}" in binutils("readelf", "-n", libc["path"])


def test_apic_ids_are_those_of_cpuinfo(agent):
    text = Path("/proc/cpuinfo").read_text()
    truth = zip(*(re.findall(rf"^{key}\s*: (\d+)", text, re.M) for key in ("processor", "apicid")))
    ids = agent.ask("hello", major=1, minor=1)["apic_ids"]
    assert [(str(cpu), str(it)) for cpu, it in enumerate(ids) if it is not None] == list(truth)


def test_a_page_that_a_debugger_has_written_is_private(agent, cat):
    assert not [name for name, entry in agent.maps(cat.pid).items() if entry.get("private")]
    page = int(agent.maps(cat.pid)["libc.so.6"]["start"], 16) + 4096
    with open(f"/proc/{cat.pid}/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), os.pread(memory.fileno(), 1, page), page)
    assert [name for name, it in agent.maps(cat.pid).items() if it.get("private")] == ["libc.so.6"]
    if agent.ask("hello", major=1, minor=1)["anchors"]:
        assert agent.ask("frames", pid=cat.pid)["table"].split()[::2] == [f"{page:x}"]


def test_symbols_agree_with_nm_and_objdump(agent, cat):
    maps = agent.maps(cat.pid)
    libc = maps["libc.so.6"]
    rows = agent.symbols(libc["module"])
    assert all(a[0] + a[1] <= b[0] for a, b in zip(rows, rows[1:]))
    truth = re.findall(r"(\w+) (\w+) [TW] (\w+)", binutils("nm", "-DS", libc["path"]))
    assert {(int(a, 16), int(s, 16)) for a, s, _ in truth} <= {row[:2] for row in rows}
    assert {"malloc", ""} <= {name for _, _, name in rows}

    stubs = re.findall(r"^(\w+) <(\w+@plt)>:", binutils("objdump", "-d", "/bin/cat"), re.M)
    ours = {(address, name) for address, _, name in agent.symbols(maps[r"a) b\x1b"]["module"])}
    assert stubs and {(int(address, 16), name) for address, name in stubs} <= ours
    assert any("clock_gettime" in name for _, _, name in agent.symbols(maps["[vdso]"]["module"]))


def test_code_is_only_code(agent, cat):
    libc = agent.maps(cat.pid)["libc.so.6"]
    offset = int(libc["offset"], 16)
    for size in (1, 2, 4096):
        data = agent.ask("code", module=libc["module"], offset=hex(offset), size=hex(size))["data"]
        assert base64.b64decode(data) == Path(libc["path"]).read_bytes()[offset : offset + size]
    reply = agent.ask("code", module=libc["module"], offset="0x0", size="0x10")
    assert reply["error"]["code"] == "not-code"


def test_unwind_table_is_that_of_the_file(agent, cat):
    libc = agent.maps(cat.pid)["libc.so.6"]
    listing = subprocess.check_output(["readelf", "-SW", libc["path"]], text=True)
    extents = agent.ask("unwind", module=libc["module"])
    for key, name in (("index", ".eh_frame_hdr"), ("table", ".eh_frame")):
        row = re.search(rf"{name} +\w+ +(\w+) (\w+) (\w+)", listing)
        address, offset, size = (int(it, 16) for it in row.groups())
        assert (extents[key], extents[f"{key}_size"]) == (hex(address), hex(size))
        last = {"module": libc["module"], "address": hex(address + size - 100), "size": "0x1000"}
        data = base64.b64decode(agent.ask("unwind", **last)["data"])
        assert data == Path(libc["path"]).read_bytes()[offset + size - 100 : offset + size]
    reply = agent.ask("unwind", module=libc["module"], address=hex(address + size), size="0x10")
    assert reply["error"]["code"] == "not-code"


def test_a_tenant_can_withhold_names_or_files(agent, cat, tmp_path):
    libc = agent.maps(cat.pid)["libc.so.6"]
    page = {"module": libc["module"], "offset": libc["offset"], "size": "0x10"}
    config = tmp_path / "agent.conf"

    config.write_text("\ufeff# ours\r\n\r\n  User-Files = 'No' ; secret\r\n")
    discreet = Agent("--config", config)
    assert discreet.symbols(discreet.maps(cat.pid)["libc.so.6"]["module"])
    for op in ("code", "unwind"):
        assert discreet.ask(op, **page)["error"]["code"] == "withheld"
    discreet.process.communicate()

    config.write_text("user-names=off")
    silent = Agent("--config", config)
    (process,) = silent.ask("processes", pids=[cat.pid])["processes"]
    assert (process["name"], process["maps"]) == (None, [])
    for op in ("symbols", "code"):
        assert silent.ask(op, **page)["error"]["code"] == "unknown-module"
    silent.process.communicate()


@pytest.mark.parametrize(
    "text",
    [b"\nuser-name = no", b"\nuser-names", b"\nuser-names = nope", "a".encode("utf-16"), None],
)
def test_a_configuration_in_doubt_stops_the_agent(tmp_path, text):
    config = tmp_path / "agent.conf"
    if text:
        config.write_bytes(text)
    command = [AGENT, "--stdio", "--config", config]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == 1 and str(config) in done.stderr and done.stderr.count("\n") == 2
    assert ("line 2" in done.stderr) == (b"user" in (text or b""))


@pytest.fixture
def jit():
    """A process that has touched the second of three pages of anonymous code, and its address."""
    script = (
        "import ctypes, mmap, sys; area = mmap.mmap(-1, 3 * 4096, mmap.MAP_PRIVATE, 7); "
        "area[4096] = 1; print(ctypes.addressof(ctypes.c_char.from_buffer(area))); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as process:
        path = Path(f"/tmp/perf-{process.pid}.map")
        yield process.pid, int(process.stdout.readline()), path
        path.unlink(missing_ok=True)


def test_a_perf_map_as_it_was_when_the_process_was_described(agent, jit):
    pid, address, path = jit
    path.write_text("1000 100 old\n0x1010 20 JS:*a b\x1b\r\nnonsense\n2000 10 c\n")
    (process,) = agent.ask("processes", pids=[pid])["processes"]
    with path.open("a") as file:
        file.write("2000 10 later\n")
    assert hex(address) in {entry["start"] for entry in process["maps"] if entry.get("anonymous")}
    assert agent.symbols(process["perf_map"]) == [
        (0x1010, 0x20, r"JS:*a b\x1b"),
        (0x2000, 0x10, "c"),
    ]


def test_a_perf_map_that_is_a_link_or_older_than_the_process(agent, jit, tmp_path):
    pid, _, path = jit
    path.write_text("1000 100 stale\n")
    os.utime(path, (0, 0))
    assert agent.ask("processes", pids=[pid])["processes"][0]["perf_map"] is None
    path.unlink()
    (tmp_path / "secret").write_text("1000 100 secret\n")
    path.symlink_to(tmp_path / "secret")
    assert agent.ask("processes", pids=[pid])["processes"][0]["perf_map"] is None


def test_bounds_in_a_stripped_static_program_agree_with_readelf(agent):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["/bin/busybox", "sh", "-c", "echo; read -r _"], **pipes) as process:
        process.stdout.readline()
        rows = agent.symbols(agent.maps(process.pid)["busybox"]["module"])
    frames = re.findall(r"pc=(\w+)\.\.(\w+)", binutils("readelf", "-wf", "/bin/busybox"))
    truth = {(int(start, 16), int(end, 16) - int(start, 16)) for start, end in frames}
    assert len(truth) > 1000 and truth <= {row[:2] for row in rows}


def symbols_of_crafted(agent, tmp_path, image):
    """Of a changed busybox, within ten seconds of the agent's CPU."""
    program = Path(shutil.copy("/bin/busybox", tmp_path))
    program.write_bytes(image)
    resource.prlimit(agent.process.pid, resource.RLIMIT_CPU, (10, 10))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program, "sh", "-c", "echo; read -r _"], **pipes) as process:
        process.stdout.readline()
        return agent.symbols(agent.maps(process.pid)["busybox"]["module"])


def unwind_section():
    """Its number and its offset in busybox."""
    sections = binutils("readelf", "-SW", "/bin/busybox")
    found = re.search(r"(\d+)\] \.eh_frame +\w+ +\w+ (\w+)", sections)
    return int(found[1]), int(found[2], 16)


def test_an_unwind_entry_whose_length_wraps_around(agent, tmp_path):
    image = bytearray(Path("/bin/busybox").read_bytes())
    struct.pack_into("<I", image, unwind_section()[1], 2**32 - 4)
    assert len(symbols_of_crafted(agent, tmp_path, image)) < 100


def test_sections_that_all_hold_the_same_bytes(agent, tmp_path):
    image = bytearray(Path("/bin/busybox").read_bytes())
    start, count = struct.unpack_from("<Q12xH", image, 40)
    headers = [image[start + 64 * i : start + 64 * (i + 1)] for i in range(count)]
    headers += [headers[unwind_section()[0]]] * 60_000
    image[start:] = b"".join(headers)
    struct.pack_into("<H", image, 60, len(headers))
    assert symbols_of_crafted(agent, tmp_path, image) == []
