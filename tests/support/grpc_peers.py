"""Servers and clients of gRPC's Python and Node packages. Their messages are raw bytes.

Both servers have these methods of test.Shop. They send the metadata `note` and `note-bin` back,
in their head and in their trailers.

    Unary     gives its message back
    Download  gives it back three times
    Upload    joins its messages
    Chat      says hello first, and then gives each message back
    Missing   fails with NOT_FOUND
    Hang      never answers

In the Python server, any other method is unary and follows a script.
"""
import json
import os
import queue
import select
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from servers import await_port, free_port
from support import ROOT, output_of

# Its handlers for a fork would run in every test that starts a program after these.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
import grpc  # noqa: E402

# It is read before the tests get a home directory of their own.
NPM_FOLDER = output_of(ROOT / "scripts/need-npm-packages", "--where").strip()
PUSHBACK = "grpc-retry-pushback-ms"
OWN_CONNECTION = {"grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0}
GZIP = {"grpc.default_compression_algorithm": 2}
RETRY_POLICY = {
    "maxAttempts": 3,
    "initialBackoff": "0.01s",
    "maxBackoff": "0.01s",
    "backoffMultiplier": 1,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
RETRYING = {
    "grpc.service_config": json.dumps(
        {"methodConfig": [{"name": [{"service": "test.Shop"}], "retryPolicy": RETRY_POLICY}]}
    )
}


# ---- Steps of a script ----


def echo(request, context):
    return request


def fail(status, pushback=None, after_head=False):
    def step(request, context):
        if after_head:
            context.send_initial_metadata([("note", "begun")])
            threading.Event().wait(0.05)
        if pushback is not None:
            context.set_trailing_metadata([(PUSHBACK, str(pushback))])
        context.abort(grpc.StatusCode[status], "as scripted")

    return step


def hang(request, context):
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait(30)
    return b""


def once_set(event):
    return lambda request, context: event.wait(30) and request


# ---- Servers ----


def notes_of(context):
    return [(name, value) for name, value in context.invocation_metadata() if "note" in name]


def with_notes(handler):
    def noted(request, context):
        context.send_initial_metadata(notes_of(context))
        context.set_trailing_metadata(notes_of(context))
        return handler(request)

    return noted


def chat(requests):
    yield b"hello"
    yield from requests


def missing(request, context):
    context.set_trailing_metadata(notes_of(context))
    context.abort(grpc.StatusCode.NOT_FOUND, "100% göne")


class PythonServer(grpc.GenericRpcHandler):
    """`seen` has the calls that followed the script, whose last step repeats."""

    def __init__(self, port=None, certificate=None, **options):
        self.port, self.steps, self.seen = port or free_port(), [echo], []
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.port}"
        self.is_serving = True
        self.methods = {
            "Unary": grpc.unary_unary_rpc_method_handler(with_notes(bytes)),
            "Download": grpc.unary_stream_rpc_method_handler(with_notes(lambda m: iter([m] * 3))),
            "Upload": grpc.stream_unary_rpc_method_handler(with_notes(b"".join)),
            "Chat": grpc.stream_stream_rpc_method_handler(with_notes(chat)),
            "Missing": grpc.unary_unary_rpc_method_handler(missing),
            "Hang": grpc.unary_unary_rpc_method_handler(hang),
            "Check": grpc.unary_unary_rpc_method_handler(self.check_health),
        }
        self.server = grpc.server(ThreadPoolExecutor(16), [self], **options)
        if certificate:
            pair = [(certificate.parent / name).read_bytes() for name in ("key", "crt")]
            self.server.add_secure_port(
                f"127.0.0.1:{self.port}", grpc.ssl_server_credentials([pair])
            )
        else:
            self.server.add_insecure_port(f"127.0.0.1:{self.port}")
        self.server.start()

    def service(self, details):
        scripted = grpc.unary_unary_rpc_method_handler(self.follow_script)
        return self.methods.get(details.method.rpartition("/")[2], scripted)

    def check_health(self, request, context):
        return b"\x08\x01" if self.is_serving else b"\x08\x02"

    def script(self, *steps):
        self.steps, self.seen = list(steps), []

    def follow_script(self, request, context):
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        self.seen.append(
            SimpleNamespace(
                message=request,
                metadata=dict(context.invocation_metadata()),
                seconds_left=context.time_remaining(),
                is_active=context.is_active,
            )
        )
        return step(request, context)

    def stop(self, grace=None):
        assert self.server.stop(grace).wait(20)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.stop()


class NodePeer:
    """One process, which is both a server and a client."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = subprocess.Popen(
            ["node", ROOT / "tests/support/clients/grpc_peer.js", str(self.port)],
            env={"PATH": os.environ["PATH"], "NODE_PATH": f"{NPM_FOLDER}/node_modules"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        await_port(self.port, self.process)

    def call(self, to, method="Pay", *messages, **more):
        order = vars(order_of(to, method, messages, **more))
        print(json.dumps(order), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], 40)[0], "Node hangs"
        return SimpleNamespace(**json.loads(self.process.stdout.readline()))

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.kill()
        self.process.communicate()


# ---- Clients ----


def order_of(to, method, messages, metadata=(), key=None, timeout=20, options=(), trusted=None):
    return SimpleNamespace(
        port=to.port,
        method=method,
        messages=messages or ["order"],
        metadata={**dict(metadata), **({"idempotency-key": key} if key else {})},
        timeout=timeout,
        options={**OWN_CONNECTION, **dict(options)},
        trusted=trusted and trusted.read_text(),
    )


def channel_to(to, options=OWN_CONNECTION, trusted=None):
    address, options = f"127.0.0.1:{to.port}", list(options.items())
    if trusted:
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(trusted.encode()), options)
    return grpc.insecure_channel(address, options)


def texts_of(metadata):
    return {
        name: value.decode("latin-1") if name.endswith("-bin") else value
        for name, value in metadata or ()
    }


def begin(channel, order, turns):
    path, messages = f"/test.Shop/{order.method}", [text.encode() for text in order.messages]
    metadata = [
        (name, text.encode("latin-1") if name.endswith("-bin") else text)
        for name, text in order.metadata.items()
    ]
    options = {"metadata": metadata, "timeout": order.timeout}
    if order.method == "Upload":
        return channel.stream_unary(path).future(iter(messages), **options)
    if order.method == "Download":
        return channel.unary_stream(path)(messages[0], **options)
    if order.method == "Chat":  # each message waits for a reply, so nothing may be held back
        in_turn = (message for message in messages if turns.get(timeout=order.timeout))
        return channel.stream_stream(path)(in_turn, **options)
    return channel.unary_unary(path).future(messages[0], **options)


def call(to, method="Pay", *messages, **more):
    """Makes one call with the Python client, on a connection of its own."""
    order, replies, turns = order_of(to, method, messages, **more), [], queue.Queue()
    with channel_to(to, order.options, order.trusted) as channel:
        made = begin(channel, order, turns)
        try:
            for reply in made if method in ("Download", "Chat") else [made.result()]:
                replies.append(reply.decode())
                turns.put(True)
        except grpc.RpcError:
            pass
        return SimpleNamespace(
            replies=replies,
            head=texts_of(made.initial_metadata()),
            status=made.code().name,
            details=made.details(),
            trailers=texts_of(made.trailing_metadata()),
        )


def problem_of(got):
    """The status and the name of the proxy's own error."""
    assert got.details.startswith("again-proxy: ") and not got.head, got
    return got.status, got.details.split(": ")[1]
