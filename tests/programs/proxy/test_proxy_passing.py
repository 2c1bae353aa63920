"""Requests and replies cross the proxy unchanged."""
import gzip
import hashlib
import http.client
import random
import socket
import threading
import time

import pytest
from proxied import MIB, answer_on, request_bytes, rest_of
from scripted import ScriptedServer, after, chunked, hang, head, raw, reply
from servers import nginx
from support import SANITIZERS, peak_kib_of, wait_until

EVENTS = {"Content-Type": "Text/Event-Stream; charset=utf-8"}


@pytest.mark.parametrize(
    "target",
    [
        "/a/../b/./c",
        "//other.invalid/x",
        "/%2e%2E/%zz%00?a=b&a=%20+&&",
        "/?",
        "/100%",
        "/@x:1/\\{}#f",
        "/\xe9",
    ],
)
def test_the_target_is_not_normalised(server, proxy, target):
    assert proxy().ask("GET", target).status == 200
    assert server.seen[0].target == target


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "PATCH", "QUERY", "post", "X.9~!"])
@pytest.mark.parametrize("body", [None, b"", b"\0\xff body"])
def test_any_method_passes_with_its_body(server, proxy, method, body):
    assert proxy().ask(method, body=body).status == 200
    assert (server.seen[0].method, server.seen[0].body) == (method, body or b"")


def test_only_the_documented_request_headers_change(server, proxy):
    kept = [("x-MiXed", "a"), ("X-Empty", ""), ("x-MiXed", "\xe9, b"), ("Cookie", 'a="1"; b')]
    dropped = [
        ("Connection", "X-Private , keep-alive"),
        ("x-private", "1"),
        *((name, "x") for name in ["Keep-Alive", "Proxy-Connection", "TE", "Upgrade"]),
    ]
    chain = [("Via", "1.1 a"), ("via", "1.1 b"), ("X-Forwarded-For", "192.0.2.1")]
    proxy().ask("POST", "/", dropped + kept + chain, b"x")
    assert server.seen[0].headers.items() == [
        ("Host", "front"),
        *kept,
        ("Via", "1.1 a, 1.1 b, 1.1 again-proxy"),
        ("X-Forwarded-For", "192.0.2.1, 127.0.0.1"),
        ("X-Forwarded-Host", "front"),
        ("X-Forwarded-Proto", "http"),
        ("Content-Length", "1"),
    ]


def test_the_host_and_what_a_proxy_in_front_said_can_be_kept(server, proxy):
    proxy("--preserve-host").ask(headers={"X-Forwarded-Proto": "https", "Accept": "a/b"})
    seen = server.seen[0].headers
    assert [seen.get_all(name) for name in ("Host", "X-Forwarded-Proto", "Accept")] == [
        ["front"],
        ["https"],
        ["a/b"],
    ]


def test_a_reply_is_not_decoded_or_followed_and_keeps_its_headers(server, proxy):
    kept = [
        ("Location", "/elsewhere"),
        ("set-cookie", "a=1"),
        ("Set-Cookie", "b=2"),
        ("Content-Encoding", "gzip"),
        ("X-Empty", ""),
        ("Date", "Fri, 01 Jan 2027 09:05:00 GMT"),
    ]
    body = gzip.compress(b"hello")
    server.script(reply(302, body, [("Connection", "x-hop"), ("X-Hop", "1"), *kept]))
    answer = proxy().ask()
    assert (answer.status, answer.body, len(server.seen)) == (302, body, 1)
    assert answer.headers.items() == [
        *kept,
        ("Via", "1.1 again-proxy"),
        ("Content-Length", str(len(body))),
    ]


@pytest.mark.parametrize("method, status", [("HEAD", 200), ("GET", 304), ("GET", 204)])
@pytest.mark.parametrize("length", [None, "0", "5000000"])
def test_a_reply_without_a_body_gets_none_and_keeps_its_length(
    server, proxy, method, status, length
):
    length = None if status == 204 else length
    server.script(raw(head(status, {"Content-Length": length} if length else {}), keep_open=True))
    whole = rest_of(proxy().begin(method, "/", {"Connection": "close"}))
    lines, _, rest = whole.partition(b"\r\n\r\n")
    assert lines.startswith(b"HTTP/1.1 %d" % status) and rest == b""
    framing = [line for line in lines.decode().split("\r\n") if line.startswith(("Content", "Tra"))]
    assert framing == [f"Content-Length: {length}"] * bool(length)


def test_bare_line_feeds_and_blanks_around_a_value_are_accepted(server, proxy):
    assert answer_on(proxy().send(b"\r\nGET / HTTP/1.1\nHost: a\nX:\t a \nY:\n\n")).status == 200
    assert (server.seen[0].headers["X"], server.seen[0].headers["Y"]) == ("a", "")


def test_expect_is_answered_and_a_chunked_body_arrives_whole(server, proxy):
    connection = proxy().begin(
        "POST", "/", {"Expect": "100-continue", "Transfer-Encoding": "Chunked"}
    )
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(b"2\r\nhe\r\n3;x=y\r\nllo\r\n0\r\nTrailer: 1\r\n\r\n")
    assert answer_on(connection).status == 200
    assert (server.seen[0].body, server.seen[0].headers["Expect"]) == (b"hello", None)


def test_pipelined_requests_are_answered_in_order_after_a_half_close(server, proxy):
    server.script(lambda request: reply(200, request.target.encode())(request))
    connection = proxy().send(
        request_bytes("GET", "/one") + request_bytes("PUT", "/two", body=b"x")
    )
    connection.shutdown(socket.SHUT_WR)
    assert [part[-4:] for part in rest_of(connection).split(b"HTTP/1.1 200")] == [
        b"",
        b"/one",
        b"/two",
    ]


def test_neither_a_request_nor_the_environment_can_send_it_elsewhere(server, proxy, monkeypatch):
    with ScriptedServer() as other:
        for name in ("http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        front, place = proxy("--preserve-host"), other.url.removeprefix("http://")
        assert front.ask("GET", f"{other.url}/a?b").status == 200
        assert front.ask("GET", f"{other.url}?b").status == 200
        assert answer_on(front.send(f"OPTIONS * HTTP/1.1\r\nHost: {place}\r\n\r\n".encode()))
        assert front.ask("GET", f"@{place}/").problem == "bad-request"
        assert front.ask("CONNECT", place).problem == "no-tunnels"
        assert [request.target for request in server.seen] == ["/a?b", "/?b", "*"]
        assert other.seen == []


def test_https_is_verified(proxy, certificate, tmp_path):
    site = f"ssl_certificate {certificate}; ssl_certificate_key {certificate}; return 200 secret;"
    with nginx(tmp_path, site, listen="ssl http2") as port:
        url = f"https://127.0.0.1:{port}"
        assert proxy("--cacert", certificate, upstream=url).ask().body == b"secret"
        refused = proxy(upstream=url).ask()
    assert (refused.problem, refused.headers["Again-Attempts"]) == ("upstream-unreachable", "1")
    assert b"certificate" in refused.body


@pytest.mark.parametrize("size", [256 << 10, (256 << 10) + 1, 40 * MIB])
def test_a_large_body_is_resent_whole_without_filling_memory(server, proxy, size):
    server.script(reply(503), reply(200))
    front, body = proxy(), random.Random(size).randbytes(size)
    assert front.ask("PUT", body=body).status == 200
    assert [request.digest for request in server.seen] == [hashlib.sha1(body).hexdigest()] * 2
    assert SANITIZERS or peak_kib_of(front.process) < 30 << 10


def test_events_pass_at_once_and_outlast_the_timeout(server, proxy):
    go_on = threading.Event()

    def events(request):
        chunked([b"data: 1\n\n"], EVENTS, ends=False)(request)
        return after(go_on, raw(b"9\r\ndata: 2\n\n\r\n0\r\n\r\n"))(request)

    server.script(events)
    response = http.client.HTTPResponse(proxy("-p", "timeout=1s,deadline=1s").begin())
    response.begin()
    assert response.read(9) == b"data: 1\n\n"
    time.sleep(1.2)
    go_on.set()
    assert response.read() == b"data: 2\n\n"


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_slow_reader_holds_the_upstream_back_and_gets_every_byte(server, proxy, is_chunked):
    body, sent = random.Random(1).randbytes(64 * MIB), threading.Event()
    pieces = [body[at : at + 5000] for at in range(0, len(body), 5000)]
    step = chunked(pieces) if is_chunked else reply(200, body)
    server.script(lambda request: step(request) and sent.set())
    front = proxy()
    connection = front.begin()
    assert not sent.wait(1)
    assert answer_on(connection).body == body
    assert SANITIZERS or peak_kib_of(front.process) < 30 << 10


@pytest.mark.parametrize(
    "step",
    [
        reply(200, bytes(3 * MIB), {"ETag": '"v"'}, cut_after=2 * MIB),
        chunked([bytes(2 * MIB)], ends=False),
        chunked([], EVENTS, ends=False),
    ],
)
def test_a_broken_stream_is_not_retried_and_never_looks_complete(server, proxy, step):
    server.script(step)
    front = proxy()
    with pytest.raises(http.client.IncompleteRead):
        front.ask()
    with pytest.raises(ConnectionResetError):
        rest_of(front.send(b"GET / HTTP/1.0\r\n\r\n"))
    assert len(server.seen) == 2


def test_a_whole_stream_ends_cleanly_for_an_old_client(server, proxy):
    server.script(chunked([bytes(2 * MIB)]))
    assert answer_on(proxy().send(b"GET / HTTP/1.0\r\n\r\n")).body == bytes(2 * MIB)


def test_a_silent_stream_is_closed_when_its_client_leaves(server, proxy):
    closed = threading.Event()
    begin = chunked([b"x"], EVENTS, ends=False)
    server.script(lambda request: begin(request) or hang(request) or closed.set())
    front = proxy()
    with front.begin() as connection:
        connection.recv(1000)
    assert closed.wait(20)
    wait_until(lambda: front.metrics()["connections"] == 0)
