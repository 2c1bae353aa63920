"""What the soak's clients do. Each function that takes a site is one visit to its proxies."""
import http.client
import itertools
import queue
import random
import socket
import struct
import time
from contextlib import contextmanager
from dataclasses import dataclass

import http2_peer
from grpc_peers import begin, channel_to, grpc, order_of
from ledger import Reply, tally
from proxied import MIB, WEBSOCKET, answer_on, head_on, request_bytes
from replicas import killed_pids
from service import body_for

# A proxy that keeps a client waiting for this long is stuck.
PATIENCE_SECONDS = 60
BREAKS = (ConnectionError, EOFError, http.client.HTTPException)
tickets = itertools.count()


@contextmanager
def breaks_counted():
    try:
        yield
    except BREAKS:
        tally.add("broken connections")


@dataclass
class Order:
    name: str
    is_write: bool
    key: str | None = None

    @property
    def body(self):
        return f"{self.name} " + "x" * (300_000 if self.name.endswith("00") else 10)

    def as_http(self):
        method, body = ("POST", self.body.encode()) if self.is_write else ("GET", None)
        return {"method": method, "target": self.name, "body": body, "key": self.key}


# ---- Each of these sends orders on one connection, and yields a Reply or None for each. ----


def connect(listener):
    return socket.create_connection(("127.0.0.1", listener.port), PATIENCE_SECONDS)


def reply_of(answer):
    is_problem = answer.headers["Content-Type"] == "application/problem+json"
    problem = answer.problem if is_problem else None
    return Reply(answer.status, answer.headers.items(), answer.body, problem)


def over_http1(listener, orders):
    with connect(listener) as connection:
        for order in orders:
            connection.sendall(request_bytes(**order.as_http()))
            yield reply_of(answer_on(connection))


def over_http2(listener, orders):
    with http2_peer.Client(listener) as client:
        client.connection.settimeout(PATIENCE_SECONDS)
        for stream in [client.begin(**order.as_http()) for order in orders]:
            yield reply_of(stream.answer()) if stream.wait().has_ended else None


def check_patience(call):
    assert call.time_remaining() > 1, "a gRPC call was kept waiting until its deadline"


def over_grpc(listener, orders):
    with channel_to(listener) as channel:
        calls = []
        for order in orders:
            method, options = "Pay" if order.is_write else "Get", {"timeout": PATIENCE_SECONDS}
            wish = order_of(listener, method, [order.body], key=order.key, **options)
            calls.append(begin(channel, wish, None))
        for call in calls:
            status, details = call.code().name, call.details() or ""
            check_patience(call)
            metadata = [*(call.initial_metadata() or ()), *(call.trailing_metadata() or ())]
            problem = details.split(": ")[1] if details.startswith("again-proxy: ") else None
            if status == "OK":
                yield Reply(status, metadata, call.result(), None)
            elif problem or details == "as scripted":
                yield Reply(status, metadata, details.encode(), problem)
            else:
                yield None


# By the protocol of the upstream, what its clients may speak.
SENDERS = {
    "http1": {"http1": over_http1, "http2": over_http2},
    "http2": {"http1": over_http1, "http2": over_http2},
    "grpc": {"grpc": over_grpc},
}


def send(site, upstream, orders):
    """Checks each reply from either proxy, and returns the keys that got their final answer."""
    front, protocol = random.choice(site.fronts), random.choice(list(SENDERS[upstream]))
    path, pid, answered = f"{protocol} to {upstream}", front.process.pid, set()
    were_final = {order.key for order in orders if order.key in site.ledger.finals}
    with breaks_counted():
        replies = SENDERS[upstream][protocol](front.listener(upstream), orders)
        for reply, order in zip(replies, orders):
            tally.add("requests")
            if not reply:
                continue
            if reply.problem:
                site.count(reply.problem)
            if reply.status in (200, "OK"):
                assert reply.body == body_for(order.name), f"wrong bytes for {order.name}"
                kind = "keyed writes" if order.key else "writes" if order.is_write else "reads"
                tally.add(f"{path}: {'replays' if reply.header('idempotent-replayed') else kind}")
            if order.key and site.ledger.enter(order.key, reply, pid, order.key in were_final):
                answered.add(order.key)
                if site.ledger.finals[order.key].told_by in site.killed_pids:
                    site.count("replays of a killed proxy's reply")
    return answered


def keyed(key):
    return Order(f"/{key}", True, key)


def upstream_of(key):
    return key.split("-")[0]


# ---- Visits ----


def write_with_keys(site):
    """Clients share the latest keys, so that repeats race with each other at both proxies."""
    upstream = random.choice(list(SENDERS))
    numbers = [next(site.tickets[upstream]) // 2 + random.randrange(4) for _ in range(3)]
    send(site, upstream, [keyed(f"{upstream}-{site.name}-{number}") for number in numbers])


def repeat_old_key(site):
    if key := site.ledger.old_key():
        send(site, upstream_of(key), [keyed(key)])


def ask_without_keys(site):
    orders = [Order(f"/plain-{next(tickets)}", random.random() < 0.3) for _ in range(4)]
    send(site, random.choice(list(SENDERS)), orders)


def use_grpc_stream(site):
    listener, turns = random.choice(site.fronts).listener("grpc"), queue.Queue()
    method, is_cancelled = random.choice(["Download", "Upload", "Chat"]), random.random() < 0.2
    texts = [random.randbytes(random.choice([1, 100, 60_000])).hex() for _ in range(3)]
    due = {"Download": texts[:1] * 3, "Upload": ["".join(texts)], "Chat": ["hello", *texts]}[method]
    got = []
    tally.add("requests")
    with channel_to(listener) as channel:
        call = begin(channel, order_of(listener, method, texts, timeout=PATIENCE_SECONDS), turns)
        try:
            for message in [call.result()] if method == "Upload" else call:
                got.append(message.decode())
                turns.put(True)
                if is_cancelled and call.cancel():
                    tally.add("grpc streams: cancelled")
            assert got == due, f"a {method} ended well without its messages"
            tally.add(f"grpc streams: {method}")
        except grpc.RpcError:
            check_patience(call)
            assert got == due[: len(got)], f"a {method} changed its messages"
        finally:
            for _ in texts:  # The thread that sends them may be waiting for its turn.
                turns.put(False)


def use_tunnel(site):
    front, began = random.choice(site.fronts), time.monotonic()
    pid = front.process.pid
    tally.add("requests")
    with breaks_counted(), connect(front) as connection:
        connection.sendall(request_bytes("GET", f"/tunnel-{next(tickets)}", WEBSOCKET))
        if not connection.recv(1, socket.MSG_PEEK):
            raise ConnectionError("it closed before the handshake")
        if not (head := head_on(connection)).startswith(b"HTTP/1.1 101"):
            return
        replica = int(head.lower().split(b"replica:")[1].split()[0])
        with connection.makefile("rb") as echoes:
            for _ in range(random.randrange(1, 5)):
                data = random.randbytes(random.choice([1, 100, 50_000]))
                connection.sendall(data)
                echo = echoes.read(len(data))
                assert data.startswith(echo), "a tunnel changed its bytes"
                if echo != data:
                    has_cause = replica in killed_pids or pid in site.killed_pids
                    assert has_cause or time.monotonic() - began > 1, "a tunnel was cut"
                    raise ConnectionError("one of its ends died")
        tally.add("tunnels")
        connection.sendall(bytes(random.choice([0, 50_000])))  # and leaves the echo unread


def leave(connection):
    time.sleep(random.choice([0] * 20 + [0.005] * 10 + [0.3, 1.5]))
    if random.random() < 0.5:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def http_listener_of(site):
    return random.choice(site.fronts).listener(random.choice(["http1", "http2"]))


def be_rude_in_http1(site):
    key, body = f"rude-{next(tickets)}", bytes(random.choice([10, 300_000, 2 * MIB]))
    whole = request_bytes("POST", f"/{key}", body=body, key=key)
    mangled = bytearray(request_bytes("PUT", "/a?b=c", {"Cookie": "a=b"}, b"body"))
    mangled[random.randrange(len(mangled))] = random.choice(b"\0\r\n :;\t\xff")
    choices = [
        whole,
        whole[: random.randrange(len(whole))],
        whole[: random.randrange(100)],
        request_bytes("GET", f"/{key}") * 5,
        request_bytes("GET", f"/{key}", WEBSOCKET) + random.randbytes(200),
        request_bytes("GET", "/?" + "a&" * random.randrange(9000)),
        random.randbytes(200),
        mangled,
    ]
    with breaks_counted(), connect(http_listener_of(site)) as connection:
        connection.sendall(random.choice(choices))
        tally.add("rude clients: http1")
        leave(connection)


def be_rude_in_http2(site):
    with breaks_counted(), http2_peer.Client(http_listener_of(site)) as client:
        for _ in range(random.randrange(1, 4)):
            key = f"rude-{next(tickets)}"
            method, headers = random.choice([("GET", {}), ("POST", {"Idempotency-Key": key})])
            stream = client.open(http2_peer.request_fields(method, f"/{key}", headers))
            stream.send_data(bytes(random.choice([0, 10, 15_000])), ends=random.random() < 0.8)
            if random.random() < 0.5:
                time.sleep(random.choice([0, 0.005]))
                stream.send_reset()
        garbage = http2_peer.frame(random.randrange(10), 0, client.last, random.randbytes(7))
        client.send(random.choice([b"", b"", garbage, garbage[:5]]))
        tally.add("rude clients: http2")
        leave(client.connection)


def repeat_keys(site, keys):
    """Asks until each of these final keys has had its answer again."""
    for upstream in SENDERS:
        left = {key for key in keys if upstream_of(key) == upstream}
        deadline = time.monotonic() + PATIENCE_SECONDS
        while left:
            assert time.monotonic() < deadline, f"these keys get no answer: {left}"
            left -= send(site, upstream, [keyed(key) for key in left])
            time.sleep(0.1 if left else 0)


# A client has one row. So those who wait for a frozen store do not hold up the others.
HABITS = [
    *[[write_with_keys]] * 5,
    [repeat_old_key],
    *[[ask_without_keys]] * 2,
    [use_grpc_stream, use_grpc_stream, use_tunnel],
    [be_rude_in_http1, be_rude_in_http2],
]


def be_client(site, habits, is_over):
    """The pause bounds the load, and with it the ledger, on a fast machine."""
    while not is_over.wait(random.uniform(0, 0.1)):
        random.choice(habits)(site)
