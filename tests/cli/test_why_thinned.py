"""What `why` makes of a flow that was traced for a part of the time. A tick is 1 ns."""

import json

import pytest
from checksums import editing
from product import output_of
from streams import BASE, MODE_64, OVF, PGD, PSB, PSBEND, fup, tsc, with_ip

MS = 10**6
START = MS
SPIN, WORK = BASE, BASE + 16
# pause; jnz .-2    and    inc eax; jnz .-2
CODE = bytes.fromhex("f390 75fc").ljust(16, b"\xcc") + bytes.fromhex("ffc0 75fc")
SIX_TAKEN = b"\xfe"
CPUID, HLT = 10, 12


def answer(folder, function_at, is_traced, *options, is_awake=lambda ms: True):
    """In each millisecond of a second in which it is awake, vCPU 0 runs a loop for 0.7 ms and then
    exits. vCPU 1 waits for a CPU throughout."""
    stream, events, gaps = b"", [(1, START, "preempted", None, None)], []
    for ms in range(1000):
        begin, end, ip = (START + ms * MS, START + ms * MS + 7 * MS // 10, function_at(ms))
        if is_awake(ms):
            events += [(0, begin, "entry", None, None)]
            events += [(0, end, "exit", CPUID if is_awake(ms + 1) else HLT, ip)]
        if is_awake(ms) and is_traced(ms):
            stream += PSB + tsc(begin) + PSBEND + MODE_64 + with_ip(0x11, ip) + SIX_TAKEN * 40
            stream += tsc(end) + SIX_TAKEN + fup(ip) + PGD
            stream += b"" if is_traced(ms + 1) else OVF + PSB + PSBEND
        if not is_traced(ms):
            gaps.append((begin, begin + MS))
    path = folder / "why.vtrace"
    (folder / "pt").write_bytes(stream)
    (folder / "code").write_bytes(CODE)
    words = ["--pt", folder / "pt", "--code", f"{folder / 'code'}@{BASE:x}", "--tsc-hz", 10**9]
    output_of("import", *words, "-o", path)
    meta = dict(source="record", scope="all", mode="thread", isa="vmx", sieved=1)
    meta.update(begin_tsc=START, end_tsc=START + 1000 * MS)
    with editing(path) as db:
        db.executescript("DELETE FROM gaps; DELETE FROM maps; INSERT INTO streams VALUES (1)")
        db.executemany("DELETE FROM meta WHERE key = ?", [(key,) for key in meta])
        db.executemany("INSERT INTO meta VALUES (?, ?)", meta.items())
        db.execute("INSERT INTO modules VALUES (9, 'loops', NULL)")
        db.execute("INSERT INTO maps VALUES (0, ?, ?, ?, 9)", (BASE, BASE + 4096, BASE))
        db.executemany("INSERT INTO symbols VALUES (9, ?, 16, ?)", [(0, "spin"), (16, "work")])
        db.executemany("INSERT INTO host_events VALUES (?, ?, ?, 0, ?, ?)", events)
        db.executemany("INSERT INTO gaps VALUES (0, 'thinned', ?, ?)", gaps)
    return output_of("why", path, *options)


def spins_first(ms):
    return SPIN if ms < 300 else WORK


def findings_of(result):
    return {it["kind"]: it for it in result["findings"]}


def times_of(result):
    return {it["name"]: it["self_ns"] / 1e9 for it in result["functions"]}


@pytest.mark.parametrize(
    "is_traced",
    [
        lambda ms: True,
        lambda ms: ms % 20 == 10,
        lambda ms: ms < 300 or ms % 20 == 10,
        lambda ms: ms >= 300 or ms % 20 == 10,
    ],
    ids=["whole", "evenly", "work-thinned", "spin-thinned"],
)
def test_shares_are_those_of_the_whole_flow(tmp_path, is_traced):
    result = json.loads(answer(tmp_path, spins_first, is_traced, "--json"))
    spinning, exits = findings_of(result)["spinning"], findings_of(result)["exits"]
    thinned = 1 - sum(map(is_traced, range(1000))) / 1000

    # A spin lasts through its exits, but for the last of each slice.
    assert (spinning["function"], spinning["other_vcpu"]) == ("spin", 1)
    assert 0.2 < spinning["share"] < 0.31 and spinning["overlap"] == spinning["share"]
    assert times_of(result) == pytest.approx({"spin": 0.21, "work": 0.49}, abs=0.01)
    assert (exits["function"], exits["per_s"]) == ("work", 1000)
    assert result["traced"] == pytest.approx(1 - thinned / 2)
    assert [it["thinned_ns"] for it in result["vcpus"]] == [pytest.approx(thinned * 1e9), 0]
    assert result["estimated"] == spinning["estimated"] == (thinned > 0)
    assert not exits["estimated"]


def test_slices_that_find_it_running_do_not_stand_for_its_sleep(tmp_path):
    def is_awake(ms):
        return ms % 20 < 5

    text = answer(tmp_path, lambda ms: SPIN, lambda ms: ms % 20 < 4, "--json", is_awake=is_awake)
    result = json.loads(text)
    assert findings_of(result)["spinning"]["share"] == pytest.approx(0.235, abs=0.025)
    assert times_of(result) == pytest.approx({"spin": 0.175}, abs=0.005)


def test_the_text_says_how_much_was_traced(tmp_path):
    text = answer(tmp_path, spins_first, lambda ms: ms % 20 == 10, "--vcpu", 0)
    assert "PT was on for 5.0% of the time" in text and "from 50 slices" in text
    assert "RUNNING IN (ESTIMATED)" in text and "lists the gaps" not in text


def test_a_vcpu_without_a_slice_is_not_known(tmp_path):
    text = answer(tmp_path, spins_first, lambda ms: ms < 100, "--since", "500ms")
    assert "Spins and functions of vCPU 0" in text and "RUNNING IN" not in text
