"""A daemon takes over what each earlier version has left."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from lab.servers import free_port
from product import report

STORES = sorted((Path(__file__).parents[1] / "compat").glob("*/store"))


@pytest.mark.parametrize("store", STORES, ids=lambda path: path.parent.name)
def test_captures_watches_and_the_log_are_whole(host, store):
    shutil.copytree(store, host.folder / "store")
    shutil.copy(store.parent / "audit.jsonl", host.folder / "audit")
    host.start("max-age = never")

    entries = [json.loads(path.read_text()) for path in store.glob("captures/*.json")]
    assert host.ask("captures")["captures"] == entries != []
    assert report("@" + entries[0]["id"]) == report(store.parent / "castor.vtrace")
    assert [(it["vm"], it["scope"]) for it in host.ask("watch")["watches"]] == [("web", "host")]

    old = [json.loads(line) for line in (store.parent / "audit.jsonl").read_text().splitlines()]
    host.stop()
    assert host.ask("audit", "--config", host.folder / "conf")["records"][: len(old)] == old


@pytest.mark.parametrize("store", STORES, ids=lambda path: path.parent.name)
def test_the_history_is_whole(host, store):
    """Only a day is kept, so its one minute is moved to an hour ago."""
    shutil.copytree(store, host.folder / "store")
    with closing(sqlite3.connect(host.folder / "store/history.sqlite")) as history, history:
        then_s = int(time.time()) - 3600
        history.execute(f"UPDATE parties SET last_s = {then_s}")
        for table in "minutes", "culprits":
            history.execute(f"UPDATE {table} SET minute = {then_s // 60}")
    host.start()
    answer = host.ask("why", "victim", "--since", "-2h")["all"]
    assert (answer["seen_ns"], round(answer["waiting"], 3)) == (11_068_000_000, 0.513)
    assert [it["name"] for it in answer["culprits"]] == ["greedy"]


def test_the_name_of_a_store_is_no_pattern(host):
    shutil.copytree(STORES[-1], host.folder / "[a]")
    host.start(f"max-age = never\nstore-dir = {host.folder}/[a]")
    assert host.ask("captures")["captures"]


@pytest.mark.parametrize("store", STORES, ids=lambda path: path.parent.name)
def test_each_metric_is_still_there(host, store):
    host.start(f"metrics = {(port := free_port())}")
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    assert set((store.parent / "metrics.txt").read_text().splitlines()) < set(lines)
