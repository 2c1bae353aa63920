"""One replica of the soak's upstream, which misbehaves at random in HTTP/1.1, HTTP/2 and gRPC.

Usage: service.py RECORD HTTP1_PORT HTTP2_PORT GRPC_PORT

Before it answers a write, it appends the write's name and an id of that run to the file RECORD.
The reply has that id as `run`. It never refuses a write that it has recorded.
"""
import hashlib
import os
import random
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from email.utils import formatdate

import hpack
import http2_peer as h2
import scripted as h1
from grpc_peers import PythonServer, echo, fail, grpc

HEALTH_PATH = "/health"
# This outlasts the timeout. A longer hang would keep the proxy waiting for a late reply.
LATE_SECONDS = 1.7


def body_for(name):
    """One in 128 is too large to be stored."""
    seed = hashlib.sha1(name.encode()).digest()
    return seed * (60_000 if seed[0] < 2 else 5_000 if seed[0] < 6 else seed[1])


def happens(share):
    return random.random() < share


def run(name, is_write):
    """The reply has a date, since the proxy would add a fresh one to each delivery."""
    headers = {"run": random.randbytes(8).hex(), "date": formatdate(usegmt=True)}
    if is_write:
        with open(sys.argv[1], "ab", buffering=0) as record:
            record.write(f"{name} {headers['run']}\n".encode())
    return headers


def work(late_share):
    time.sleep(LATE_SECONDS if happens(late_share) else 0.15 if happens(0.03) else 0)


def tunnel(request):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Replica": os.getpid()}
    request.connection.sendall(h1.head(101, headers))
    while data := request.connection.recv(1 << 16):
        request.connection.sendall(data)


def events(body, headers):
    begin = h1.chunked([body[:10]] if body else [], {**h1.EVENTS, **headers}, ends=False)
    rest = h1.raw((h1.chunk(body[10:]) if body else b"") + h1.LAST_CHUNK, keep_open=True)
    return h1.in_turn(begin, h1.pause(random.choice([0, 0.01, 0.1])), rest)


class Http1Server(h1.ScriptedServer):
    def answer(self, request):
        if request.target == HEALTH_PATH:
            return h1.reply()(request)
        if happens(0.04):
            return h1.reply(503, b"busy", {"Retry-After": "0"})(request)
        body, headers = body_for(request.target), run(request.target, request.method == "POST")
        work(late_share=0.02)
        if happens(0.1):
            faults = [
                h1.close,
                h1.reset,
                h1.reply(500, b"sorry", headers),
                h1.reply(200, body + b"never", headers, cut_after=len(body) // 2),
                h1.chunked([body or b"x"], {**h1.EVENTS, **headers}, ends=False),
                h1.raw(random.randbytes(50)),
                h1.reply(200, body, {"Huge": "x" * 40_000}),
            ]
            return random.choice(faults)(request)
        if request.headers["Upgrade"]:
            return tunnel(request)
        return (events(body, headers) if happens(0.2) else h1.reply(200, body, headers))(request)


def break_off(stream):
    stream.send_head([(":status", "200")])
    stream.send_data(b"part", ends=False)
    stream.send_reset(h2.INTERNAL_ERROR)


def hang_up(stream):
    raise ConnectionError


def go_away(stream):
    """Disowns the streams that it has not run, so the proxy may send those again."""
    h2.go_away(stream.link.highest_run)(stream)
    hang_up(stream)


class Http2Server(h2.Server):
    def __init__(self, port):
        super().__init__(port=port)
        self.links = deque(maxlen=0)

    def finish_request(self, *connection):
        with suppress(hpack.HPACKDecodingError):  # A rude client's header need not be UTF-8.
            super().finish_request(*connection)

    def answer(self, stream):
        """More requests can end while a reply waits for its window."""
        link = stream.link
        while over := [s for s in link.streams.values() if s.has_ended or s.reset is not None]:
            if over[0].reset is None:
                self.step_for(over[0])(over[0])
            del link.streams[over[0].number]
        link.kinds.clear()

    def step_for(self, stream):
        name, link = stream.target, stream.link
        if name == HEALTH_PATH:
            return h2.reply()
        if happens(0.04):
            busy = h2.reply(503, b"busy", {"Retry-After": "0"})
            return random.choice([busy, h2.reset(h2.REFUSED_STREAM)])
        link.highest_run = max(stream.number, getattr(link, "highest_run", 0))
        body, headers = body_for(name), run(name, stream.headers[":method"] == "POST")
        work(late_share=0.002)  # It holds up the connection's other streams too.
        good = h2.reply(200, body, headers)
        faults = [
            h2.reply(500, b"sorry", headers),
            h2.reset(h2.INTERNAL_ERROR),
            break_off,
            hang_up,
            h1.in_turn(good, go_away),
        ]
        return random.choice(faults) if happens(0.06) else good


class GrpcServer(PythonServer):
    """Pay is a write and Get is a read. A request's first word is its name."""

    def service(self, details):
        if details.method.endswith(("/Pay", "/Get")):
            is_write = details.method.endswith("/Pay")
            return grpc.unary_unary_rpc_method_handler(lambda *call: self.answer(*call, is_write))
        return super().service(details)

    def answer(self, request, context, is_write):
        if happens(0.04):
            fail("UNAVAILABLE", pushback=0)(request, context)
        name = request.split()[0].decode()
        metadata = list(run(name, is_write).items())
        work(late_share=0.02)
        if happens(0.03):
            fail("UNAVAILABLE", after_head=happens(0.5))(request, context)
        context.send_initial_metadata(metadata)
        context.set_trailing_metadata([("receipt", random.randbytes(8).hex())])
        return (fail("ABORTED") if happens(0.03) else echo)(body_for(name), context)


if __name__ == "__main__":
    http1_port, http2_port, grpc_port = map(int, sys.argv[2:])
    servers = Http1Server(http1_port), Http2Server(http2_port), GrpcServer(grpc_port)
    signal.pause()
