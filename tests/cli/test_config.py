"""The configuration as people type it."""

import json

import pytest
from product import assert_error, virt_trace

SAMPLE = """\
# Ours.
[host]
memory = 512M
overhead = 0.5%
default-allow = host
max-age = 7d

[vm web-*]
allow = all
groups = oncall
expires = 2030-01-02
on-start = record 2s
weight = 2
profile = yes
method = Sample
"""


def check(tmp_path, text):
    path = tmp_path / "a.conf"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return virt_trace("config", "check", path, "--json")


def meaning(tmp_path, text):
    done = check(tmp_path, text)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_the_sample(tmp_path):
    result = meaning(tmp_path, SAMPLE)
    host = [result["host"][key] for key in ("memory", "overhead", "max-age", "store")]
    assert host == [512 << 20, 5000, 7 * 86400 * 10**9, 10 << 30]
    assert result["sections"] == [
        {"kind": "pattern", "match": "web-*", "allow": "all", "groups": "oncall"}
        | {
            "expires": 1893542400,
            "on-start": 2 * 10**9,
            "weight": 2,
            "profile": 1,
            "method": "sample",
        }
    ]


@pytest.mark.parametrize(
    "old, new",
    [
        ("# Ours", "\ufeff# Ours"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "\n \t"),
        ("default-allow = host", "Default_Allow=HOST"),
        ("512M", "512MiB"),
        ("512M", "512 mb"),
        ("512M", '"0.5G"  # half'),
        ("= all", "= all ; asked for"),
        ("[vm web-*]", '[ VM "web-*" ] # shops'),
        ("2030-01-02", "2030-01-02T01:00+01:00"),
        ("2030-01-02", "2030-01-02 00:00:00 UTC"),
        ("# Ours.", "#" + "x" * 500),
    ],
)
def test_it_reads_the_same(tmp_path, old, new):
    assert meaning(tmp_path, SAMPLE.replace(old, new)) == meaning(tmp_path, SAMPLE)


def test_the_budgets_keys(tmp_path):
    text = "[host]\nstore-rate = 2 MiB/s\nSwitch_Cost = 2.5us\npt-cost = 3 %\nround = 1m"
    host = meaning(tmp_path, text)["host"]
    keys = ("store-rate", "switch-cost", "pt-cost", "round")
    assert [host[key] for key in keys] == [2 << 20, 2500, 30000, 60 * 10**9]


def test_a_long_name_with_brackets_is_whole(tmp_path):
    name = "x" * 80 + "[0-9]"
    assert meaning(tmp_path, f"[vm {name}]\nallow = none")["sections"][0]["match"] == name


@pytest.mark.parametrize(
    "text, line, phrases",
    [
        ("[vm db]\nalow = none", 2, ["'alow'", "'allow'"]),
        ("[vm web]\nallow = all\nexpire = 2020-01-01", 3, ["'expires'"]),
        ("[host]\nmaxage = never", 2, ["'max-age'"]),
        ("[vm db]\nmaxage = never", 2, ["'max-age'", "[host]"]),
        ("[vm db]\nmax-age = never", 2, ["Move it to [host]"]),
        ("[fleet]\nserver = nats://a", 2, ["'servers'"]),
        ("[vm db]\nallow = none\nALLOW = none", 3, ["twice", "line 2"]),
        ("[vm db]\nallow = none\n#[vm web]\nallow = all", 4, ["twice", "line 2"]),
        ("[vm db]\nmethod = perf", 2, ["method", "sample"]),
        ("[vm db]\nweight = 2\n ; [vm web]\nallow = all", 4, ["line 3", "commented out"]),
        ("[vm db]\nweight = 2\n#[vm web] (retired)\nallow = all", 4, ["line 3", "commented out"]),
        ("[vm db]\nweight = 2\n# OLD: [vm web]\nallow = all", 4, ["line 3", "commented out"]),
        ("[vm db]\n[vm hr]\nallow = none", 2, ["has no keys", "[vm db, hr]"]),
        ("[host]\nmax-age = 6", 2, ["not a duration", "30d"]),
        ("[host]\n## [project shop]\nstore = 1M", 3, ["line 2", "commented out"]),
        ("[host]\nmax-age = 6M", 2, ["minutes or months", "180d"]),
        ("[host]\nmax-age = 6 m", 2, ["minutes or months"]),
        ("[host]\nmax-age = 0d", 2, ["never"]),
        ("[host]\nmax-age = 30", 2, ["unit"]),
        ("[host]\nstore = 10", 2, ["no unit", "10G"]),
        ("[host]\nmemory = 512", 2, ["no unit", "512M"]),
        ("[host]\nstore-rate = 1000/s", 2, ["no unit"]),
        ("[vm db|hr]", 1, ["'|'", "commas"]),
        ("[vm db-{1,2}]", 1, ["'{'"]),
        ('[vm "db, hr]', 1, ["quote"]),
        ('[vm db]\ngroups = adm", root', 2, ["quote"]),
        ("[vm ,]", 1, ["names nothing"]),
    ],
)
def test_what_is_not_clear_is_refused_with_its_fix(tmp_path, text, line, phrases):
    assert_error(check(tmp_path, text), 1, f"a.conf, line {line}:", *phrases)


def test_comments_that_leave_no_doubt(tmp_path):
    text = "[host]\n#[host]\nstore = 1G\n#[vm old]\n#allow = all\nmax-age = 2 weeks\n"
    text += "# [vm NAME] takes these keys.\n#[vm older]\n[vm db]\nallow = none"
    result = meaning(tmp_path, text)
    assert (result["host"]["store"], result["host"]["max-age"]) == (1 << 30, 14 * 86400 * 10**9)
    assert result["sections"] == [{"kind": "name", "match": "db", "allow": "none"}]


@pytest.mark.parametrize("typed", ['"adm", "root"', "'adm' root", "adm;root", "“adm”,\u00a0root"])
def test_a_list_of_groups(tmp_path, typed):
    assert meaning(tmp_path, f"[vm db]\ngroups = {typed}")["sections"][0]["groups"] == "adm, root"


@pytest.mark.parametrize(
    "old, new, line",
    [
        ("= all", "= everything", 9),
        ("= all", "=", 9),
        ("allow = all", "allow all", 9),
        ("oncall", "", 10),
        ("oncall", "x" * 300, 10),
        ("2030-01-02", "01/02/2030", 11),
        ("2030-01-02", "2030-02-30", 11),
        ("[vm web-*]", "[vms web-*]", 8),
        ("[vm web-*]", "[vm web-*", 8),
        ("[vm web-*]", "[vm]", 8),
        ("default-allow", "allow", 5),
        ("# Ours.", "allow = none", 1),
        ("512M", "lots", 3),
        ("0.5%", "0.5", 4),
        ("memory = 512M", "slot = 1ms", 3),
        ("memory = 512M", "store-rate = 0", 3),
        ("record 2s", "record", 12),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(tmp_path, old, new, line):
    assert_error(check(tmp_path, SAMPLE.replace(old, new)), 1, f"a.conf, line {line}:")


def test_another_encoding_is_refused(tmp_path):
    assert_error(check(tmp_path, SAMPLE.encode("utf-16")), 1, "UTF-8")


@pytest.mark.parametrize(
    "words", ["sessions", "captures list", "pause", "budget", "report @20260101-1"]
)
def test_without_a_daemon(words):
    assert_error(virt_trace(*words.split()), 1, "needs the daemon", "systemctl")
