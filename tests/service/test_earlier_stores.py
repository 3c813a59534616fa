"""A daemon takes over what each earlier version has left."""

import json
import shutil
from pathlib import Path

import pytest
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


def test_the_name_of_a_store_is_no_pattern(host):
    shutil.copytree(STORES[-1], host.folder / "[a]")
    host.start(f"max-age = never\nstore-dir = {host.folder}/[a]")
    assert host.ask("captures")["captures"]
