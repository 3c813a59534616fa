"""Wrong usage of watches, and their file, with a daemon that has libvirt's test driver."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest
from product import VIRT_TRACE, assert_error, output_of, virt_trace

WATCH = {
    "id": 7,
    "vm": "gone",
    "uuid": "5ba5e000-0000-4000-8000-00000000000b",
    "spec": "5ba5e000-0000-4000-8000-00000000000b",
    "user": "someone",
    "uid": os.getuid(),
    "scope": "host",
    "when": "wait > 5ms",
    "window_ns": 10**9,
    "max": 2,
    "fired": 1,
    "firings": [{"unix_s": 0, "capture": "one", "why": "it \x1b[2J waited"}],
}


@contextmanager
def daemon(folder, text):
    """Yields its file of watches, which starts with that text."""
    (folder / "watches.json").write_text(text)
    (folder / "conf").write_text(f"[host]\nstore-dir = {folder}\naudit-log = {folder}/audit\n")
    command = [VIRT_TRACE.with_name("virt-traced"), "--config", folder / "conf"]
    with subprocess.Popen([*command, "-c", "test:///default"], stderr=subprocess.PIPE) as process:
        try:
            assert any(b": ready" in line for line in process.stderr)
            yield folder / "watches.json"
        finally:
            process.terminate()


def file_of(*watches, version=1):
    return json.dumps({"version": version, "last_id": 9, "watches": watches})


def listed():
    return json.loads(output_of("watch", "list", "--json"))["watches"]


@pytest.mark.parametrize(
    "words, phrase",
    [
        ("watch add", "which VM"),
        ("watch rm", "which watch"),
        ("watch list web", "no argument"),
        ("watch start web", "list, add, rm"),
        ("watch list --when panic", "only with add"),
        ("watch add ./web.vtrace", "not a VM"),
        ("watch add web --when steal>5ms", "'drift > 20%'"),
        ("watch add web --when wait>5", "'wait > 5ms'"),
        ("watch add web --max 3", "--when"),
        ("watch add web --when panic --max -1", "count"),
        ("watch add web --when panic --cooldown -1s", "negative"),
        ("watch add web --when panic --window 1s", "judged on windows"),
        ("watch add web --when drift>5% --window 1h", "10ms to 1m"),
        ("watch add web --when drift>5% --scope host", "needs the guest's code"),
        ("watch add web --expires 2001-01-01", "future"),
        ("watch add web --expires 0s", "future"),
        ("watch add web --expires soon", "2h"),
        ("snapshot", "missing"),
    ],
)
def test_wrong_usage(words, phrase):
    assert_error(virt_trace(*words.split()), 2, phrase)


@pytest.mark.parametrize("words", ["watch add web", "watch list", "watch rm 1", "snapshot web"])
def test_without_the_daemon(words):
    assert_error(virt_trace(*words.split()), 1, "systemctl start")


def test_watches_come_back_as_they_were_left(tmp_path):
    done, expired = {**WATCH, "id": 8, "fired": 2}, {**WATCH, "id": 9, "expires_unix_s": 1}
    with daemon(tmp_path, file_of(WATCH, done, expired)):
        states = [watch["state"] for watch in listed()]
        assert states[0] in ("starting", "waiting") and states[1:] == ["done", "expired"]
        text = output_of("watch")
        assert "1/2" in text and "@one" in text and "\x1b" not in text
        assert_error(virt_trace("watch", "rm", 3), 1, "no such watch")
        assert_error(virt_trace("watch", "add", "nobody"), 1, "nobody")
        assert_error(virt_trace("snapshot", "test"), 1, "watch add")
        output_of("watch", "rm", 8)
    with daemon(tmp_path, (tmp_path / "watches.json").read_text()):
        assert [watch["id"] for watch in listed()] == [7, 9]
        output_of("watch", "rm", "gone")
        assert listed() == []
    records = [json.loads(line) for line in (tmp_path / "audit").read_text().splitlines()]
    assert [it["watch"] for it in records if it.get("operation") == "unwatch"] == [8, 7, 9]


@pytest.mark.parametrize(
    "text, phrase",
    [
        (file_of(WATCH, version=2), "later version"),
        (file_of(WATCH)[:-9], "damaged"),
        (file_of(WATCH, 5), "damaged"),
        (file_of({**WATCH, "when": "wait"}), "damaged"),
        (file_of({**WATCH, "when": "drift > 5%"}), "damaged"),
        (file_of({**WATCH, "uid": None}), "damaged"),
        (file_of({**WATCH, "scope": None}), "damaged"),
    ],
    ids=["later", "cut", "no-object", "trigger", "needs-pt", "owner", "scope"],
)
def test_a_file_that_cannot_be_read_is_left_alone(tmp_path, text, phrase):
    with daemon(tmp_path, text) as file:
        for words in ("watch list", "watch add test"):
            assert_error(virt_trace(*words.split()), 1, phrase, str(file))
        output_of("sessions")
    assert file.read_text() == text
