"""Both ends of HTTP/2, frame by frame, so that a test can break any rule."""
import socket
import socketserver
import ssl
import struct
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message

import hpack
from proxied import Answer
from servers import free_port

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY = range(8)
WINDOW_UPDATE, CONTINUATION = 8, 9
END_STREAM, ACK, END_HEADERS = 1, 1, 4
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 3, 4
NO_ERROR, PROTOCOL_ERROR, INTERNAL_ERROR, FLOW_CONTROL_ERROR = range(4)
FRAME_SIZE_ERROR, REFUSED_STREAM, CANCEL, COMPRESSION_ERROR = range(6, 10)
ENHANCE_YOUR_CALM, HTTP_1_1_REQUIRED = 11, 13
FIRST_WINDOW, LARGEST_FRAME, LARGEST = 65535, 16384, 2**31 - 1


def words(*numbers):
    return struct.pack(f">{len(numbers)}I", *numbers)


def frame(kind, flags=0, number=0, payload=b""):
    return words(len(payload))[1:] + bytes([kind, flags]) + words(number) + payload


def pairs_of(headers):
    pairs = headers.items() if isinstance(headers, dict) else headers
    return [(name.lower(), str(value)) for name, value in pairs]


def request_fields(method="GET", target="/", headers=()):
    start = {":method": method, ":scheme": "http", ":authority": "front", ":path": target}
    return [*start.items(), *pairs_of(headers)]


@dataclass
class Stream:
    """What the other end has sent on it."""

    link: "Link"
    number: int
    heads: list = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    has_ended: bool = False
    reset: int | None = None
    is_stalled: bool = False  # set it, and its window is not opened again

    @property
    def headers(self):
        message = Message()
        for name, value in next(h for h in self.heads if dict(h).get(":status", "2")[0] != "1"):
            message[name] = value
        return message

    @property
    def target(self):
        return self.headers[":path"]

    def wait(self):
        self.link.read_until(lambda: self.has_ended or self.reset is not None)
        return self

    def error(self):
        """The code of its reset, or None. A newer nghttp2 ends the connection for most errors."""
        try:
            return self.wait().reset
        except (EOFError, ConnectionResetError):
            return self.link.goaways[-1][1]

    def answer(self):
        assert self.wait().has_ended, f"it was reset with {self.reset}"
        return Answer(int(self.headers[":status"]), self.headers, bytes(self.body))

    def send_head(self, fields, ends=False):
        self.link.send(self.link.head_frames(self.number, fields, ends))

    def send_data(self, data, ends=True):
        """Waits for flow control, and gives up if the stream is reset."""
        link, data = self.link, memoryview(data)
        while self.reset is None:
            size = min(len(data), LARGEST_FRAME, link.room(self.number))
            if data and size <= 0:
                link.read_frame()
                continue
            piece, data = data[:size], data[size:]
            link.send(frame(DATA, ends and not data, self.number, piece))
            link.credit[0] -= size
            link.credit[self.number] -= size
            if not data:
                return

    def send_reset(self, code=CANCEL):
        self.link.send(frame(RST_STREAM, 0, self.number, words(code)))


class Link:
    """One connection. It reads only while its user waits for something."""

    def __init__(self, connection, settings, preface=b""):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(20)
        self.connection, self.file = connection, connection.makefile("rb")
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder(1 << 24)
        self.streams, self.settings, self.credit = {}, {}, defaultdict(int)
        self.kinds, self.goaways, self.pongs, self.block = [], [], 0, b""
        self.answers_pings = self.opens_window = True
        entries = b"".join(struct.pack(">HI", *entry) for entry in settings.items())
        self.send(preface + frame(SETTINGS, 0, 0, entries))

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.file.close()
        self.connection.close()

    def send(self, data):
        self.connection.sendall(data)

    def room(self, number):
        first = self.settings.get(INITIAL_WINDOW_SIZE, FIRST_WINDOW)
        return min(FIRST_WINDOW + self.credit[0], first + self.credit[number])

    def stream(self, number):
        return self.streams.setdefault(number, Stream(self, number))

    def head_frames(self, number, fields, ends):
        block = self.encoder.encode(fields, huffman=False)
        return b"".join(
            frame(
                CONTINUATION if at else HEADERS,
                END_HEADERS * (at + LARGEST_FRAME >= len(block)) | (ends and not at),
                number,
                block[at:][:LARGEST_FRAME],
            )
            for at in range(0, len(block), LARGEST_FRAME)
        )

    def read_frame(self):
        """Returns the stream that it has ended, if any. EOFError at the connection's end."""
        if len(head := self.file.read(9)) < 9:
            raise EOFError(f"it closed after the GOAWAYs {self.goaways}")
        kind, flags, number = struct.unpack(">BBI", head[3:])
        size = int.from_bytes(head[:3], "big")
        if len(payload := self.file.read(size)) < size:
            raise EOFError("it closed within a frame")
        self.kinds.append(kind)
        if kind in (DATA, HEADERS, CONTINUATION):
            return self.take_content(self.stream(number), kind, flags, payload)
        if kind == RST_STREAM:
            self.stream(number).reset = int.from_bytes(payload, "big")
        elif kind == WINDOW_UPDATE:
            self.credit[number] += int.from_bytes(payload, "big")
        elif kind == GOAWAY:
            self.goaways.append(struct.unpack(">II", payload[:8]))
        elif kind == SETTINGS and not flags:
            self.settings.update(struct.iter_unpack(">HI", payload))
            self.send_if_open(frame(SETTINGS, ACK))
        elif kind == PING and flags:
            self.pongs += 1
        elif kind == PING and self.answers_pings:
            self.send_if_open(frame(PING, ACK, 0, payload))

    def send_if_open(self, data):
        with suppress(ConnectionError, ssl.SSLError):
            self.send(data)

    def take_content(self, stream, kind, flags, payload):
        if kind != CONTINUATION:
            self.is_ending = bool(flags & END_STREAM)
        if kind == DATA:
            stream.body += payload
            numbers = [0] * self.opens_window + [stream.number] * (not stream.is_stalled)
            if payload:
                more = words(len(payload))
                self.send_if_open(b"".join(frame(WINDOW_UPDATE, 0, n, more) for n in numbers))
        else:
            self.block += payload
            if not flags & END_HEADERS:
                return None
            stream.heads.append(self.decoder.decode(self.block))
            self.block = b""
        stream.has_ended = self.is_ending
        return stream if stream.has_ended else None

    def read_until(self, condition):
        while not condition():
            self.read_frame()

    def read_to_end(self):
        with suppress(EOFError, ConnectionResetError):
            self.read_until(lambda: False)

    def round_trip(self):
        """After it, the other end has read all that was sent, and its replies to that are here."""
        for _ in range(2):  # the answer to a PING overtakes other frames
            wanted = self.pongs + 1
            self.send(frame(PING, 0, 0, bytes(8)))
            self.read_until(lambda: self.pongs >= wanted)


class Client(Link):
    def __init__(self, front, settings={}, trusted=None):
        connection = socket.create_connection(("127.0.0.1", front.port))
        if trusted:
            context = ssl.create_default_context(cafile=trusted)
            context.set_alpn_protocols(["h2"])
            connection = context.wrap_socket(connection, server_hostname="127.0.0.1")
        super().__init__(connection, settings, PREFACE)
        self.last = -1

    def new_stream(self):
        self.last += 2
        return self.stream(self.last)

    def open(self, fields, ends=False):
        stream = self.new_stream()
        stream.send_head(fields, ends)
        return stream

    def begin(self, method="GET", target="/", headers=(), body=None, key=None):
        fields = request_fields(method, target, headers) + [("idempotency-key", key)] * bool(key)
        stream = self.open(fields, ends=body is None)
        if body is not None:
            stream.send_data(body)
        return stream

    def ask(self, *request, **parts):
        return self.begin(*request, **parts).answer()


# A step takes the stream of a request that has ended.


def reply(status=200, body=b"", headers=(), trailers=None):
    def step(stream):
        stream.send_head([(":status", str(status)), *pairs_of(headers)], not body and not trailers)
        if body:
            stream.send_data(body, ends=not trailers)
        if trailers:
            stream.send_head(pairs_of(trailers), ends=True)

    return step


def hang(stream):
    pass


def reset(code):
    return lambda stream: stream.send_reset(code)


def go_away(last, code=NO_ERROR):
    return lambda stream: stream.link.send(frame(GOAWAY, 0, 0, words(last, code)))


def close(stream):
    stream.link.connection.shutdown(socket.SHUT_RDWR)


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError, EOFError), Link(self.request, self.server.settings) as link:
            self.server.links.append(link)
            if link.file.read(len(PREFACE)) == PREFACE:
                while True:
                    self.server.before_read(link)
                    if stream := link.read_frame():
                        self.server.answer(stream)


class Server(socketserver.ThreadingTCPServer):
    """Answers with its steps in turn. The last one repeats."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, tls=None, port=None):
        port = port or free_port()
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{port}"
        if tls:
            tls.set_alpn_protocols(["h2", "http/1.1"])
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.steps, self.seen, self.links, self.settings = [reply()], [], [], {}
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def before_read(self, link):
        pass

    def script(self, *steps):
        self.steps, self.seen = list(steps), []

    def answer(self, stream):
        with self.lock:
            self.seen.append(stream)
            step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        step(stream)

    def open_connections(self):
        return [link for link in self.links if link.connection.fileno() >= 0]

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()
