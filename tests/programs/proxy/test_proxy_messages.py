"""Trailers, interim replies, upgrades, early attempts, and the small rules of RFC 9110 and 9112."""
import socket
from contextlib import ExitStack

import pytest
from proxied import MIB, WEBSOCKET, answer_on, head_on, is_silent, request_bytes, rest_of
from scripted import EVENTS, ScriptedServer, chunk, echo_tunnel, head, raw, reply
from support import SANITIZERS, peak_kib_of, wait_until

CLOSE = {"Connection": "close"}
CHUNKS = {"Transfer-Encoding": "chunked"}
TINY_FIELDS = b"a:\r\n" * 7500


class Upstream:
    """A server whose every byte the test reads and writes itself."""

    def __init__(self, stack):
        self.stack = stack
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(30)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    def accept(self):
        connection = self.stack.enter_context(self.listener.accept()[0])
        connection.settimeout(30)
        return connection


@pytest.fixture
def upstream():
    with ExitStack() as stack:
        yield Upstream(stack)


def read_until(connection, ending):
    got = b""
    while not got.endswith(ending):
        assert (byte := connection.recv(1)), f"it closed after {got}"
        got += byte
    return got


def with_trailers(headers=()):
    trailers = b"0\r\nDigest: 7\r\nContent-Length: 9\r\nSet-Cookie: a=b\r\n\r\n"
    return raw(head(200, {**CHUNKS, **dict(headers)}) + chunk(b"ok") + trailers, keep_open=True)


@pytest.mark.parametrize("headers", [{}, EVENTS], ids=["whole", "streamed"])
def test_a_replys_trailers_reach_the_client_and_are_replayed(server, proxy, headers):
    server.script(with_trailers(headers))
    front = proxy("--store", "keys.db")
    for key in [None, "k", "k"]:
        got = rest_of(front.begin("POST", "/", CLOSE, b"", key))
        assert got.endswith(b"\r\n\r\n2\r\nok\r\n0\r\nDigest: 7\r\n\r\n")
        assert b"Content-Length" not in got
    assert b"Idempotent-Replayed" in got and len(server.seen) == 2


def test_a_client_of_http_1_0_gets_neither_trailers_nor_interim_replies(server, proxy):
    server.script(lambda request: raw(head(103, {}))(request) or with_trailers()(request))
    got = rest_of(proxy().send(b"GET / HTTP/1.0\r\n\r\n"))
    assert got.startswith(b"HTTP/1.1 200") and got.endswith(b"\r\n\r\nok")


def test_the_trailers_that_a_request_announces_reach_the_upstream(upstream, proxy):
    headers = {**CHUNKS, "Trailer": "Digest, Host, Authorization", "TE": "trailers"}
    trailers = b"0\r\nDigest: 7\r\nHost: b\r\nAuthorization: c\r\nStray: d\r\n\r\n"
    connection = proxy(upstream=upstream.url).begin("PUT", "/", headers)
    connection.sendall(chunk(b"ok") + trailers)
    reached = upstream.accept()
    seen = head_on(reached)
    assert b"Transfer-Encoding: chunked" in seen and b"TE: trailers" in seen
    assert head_on(reached) == b"2\r\nok\r\n0\r\nDigest: 7\r\n\r\n"


def test_a_requests_trailers_are_credentials_for_its_key(server, proxy):
    server.script(raw(head(201, {**CLOSE, "Content-Length": 0})))
    front, told = proxy("--store", "keys.db"), []
    for user in b"ann", b"ann", b"bob":
        with front.begin("POST", "/", {**CHUNKS, "Trailer": "X-Signer"}, None, "k") as connection:
            connection.sendall(b"0\r\nX-Signer: %s\r\n\r\n" % user)
            told.append(answer_on(connection))
    assert (told[0].status, told[1].is_replay, told[2].problem) == (201, True, "key-used")


def test_early_hints_arrive_before_the_answer_is_ready(upstream, proxy):
    connection = proxy(upstream=upstream.url).begin()
    reached = upstream.accept()
    head_on(reached)
    reached.sendall(head(100, {}) + head(103, {"Link": "</a>"}))
    hints = head_on(connection)
    assert hints.startswith(b"HTTP/1.1 103 Early Hints") and b"Link: </a>" in hints
    reached.sendall(head(200, {"Content-Length": 2}) + b"ok")
    assert answer_on(connection).body == b"ok"


@pytest.mark.parametrize("first", [0, 1], ids=["client", "upstream"])
def test_any_upgrade_opens_a_tunnel_whose_sides_close_one_by_one(upstream, proxy, first):
    tcp = {"Connection": "Upgrade", "Upgrade": "tcp"}
    front = proxy(upstream=upstream.url)
    connection = front.begin("POST", "/exec", tcp, b"{}")
    reached = upstream.accept()
    assert b"Upgrade: tcp\r\n" in read_until(reached, b"{}")
    reached.sendall(head(101, tcp))
    assert b"Upgrade: tcp\r\n" in head_on(connection)
    ends = [connection, reached]
    for sender, receiver in [(ends[first], ends[1 - first]), (ends[1 - first], ends[first])]:
        sender.sendall(b"last words")
        sender.shutdown(socket.SHUT_WR)
        assert rest_of(receiver) == b"last words"
    wait_until(lambda: front.metrics()["connections"] == 0)


def test_a_switch_to_another_protocol_than_was_offered_is_an_error(server, proxy):
    server.script(raw(head(101, {"Connection": "Upgrade", "Upgrade": "h2c"})))
    assert proxy("-p", "attempts=1").ask("GET", "/", WEBSOCKET).status == 502


def test_open_tunnels_are_spread_evenly_over_the_replicas(server, proxy):
    with ScriptedServer() as other, ExitStack() as tunnels:
        server.script(echo_tunnel)
        front = proxy("--upstream", other.script(echo_tunnel))
        gaps = []
        for _ in range(100):
            head_on(tunnels.enter_context(front.begin("GET", "/", WEBSOCKET)))
            gaps.append(abs(len(server.seen) - len(other.seen)))
        assert sum(gap > 1 for gap in gaps) <= 25  # a slow handshake may outweigh the load


def test_a_426_keeps_its_upgrade(server, proxy):
    server.script(reply(426, headers={"Connection": "Upgrade", "Upgrade": "websocket"}))
    answer = proxy().ask()
    assert (answer.headers["Upgrade"], answer.headers["Connection"]) == ("websocket", "Upgrade")


@pytest.mark.parametrize(
    "framing, start, rest",
    [({"Content-Length": 4}, b"ab", b"cd"), (CHUNKS, chunk(b"ab"), chunk(b"cd") + b"0\r\n\r\n")],
)
def test_a_body_that_is_still_arriving_is_sent_and_resent(upstream, proxy, framing, start, rest):
    connection = proxy("--stream", "on", upstream=upstream.url).begin("PUT", "/", framing)
    connection.sendall(start)
    for is_last in [False, True]:
        reached = upstream.accept()
        head_on(reached)
        assert read_until(reached, start) == start
        if not is_last:
            reached.close()
    connection.sendall(rest)
    assert read_until(reached, rest) == rest
    reached.sendall(head(204, {}))
    assert answer_on(connection).status == 204


def test_a_keyed_request_waits_for_its_whole_body(upstream, proxy):
    front = proxy("--stream", "on", "--store", "keys.db", upstream=upstream.url)
    connection = front.send(request_bytes("POST", body=b"abcd", key="k")[:-2])
    assert is_silent(upstream.listener, 0.2)
    connection.sendall(b"cd")
    read_until(upstream.accept(), b"abcd")


def test_an_upload_that_stalls_or_breaks_is_not_the_upstreams_failure(upstream, proxy):
    front = proxy("--stream", "on", "-p", "timeout=300ms,attempts=1", upstream=upstream.url)
    for more, problem in [(b"", "upstream-timeout"), (b"no size\r\n", "bad-framing")]:
        connection = front.send(request_bytes("PUT", "/", CHUNKS) + chunk(b"ab"))
        reached = upstream.accept()
        read_until(reached, chunk(b"ab"))
        connection.sendall(more)
        assert (answer_on(connection).problem, rest_of(reached)) == (problem, b"")
    assert front.total("endpoint_attempts_total") == 2
    assert front.total("endpoint_failures_total") == 0


def test_max_forwards_is_lowered_and_stops_a_request_at_0(server, proxy):
    front = proxy()
    asked = [("OPTIONS", 0), ("TRACE", 0), ("OPTIONS", 3), ("GET", 0)]
    statuses = [front.ask(method, "/", {"Max-Forwards": left}).status for method, left in asked]
    assert statuses == [200, 501, 200, 200]
    assert [seen.headers["Max-Forwards"] for seen in server.seen] == ["2", "0"]


def test_only_a_valid_host_is_passed_on(server, proxy):
    front = proxy()
    valid = ["", "a_b.example:80", "[::1]:8080", "10.0.0.1"]
    for host in [*valid, "a b", "a/b", "user@a", "a:b", "[::1", "a:1:2"]:
        answer = answer_on(front.send(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()))
        assert answer.status == (200 if host in valid else 400), host


def test_the_host_in_a_whole_url_overrides_the_header(server, proxy):
    front = proxy()
    assert [front.ask(target=f"http://{host}/a").status for host in ["b:81", "u@b"]] == [200, 400]
    assert [(seen.target, seen.headers["Host"]) for seen in server.seen] == [("/a", "b:81")]


@pytest.mark.parametrize("lines", [TINY_FIELDS, b"a:" + b"b" * 30_000], ids=["tiny", "long"])
def test_unfinished_heads_cost_little_more_than_their_size(server, proxy, lines):
    front, count = proxy(), 400
    before = peak_kib_of(front.process)
    with ExitStack() as stack:
        for _ in range(count):
            last = stack.enter_context(front.send(request_bytes()[:-2] + lines))
        size = count * len(lines)
        wait_until(lambda: front.metrics()["buffered_bytes"] >= size)
        front.await_idle()
        assert SANITIZERS or (peak_kib_of(front.process) - before) * 1024 < 1.2 * size
        last.sendall(b"a b\0\r\n\r\n")
        assert answer_on(last).problem == "bad-request"
    wait_until(lambda: front.metrics()["buffered_bytes"] == 0)


@pytest.mark.parametrize(
    "start",
    [
        request_bytes()[:-2] + TINY_FIELDS,
        request_bytes("PUT", "/", CHUNKS) + b"0\r\n" + TINY_FIELDS,
        request_bytes("PUT", "/", CHUNKS)[:-2] + TINY_FIELDS + b"\r\n",
    ],
    ids=["heads", "trailers", "bodies"],
)
def test_large_heads_that_wait_are_refused_past_max_memory(proxy, start):
    front = proxy("--max-memory", "4M")
    with ExitStack() as stack:
        waiting = [stack.enter_context(front.send(start)) for _ in range(200)]
        refused = wait_until(lambda: [one for one in waiting if not is_silent(one, 0)])
        assert answer_on(refused[0]).problem == "out-of-memory"
        assert front.ask().status == 200
        front.await_idle()
        assert front.metrics()["buffered_bytes"] < 5 * MIB
