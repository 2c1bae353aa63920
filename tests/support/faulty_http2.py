"""An HTTP/2 server that reads each request whole, and then does what its script says."""
import socket
import ssl
import struct
import threading
from contextlib import suppress
from types import SimpleNamespace

import h2.config
import h2.connection
import h2.events
import h2.exceptions

NO_ERROR, INTERNAL_ERROR, REFUSED_STREAM, CANCEL = 0, 2, 7, 8


def begin_answer(stream):
    kind = stream.headers.get("content-type", "text/plain")
    stream.frames.send_headers(stream.id, [(":status", "200"), ("content-type", kind)])
    stream.socket.sendall(stream.frames.data_to_send())


def answer(stream):
    """Gives the body back, in a reply that suits gRPC too."""
    begin_answer(stream)
    stream.frames.send_data(stream.id, stream.body)
    stream.frames.send_headers(stream.id, [("grpc-status", "0")], end_stream=True)


def die(stream):
    raise ConnectionError


def die_with_tcp_reset(stream):
    stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    die(stream)


def reset_with(code):
    return lambda stream: stream.frames.reset_stream(stream.id, code)


def go_away(code, disowns_stream=False):
    def step(stream):
        last = max(stream.id - 2, 0) if disowns_stream else stream.id
        stream.frames.close_connection(code, last_stream_id=last)
        stream.socket.sendall(stream.frames.data_to_send())
        die(stream)

    return step


class FaultyServer:
    """`seen` has the requests since the last script, whose last step repeats."""

    def __init__(self, certificate=None):
        self.listener, self.tls = socket.create_server(("127.0.0.1", 0)), None
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.listener.getsockname()[1]}"
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificate)
            self.tls.set_alpn_protocols(["h2"])
        self.at_head = lambda stream: None
        self.script(answer)
        threading.Thread(target=self.accept, daemon=True).start()

    def script(self, *steps):
        self.steps, self.seen = list(steps), []
        return self.url

    def accept(self):
        with suppress(OSError):
            while True:
                peer = self.listener.accept()[0]
                threading.Thread(target=self.serve, args=[peer], daemon=True).start()

    def serve(self, plain):
        plain.settimeout(30)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, h2.exceptions.ProtocolError), plain:
            with self.tls.wrap_socket(plain, server_side=True) if self.tls else plain as peer:
                self.converse(peer)

    def converse(self, peer):
        config = h2.config.H2Configuration(client_side=False, header_encoding="latin-1")
        frames, streams = h2.connection.H2Connection(config), {}
        frames.initiate_connection()
        while data := peer.sendall(frames.data_to_send()) or peer.recv(1 << 16):
            for event in frames.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    streams[event.stream_id] = stream = SimpleNamespace(frames=frames, socket=peer)
                    stream.id, stream.body = event.stream_id, b""
                    stream.headers = dict(event.headers)
                    self.at_head(stream)
                elif isinstance(event, h2.events.DataReceived):
                    streams[event.stream_id].body += event.data
                    frames.acknowledge_received_data(len(event.data), event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    self.seen.append(stream := streams.pop(event.stream_id))
                    (self.steps.pop(0) if len(self.steps) > 1 else self.steps[0])(stream)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
