"""Without the daemon too, a QEMU among qmp-sockets goes by its name."""

import json

from product import assert_error, output_of, virt_trace
from standins import HALT


def test_by_name_unless_two_have_it(host):
    for name in ("web", "twin", "twin"):
        host.add_vm(name, HALT)
    host.configure("")
    options = ["--config", host.folder / "conf", "-c", host.uri, "--json"]

    checks = json.loads(output_of("doctor", "web", *options))["checks"]
    assert {"vm", "libvirt"} & {check["id"] for check in checks} == {"vm"}
    assert_error(virt_trace("functions", "web", *options), 4, "agent")
    assert_error(virt_trace("doctor", "twin", *options), 1, "several VMs", "qmp:SOCKET")
    assert_error(virt_trace("doctor", "other", *options), 1, "other")
