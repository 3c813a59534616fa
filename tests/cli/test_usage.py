"""Help, wrong usage, and what a machine without PT or libvirt is told."""

import json
from pathlib import Path

import pytest
from product import assert_error, output_of, virt_trace

COMMANDS = "doctor list functions record report dump import export why".split()
HAS_PT = Path("/sys/bus/event_source/devices/intel_pt").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert command in output_of("--help")
    assert "--json" in output_of(command, "--help")


def test_version():
    assert output_of("--version").startswith("virt-trace 0.")


@pytest.mark.parametrize(
    "words, phrase",
    [
        ("trace web", "no command"),
        ("record web", "--for 500ms"),
        ("record web --for 5", "unit"),
        ("record web --for 1s --scope guest", "all, kernel, user, host"),
        ("record web --for 1s --buffer lots", "16M"),
        ("record web --for 1s --vcpu 3-1", "0,2-3"),
        ("record web --for 1s --method guess", "pt, sample, auto"),
        ("record web --for 1s --rate 0", "from 1 to 999"),
        ("record web --for 1s --rate 1000", "from 1 to 999"),
        ("record web --for 1s --method pt --rate 99", "--rate is for samples"),
        ("record web --for 1s --method sample --mode core", "--mode needs PT"),
        ("record web --for 1s --method sample --scope host", "no samples"),
        ("record web db --for 1s", "too many"),
        ("record ./web.vtrace --for 1s", "not a VM"),
        ("report", "missing"),
        ("report a.vtrace --fast", "--fast"),
        ("dump a.vtrace", "choose one"),
        ("import -o a.vtrace", "either"),
        ("import --pt a --code b -o a.vtrace", "no address"),
        ("import --pt a --cpu-model skylake -o a.vtrace", "6/94/3"),
        ("export a.vtrace --format gif -o a", "pt"),
        ("-c qemu+ssh://elsewhere.invalid/system list", "local"),
    ],
)
def test_wrong_usage(tmp_path, words, phrase):
    assert_error(virt_trace(*words.split(), cwd=tmp_path), 2, phrase)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(HAS_PT, reason="this machine has PT")
def test_without_pt(tmp_path):
    nowhere = f"qemu+unix:///system?socket={tmp_path}/none"
    done = virt_trace("-c", nowhere, "record", "web", "--for", "1s", cwd=tmp_path)
    assert_error(done, 4, "no Intel PT", "--scope host")

    result = json.loads(output_of("doctor", "--json", "-c", nowhere))
    checks = {check["id"]: check for check in result["checks"]}
    assert not result["can_record"]
    assert checks["pt"]["status"] == "failed" and checks["pt"]["fix"]
    assert "Start libvirtd" in checks["libvirt"]["fix"]


def test_list_with_libvirts_test_driver():
    (vm,) = json.loads(output_of("list", "-c", "test:///default", "--json"))["vms"]
    assert (vm["name"], vm["vcpus"], vm["agent"], vm["kvm"]) == ("test", 2, "no-channel", False)
