"""Profiles, outliers and transfers, with simulated hosts."""

import hashlib
import random
import resource
import subprocess

from cluster import states_of
from lab.servers import Simulator, wait_for
from product import VIRT_TRACE, assert_error

PROFILE = ["app=web", "--for", "10ms", "--purpose", "profile"]


def simulate(fleet, hosts, *options):
    return fleet.start(Simulator(fleet.folder, fleet.nats, hosts, *options))


def shares(report):
    return {it["name"]: it["share"] for it in report["functions"]}


def test_a_sample_matches_all_and_an_anomaly_finds_the_outlier(fleet):
    simulator = simulate(fleet, 40, "--vms", 6, "--replicas", 200, "--outlier", 77, "--tired", 20)
    status = fleet.ask("record", *PROFILE, "--deadline", "1h")
    done = [vm for vm in status["vms"] if vm["state"] == "done"]
    assert status["settled"] and 8 <= len(done) <= 20 == len(status["vms"])
    assert sorted(vm["host"] for vm in status["vms"]) == [f"host-{i}" for i in range(20, 40)]
    fleet.await_calm()
    assert sorted(vm for vm, _ in simulator.traced(status["id"])) == sorted(
        vm["name"] for vm in done
    )

    everyone = fleet.ask("report", fleet.output("record", "app=web", "--for", "10ms").strip())
    assert everyone["replicas"] == 200
    assert [(it["name"], it["differences"][0]["name"]) for it in everyone["outliers"]] == [
        ("vm-77", "planted")
    ]
    sample, truth = shares(fleet.ask("report", status["id"])), shares(everyone)
    assert sum(min(share, truth[name]) for name, share in sample.items()) >= 0.95
    text = fleet.output("report", everyone["id"])
    assert "vm-77 on host-37 differs in what it ran" in text and "function_0\n" in text


def test_replicas_that_differ_widely_use_every_round(fleet):
    simulate(fleet, 5, "--vms", 4, "--replicas", 20, "--varied")
    status = fleet.ask("record", *PROFILE, "--deadline", "1h", "--max", "4")
    assert (status["settled"], status["states"]["done"]) == (False, 4)
    assert "still changing" in fleet.output("status", status["id"])


def test_a_profile_needs_nobody_to_attend_to_it(fleet):
    simulator = simulate(fleet, 3, "--vms", 4, "--replicas", 12)
    request = fleet.submit(*PROFILE, "--deadline", "6s")
    fleet.await_calm()
    status = fleet.ask("status", request)
    assert list(states_of(status).values()) == ["done"] * 6
    opened = dict(simulator.traced(request))
    for vm in status["vms"]:
        assert opened[vm["name"]] > status["made_unix_ns"] + vm["round"] * 1.5e9


def test_traffic_follows_the_selection(fleet):
    simulate(fleet, 40, "--vms", 20)

    def bytes_of(selector):
        before = fleet.nats.traffic()[1]
        fleet.ask("list", selector)
        return fleet.nats.traffic()[1] - before

    assert bytes_of("env=prod,vm=vm-3") < bytes_of("env=prod") / 5


def test_a_transfer_goes_on_where_it_stopped_and_is_checked(fleet):
    source, path = fleet.folder / "source", fleet.folder / "got.vtrace"
    source.write_bytes(content := random.Random(1).randbytes(5 << 20))
    simulator = simulate(fleet, 1, "--capture", source)
    words = ["get", fleet.output("record", "*", "--for", "10ms").strip(), "-o", path]

    def stop_early():
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

        command = [VIRT_TRACE, "fleet", *words, *fleet.options]
        assert subprocess.run(command, preexec_fn=limit).returncode and not path.exists()
        return next(fleet.folder.glob("got.vtrace.*.part"))

    part, bystander = stop_early(), fleet.folder / "bystander"
    bystander.hardlink_to(part)
    bystander.chmod(0o644)
    assert_error(fleet.run(*words), 1, "another transfer")
    assert bystander.stat().st_mode & 0o777 == 0o644
    bystander.unlink()

    part.write_bytes(b"damaged")
    assert_error(fleet.run(*words), 1, "checksum")
    assert not list(fleet.folder.glob("got*"))

    stop_early()
    simulator.kill()
    command = fleet.begin(*words, "--json")
    wait_for(
        "the command",
        lambda: any(
            it.get("name") == "virt-trace" for it in fleet.nats.ask("connz")["connections"]
        ),
    )
    simulator.start()
    assert f'"sha256":"{hashlib.sha256(content).hexdigest()}"' in (result := command.stdout.read())
    assert '"resumed_bytes":2000000' in result
    assert path.read_bytes() == content and list(fleet.folder.glob("got*")) == [path]
