"""Watches that need no KVM: rings of context switches."""

import json

from product import output_of
from standins import SPIN


def test_a_request_of_the_wrong_shape_is_not_kept(host):
    host.add_vm("web", SPIN)
    host.start()
    for key in "reason", "max", "cooldown_ns":
        request = {"major": 1, "op": "watch", "vm": "web", key: [[[]]]}
        with host.connect() as client:
            client.sendall(json.dumps(request).encode() + b"\n")
            error = json.loads(client.makefile().readline())["error"]
        assert error["status"] == 2 and key in error["message"]
    assert json.loads(output_of("watch", "list", "--json"))["watches"] == []
