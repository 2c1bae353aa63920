"""Running again-proxy, and being its client."""
import base64
import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from servers import await_port, free_port
from support import BUILD, ROOT, state_of, text_of, wait_until

PROXY = BUILD / "bin/again-proxy"
SHOP = ROOT / "examples/shop.yaml"
MIB = 1 << 20
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes

    @property
    def problem(self):
        """The name of the proxy's own error, checked for its form."""
        assert self.headers["Content-Type"] == "application/problem+json", self
        told = json.loads(self.body)
        assert told["status"] == self.status and told["title"]
        assert told["error"]["message"] == told["detail"]
        return told["type"].removeprefix("urn:again:problem:")

    @property
    def is_replay(self):
        return self.headers.get_all("Idempotent-Replayed") == ["true"]


def response_on(connection, method="GET"):
    """Reads the head only, and leaves the body to the caller."""
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    return response


def answer_on(connection, method="GET"):
    response = response_on(connection, method)
    return Answer(response.status, response.headers, response.read())


def rest_of(connection):
    return b"".join(iter(lambda: connection.recv(MIB), b""))


def head_on(connection):
    """Reads one head, and not a byte of what follows it."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        assert (byte := connection.recv(1)), f"it closed after {head}"
        head += byte
    return head


def is_silent(connection, seconds):
    watched = select.poll()  # select takes only the first 1,024 descriptors
    watched.register(connection, select.POLLIN)
    return not watched.poll(seconds * 1000)


def request_bytes(method="GET", target="/", headers=(), body=None, key=None):
    pairs = [("Host", "front"), *(headers.items() if isinstance(headers, dict) else headers)]
    pairs += [("Idempotency-Key", key)] * (key is not None)
    pairs += [("Content-Length", len(body))] if body is not None else []
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in pairs)]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + (body or b"")


def bearer(**claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=").decode()
    return {"Authorization": f"Bearer e30.{payload}.c2ln"}


def shop_flags():
    """For a copy of the example file, which the test may edit."""
    Path("shop.yaml").write_text(SHOP.read_text())
    return "--config", "shop.yaml", "--store", "keys.db"


def edit_shop(old, new):
    assert old in (text := text_of("shop.yaml"))
    Path("shop.yaml").write_text(text.replace(old, new))


def log_lines(count):
    """Waits for that many lines in access.log."""
    wait_until(lambda: text_of("access.log").count("\n") >= count)
    return [json.loads(line) for line in text_of("access.log").splitlines()]


class Proxy:
    """Has no waits between attempts, unless the flags set some."""

    def __init__(
        self, upstream, *flags, port=None, admin_port=None, listen=None, wrapper=(), **options
    ):
        self.port, self.admin_port = port or free_port(), admin_port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.messages = tempfile.TemporaryFile()
        listen = listen or self.port
        places = ["--listen", listen, "--admin", self.admin_port]
        places += ["--upstream", upstream] if upstream else []
        self.process = subprocess.Popen(
            [str(word) for word in [*wrapper, PROXY, *places, "-p", "delay=0", *flags]],
            stdin=subprocess.DEVNULL,
            stderr=self.messages,
            **options,
        )
        self.was_killed = False
        await_port(self.admin_port, self.process)
        self.admin("/healthz")

    def send(self, data=b"", port=None):
        connection = socket.create_connection(("127.0.0.1", port or self.port), timeout=30)
        connection.sendall(data)
        return connection

    def begin(self, *request, **parts):
        return self.send(request_bytes(*request, **parts))

    def ask(self, method="GET", *request, **parts):
        with self.begin(method, *request, **parts) as connection:
            return answer_on(connection, method)

    def post(self, key="k", body=b"order", target="/orders", headers=()):
        return self.ask("POST", target, headers, body, key)

    def admin(self, page):
        with self.send(request_bytes("GET", page), self.admin_port) as connection:
            return answer_on(connection)

    def metrics(self):
        lines = re.findall(r"(?m)^again_proxy_(\S+) (\S+)$", self.admin("/metrics").body.decode())
        return {name.replace('"', ""): float(value) for name, value in lines}

    def total(self, metric):
        """The sum over all of a metric's labels."""
        return sum(count for name, count in self.metrics().items() if name.split("{")[0] == metric)

    def await_idle(self):
        """Waits until every thread sleeps, and so has dealt with the bytes that have reached it."""
        threads = f"/proc/{self.process.pid}/task"
        wait_until(lambda: all(state_of(thread) in "SZ" for thread in os.listdir(threads)))

    def said(self):
        """The proxy shares the file's offset, so a seek would make it overwrite its messages."""
        file = self.messages.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def reload(self):
        """Waits for a reload that works, and returns what the proxy said of it."""
        before = len(self.said())
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in self.said()[before:])
        return self.said()[before:]

    def kill(self):
        self.was_killed = True
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Also shows that it had neither crashed nor, under a sanitizer, leaked."""
        self.process.terminate()
        try:
            assert self.process.wait(45) == 0 or self.was_killed, self.said()
        finally:
            self.kill()
