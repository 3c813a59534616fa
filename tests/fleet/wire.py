"""A NATS client that shares no code with the product, and sends whatever it is given."""

import json
import socket
import time
import uuid

VERSION = {"major": 1, "minor": 0}


class Denied(Exception):
    pass


class Client:
    def __init__(self, port, tls=None, inbox="_INBOX"):
        self.socket = socket.create_connection(("127.0.0.1", port), 60)
        with self.socket.makefile("rb", buffering=0) as greeting:
            greeting.readline()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.file = self.socket.makefile("rb")
        self.inbox, self.messages, self.sid = inbox, [], 0
        self.send(b'CONNECT {"verbose": false}')

    def close(self):
        self.file.close()
        self.socket.close()

    def read(self):
        """One operation of the server's."""
        words = self.file.readline().decode().split()
        if words[0] == "PING":
            self.socket.sendall(b"PONG\r\n")
        if words[0] == "MSG":
            self.messages.append((words[1], self.file.read(int(words[-1]) + 2)[:-2]))
        return words

    def send(self, data):
        """Returns once the server has taken it."""
        self.socket.sendall(data + b"\r\nPING\r\n")
        errors = []
        while (words := self.read()) != ["PONG"]:
            errors += [" ".join(words)] * (words[0] == "-ERR")
        if errors:
            raise Denied(errors)

    def subscribe(self, subject):
        self.sid += 1
        self.send(f"SUB {subject} {self.sid}".encode())

    def publish(self, subject, body, reply=""):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send(f"PUB {subject} {reply} {len(body)}\r\n".encode() + body)

    def receive(self, prefix):
        while not (found := [it for it in self.messages if it[0].startswith(prefix)]):
            self.read()
        self.messages.remove(found[0])
        return found[0][1]

    def request(self, subject, body):
        """The reply's first line."""
        reply = f"{self.inbox}.{uuid.uuid4().hex}"
        self.subscribe(reply)
        self.publish(subject, body, reply)
        return json.loads(self.receive(reply).split(b"\n")[0])

    def order(self, host, request, body):
        """Returns the host's last word on it."""
        subject = f"vt.result.{request}.status.{host}"
        self.subscribe(subject)
        assert "seq" in self.request(f"vt.order.{host}", {**body, "request": request})
        while (status := json.loads(self.receive(subject)))["state"] in ("accepted", "recording"):
            pass
        return status


def order(host, vm, **changes):
    now = time.time_ns()
    times = {"start_unix_ns": now, "deadline_unix_ns": now + 100 * 10**9, "window_ns": 10**7}
    return {**VERSION, "action": "trace", "host": host, "round": 0, "vms": [vm], **times, **changes}
