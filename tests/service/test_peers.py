"""Clients and QEMUs that try to hold the daemon up, or to mislead it."""

import contextlib
import json
import mmap
import signal
import socket
import struct
import threading

import pytest
from standins import SPIN


def lingering_socket(server):
    """Its last closing waits for ten minutes, since the server reads nothing."""
    sock = socket.create_connection(server.getsockname())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
    sock.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            sock.send(bytes(1 << 20))
    return sock


def test_descriptors_that_linger_stop_nobody(host):
    """There are more of them than threads that close."""
    host.start()
    with socket.create_server(("127.0.0.1", 0)) as server:
        host.daemon.send_signal(signal.SIGSTOP)
        for _ in range(20):
            with host.connect() as client, lingering_socket(server) as lingering:
                socket.send_fds(client, [b"nonsense\n"], [lingering.fileno()])
        host.daemon.send_signal(signal.SIGCONT)
        with host.connect() as last:
            last.sendall(b"nonsense\n")
            assert last.recv(1) == b""


@pytest.mark.parametrize(
    "item, count", [(b"0,", 10_001), (b" ", 33 << 20)], ids=["values", "bytes"]
)
def test_a_request_past_a_limit_is_told_so(host, item, count):
    host.start()
    with host.connect() as client, client.makefile() as replies:
        with contextlib.suppress(ConnectionError):
            client.sendall(b'{"major": 1, "op": "list", "x": [' + item * count + b"0]}\n")
        assert "32 MiB and 10000 values" in json.loads(replies.readline())["error"]["message"]


def pose_as_qemu(server, tid):
    with server.accept()[0] as client, client.makefile("rw", buffering=1) as stream:
        print('{"QMP": {}}', file=stream)
        for request in map(json.loads, stream):
            asks_cpus = request["execute"] == "query-cpus-fast"
            answer = [{"cpu-index": 0, "thread-id": tid}] if asks_cpus else {}
            print(json.dumps({"return": answer, "id": request.get("id")}), file=stream)


def test_a_qemu_cannot_claim_a_neighbours_threads(host):
    host.add_vm("web", SPIN)
    host.configure("")

    def threads_of(name):
        vms = host.ask("list", "--config", host.folder / "conf", "-c", host.uri)["vms"]
        return [thread["tid"] for vm in vms if vm["name"] == name for thread in vm["threads"]]

    def claim(tid):
        threading.Thread(target=pose_as_qemu, args=(server, tid), daemon=True).start()
        return threads_of("other.qmp")

    (tid,) = threads_of("web")
    with socket.create_server(str(host.folder / "other.qmp"), family=socket.AF_UNIX) as server:
        assert claim(tid) == [tid], "a proxy may"
        with open("/usr/bin/qemu-system-x86_64") as qemu:
            with mmap.mmap(qemu.fileno(), 0, access=mmap.ACCESS_READ):
                assert claim(tid) == []
