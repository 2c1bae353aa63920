"""The soak's upstream: replicas that misbehave at random, and that die, hang and return."""
import hashlib
import random
import socket
import threading
from collections import Counter
from contextlib import suppress

from scripted import EVENTS, LAST_CHUNK, ScriptedServer, chunk, chunked, close, echo_tunnel
from scripted import in_turn, pause, raw, reply, reset

HEALTH_PATH = "/health"

# How often each write has run, on any replica. Its target names it.
runs, runs_lock = Counter(), threading.Lock()
# The server that last answered each WebSocket, by its target.
tunnel_servers = {}


def body_for(target):
    seed = hashlib.sha1(target.encode()).digest()
    return seed * (100_000 if seed[0] < 8 else seed[1])


def stream(body, headers, seconds):
    begin = chunked([body[:10]] if body else [], {**EVENTS, **headers}, ends=False)
    rest = chunk(body[10:]) if body else b""
    return in_turn(begin, pause(seconds), raw(rest + LAST_CHUNK, keep_open=True))


class Server(ScriptedServer):
    chance = random.Random(1)

    def __init__(self, port=None):
        self.connections, self.is_awake, self.is_dead = set(), threading.Event(), False
        self.is_awake.set()
        super().__init__(port)

    def process_request(self, connection, address):
        self.connections.add(connection)
        super().process_request(connection, address)

    def shutdown_request(self, connection):
        self.connections.discard(connection)
        super().shutdown_request(connection)

    def die(self):
        """As in a crash, it drops every connection, whatever is under way."""
        self.is_dead = True
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, request):
        self.is_awake.wait(60)
        if request.target == HEALTH_PATH:
            return reply()(request)
        body = body_for(request.target)
        if self.chance.random() < 0.08:
            return reply(503, b"busy", {"Retry-After": "0"})(request)
        if request.method == "POST":
            with runs_lock:
                runs[request.target] += 1
        run = {"Run": self.chance.random()}
        if request.headers["Upgrade"]:
            good, tunnel_servers[request.target] = echo_tunnel, self
        elif self.chance.random() < 0.2:
            good = stream(body, run, self.chance.choice([0, 0.01, 0.1]))
        else:
            good = reply(200, body, run)
        # This outlasts the timeout. A longer hang would keep the proxy waiting for a late reply.
        late = in_turn(pause(2), self.chance.choice([good, close]))
        faults = [
            close,
            reset,
            late if self.chance.random() < 0.2 else close,
            reply(500),
            reply(200, body + b"never", cut_after=len(body) // 2),
            chunked([body or b"x"], EVENTS, ends=False),
            raw(self.chance.randbytes(50)),
            reply(200, body, {"Huge": "x" * 40_000}),
        ]
        return (self.chance.choice(faults) if self.chance.random() < 0.2 else good)(request)


class Replica:
    """Keeps its port through each death."""

    def __init__(self):
        self.server = Server()
        self.port, self.url = self.server.port, self.server.url

    def die(self):
        self.server.die()

    def hang(self):
        """As in a long pause, the requests that it has received still run afterwards."""
        self.server.is_awake.clear()

    def recover(self):
        self.server.is_awake.set()
        if self.server.is_dead:
            self.server = Server(self.port)
