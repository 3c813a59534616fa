"""Fills a store with rounds of background profiling, as a daemon would have left them."""

import hashlib
import json
import os
import sqlite3
import subprocess
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from lab.common import BUILD
from stores import ENTRY

NUMBERS = count()


def with_profile(capture: Path, path: Path) -> Path:
    """A copy that has its profile, made as the daemon makes it."""
    subprocess.run([BUILD / "tests/service/store-round", capture, path], check=True)
    return path


def of_format_1(capture: Path, path: Path) -> Path:
    """A copy with no profile and no checksums."""
    with closing(sqlite3.connect(capture)) as db:
        db.execute("VACUUM INTO ?", [str(path)])
    with closing(sqlite3.connect(path)) as db:
        db.executescript("DROP TABLE profile; DROP TABLE checksums; PRAGMA user_version = 1")
    return path


def unpacked(capture: Path) -> bytes:
    """The capture within a packed one, as the manual says to get it; any other as it is."""
    with closing(sqlite3.connect(capture)) as db:
        if not db.execute("SELECT * FROM sqlite_schema WHERE name = 'packed'").fetchone():
            return capture.read_bytes()
        (frame,) = db.execute("SELECT data FROM packed").fetchone()
    return subprocess.check_output(["zstd", "-d"], input=frame)


def describe(capture: Path) -> dict[str, Any]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(unpacked(capture))
        meta = dict(db.execute("SELECT key, value FROM meta"))
        (vcpus,) = db.execute("SELECT count(*) FROM streams").fetchone()
    return {
        "windows": meta["windows"],
        "window_ns": (meta["end_tsc"] - meta["begin_tsc"]) * 10**9 // meta["tsc_hz"],
        "scope": meta["scope"],
        "vm_vcpus": vcpus,
        "size_bytes": capture.stat().st_size,
        "sha256": hashlib.sha256(capture.read_bytes()).hexdigest(),
    }


def store(
    folder: Path, vm: str, captures: list[Path], first_ns: int, step_ns: int, **keys: Any
) -> list[dict[str, Any]]:
    """Links the captures into the store's folder, one in each step. Returns their entries."""
    folder.mkdir(parents=True, exist_ok=True)
    known = {it: describe(it) for it in set(captures)}
    entries: list[dict[str, Any]] = []
    for index, capture in enumerate(captures):
        id, start_ns = f"20260102-000000-{next(NUMBERS):06x}", first_ns + index * step_ns
        own = {"id": id, "vm": vm, "start_unix_ns": start_ns, "stored_unix_s": start_ns // 10**9}
        entries.append({**ENTRY, "warnings": [], **known[capture], **own, **keys})
        (folder / f"{id}.json").write_text(json.dumps(entries[-1]))
        os.link(capture, folder / f"{id}.vtrace")
    return entries
