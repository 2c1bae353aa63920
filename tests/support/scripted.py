"""An HTTP/1.1 server that misbehaves on cue, and records what it received."""
import hashlib
import socket
import socketserver
import ssl
import struct
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.client import parse_headers

from servers import free_port

KEPT_BODY_SIZE = 8 << 20
EVENTS = {"Content-Type": "text/event-stream"}
LAST_CHUNK = b"0\r\n\r\n"


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes  # its start
    digest: str
    connection: socket.socket


def head(status, headers):
    pairs = headers.items() if isinstance(headers, dict) else headers
    lines = [f"HTTP/1.1 {status} Scripted", *(f"{name}: {value}" for name, value in pairs)]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


# A step takes the request and answers it. It returns true to keep the connection open.


def raw(data, keep_open=False):
    return lambda request: request.connection.sendall(data) or keep_open


def reply(status=200, body=b"", headers=(), cut_after=None):
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    whole = head(status, [*pairs, ("Content-Length", len(body))])
    return raw(whole + body[:cut_after], keep_open=cut_after is None)


def chunked(chunks, headers=None, ends=True):
    body = b"".join(map(chunk, chunks))
    return raw(
        head(200, {"Transfer-Encoding": "chunked", **(headers or {})}) + body + LAST_CHUNK * ends,
        keep_open=ends,
    )


def close(request):
    return False


def reset(request):
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def hang(request):
    """Until the client gives up."""
    request.connection.recv(1)


def after(event, step):
    return lambda request: event.wait(60) and step(request)


def pause(seconds):
    return lambda request: time.sleep(seconds)


def in_turn(*steps):
    """Takes all the steps for one request. The last says whether the connection stays open."""
    return lambda request: [step(request) for step in steps][-1]


def echo_tunnel(request):
    """Agrees to a WebSocket, and then sends back whatever bytes it gets."""
    request.connection.sendall(head(101, {"Connection": "Upgrade", "Upgrade": "websocket"}))
    while data := request.connection.recv(1 << 16):
        request.connection.sendall(data)


def serving_tls(pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


class Handler(socketserver.StreamRequestHandler):
    def setup(self):
        self.timeout = self.server.idle_timeout
        self.disable_nagle_algorithm = self.server.address_family != socket.AF_UNIX
        super().setup()

    def read_request(self):
        line = self.rfile.readline().decode("latin-1")
        if not line:
            return None
        method, target, _ = line.split(" ")
        headers = parse_headers(self.rfile)
        body, digest, left = b"", hashlib.sha1(), int(headers.get("Content-Length", 0))
        while left and self.server.reads_bodies:
            if not (piece := self.rfile.read(min(left, 1 << 20))):
                return None
            left -= len(piece)
            digest.update(piece)
            body += piece if len(body) < KEPT_BODY_SIZE else b""
        return Request(method, target, headers, body, digest.hexdigest(), self.connection)

    def handle(self):
        try:
            while (request := self.read_request()) and self.server.answer(request):
                pass
        except OSError:
            pass  # the client left, as many tests intend


class ScriptedServer(socketserver.ThreadingTCPServer):
    """Answers with its steps in turn. The last one repeats."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 1024
    idle_timeout, reads_bodies = 60, True

    def __init__(self, port=None, host="127.0.0.1", path=None, tls=None):
        """Listens on a port, or on a Unix socket at `path`. `tls` is a server's SSLContext."""
        self.address_family = socket.AF_UNIX if path else socket.AF_INET
        self.port = None if path else port or free_port()
        super().__init__(path or (host, self.port), Handler)
        self.url = f"unix:{path}" if path else f"http{'s' if tls else ''}://{host}:{self.port}"
        if tls:
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.steps, self.seen, self.lock = [reply()], [], threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def script(self, *steps):
        self.steps, self.seen = list(steps), []
        return self.url

    def answer(self, request):
        with self.lock:
            self.seen.append(request)
            step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        return step(request)

    def open_connections(self):
        return {request.connection for request in self.seen if request.connection.fileno() >= 0}

    def shutdown_request(self, request):
        request.close()  # without the usual FIN first, which would spoil a reset

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()
