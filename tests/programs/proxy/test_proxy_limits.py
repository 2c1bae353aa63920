"""Bad, large and slow requests get a quick refusal that says why."""
import http.client
import select
import time

import pytest
from proxied import MIB, answer_on, request_bytes, rest_of
from scripted import reply
from support import wait_until


@pytest.mark.parametrize(
    "lines, problem",
    [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked", "bad-framing"),
        ("Content-Length: 5\r\nContent-Length: 6", "bad-framing"),
        ("Transfer-Encoding: gzip, chunked", "bad-framing"),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", "bad-framing"),
        ("Transfer-Encoding: chunked ", "bad-framing"),
        ("Content-Length : 5", "bad-request"),
        ("X: a\rb", "bad-request"),
        (": nameless", "bad-request"),
        ("Content-: 5\r\n Length", "bad-request"),
        ("X: a\0b", "bad-request"),
        ("Host: second", "bad-request"),
    ],
)
def test_an_ambiguous_request_gets_400_and_a_closed_connection(server, proxy, lines, problem):
    smuggled = f"POST / HTTP/1.1\r\nHost: a\r\n{lines}\r\n\r\n0\r\n\r\n".encode() + request_bytes()
    connection = proxy().send(smuggled)
    answer = answer_on(connection)
    assert (answer.status, answer.problem, rest_of(connection)) == (400, problem, b"")
    assert server.seen == []


@pytest.mark.parametrize(
    "data",
    [
        b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HEAD / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx",
        b"GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET /a\0b HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET\0X / HTTP/1.1\r\nHost: a\r\n\r\n",
        b"G(T / HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\nno colon\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\nX: a\x01b\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\nX: a\x7f\r\n\r\n",
    ],
)
def test_other_malformed_requests_are_not_passed_on(server, proxy, data):
    assert rest_of(proxy().send(data)).startswith(b"HTTP/1.1 400")
    assert server.seen == []


def test_a_body_over_the_limit_is_refused_before_it_is_all_there(server, proxy):
    front = proxy("--max-body", "1M")
    assert front.ask("PUT", body=bytes(MIB)).status == 200
    announced = front.begin("PUT", "/", {"Content-Length": 1 << 50, "Expect": "100-continue"})
    assert announced.recv(12) == b"HTTP/1.1 413"
    assert front.ask("PUT", body=bytes(20 * MIB)).problem == "body-too-large"
    endless = front.begin("PUT", "/", {"Transfer-Encoding": "chunked"})
    endless.sendall(b"fffffff\r\n" + bytes(20 * MIB))
    assert (answer_on(endless).problem, len(server.seen)) == ("body-too-large", 1)


@pytest.mark.parametrize("flags, size", [([], 32 << 10), (["--max-headers", "128K"], 128 << 10)])
def test_each_head_may_fill_the_limit_by_itself(server, proxy, flags, size):
    def fields(total):
        return {f"X{n}": "v" * min(9000, total - n) for n in range(0, total, 9000)}

    front, under, over = proxy(*flags), fields(size - 500), fields(size + 1)
    server.script(reply(200, b"", under), reply(200, b"", over))
    assert front.ask("PUT", "/", under, bytes(size)).status == 200
    answers = [front.ask("GET", "/", over), front.ask()]
    assert [(answer.status, answer.problem) for answer in answers] == [
        (431, "head-too-large"),
        (502, "reply-head-too-large"),
    ]
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    "target, cookie",
    [("/?" + "a=1&" * 300, "c" * 15_000), ("/?" + "a&" * 3000, "a;" * 3000 + "b")],
    ids=["large-cookie", "many-of-each"],
)
def test_parameters_and_cookies_count_only_by_their_size(server, proxy, target, cookie):
    assert proxy().ask("GET", target, {"Cookie": cookie}).status == 200
    assert (server.seen[0].target, server.seen[0].headers["Cookie"]) == (target, cookie)


@pytest.mark.parametrize(
    "target, headers",
    [("/" + "a" * MIB, {}), ("/", {"X": "v" * MIB}), ("/", {f"X{n}": "" for n in range(5000)})],
    ids=["target", "value", "fields"],
)
def test_a_head_that_is_too_large_is_refused(server, proxy, target, headers):
    answer = proxy().ask("GET", target, headers)
    expected = (431, "head-too-large") if headers else (414, "target-too-long")
    assert (answer.status, answer.problem, server.seen) == (*expected, [])


def test_connections_over_the_limit_get_503(proxy):
    front = proxy("--max-connections", 3, "--workers", 2)
    held = [front.begin() for _ in range(3)]
    assert [answer_on(connection).status for connection in held] == [200] * 3
    refused = front.ask("PUT", body=bytes(MIB))
    assert (refused.status, refused.problem) == (503, "too-many-connections")
    held.pop().close()
    wait_until(lambda: front.ask().status == 200)


@pytest.mark.parametrize(
    "start", [b"GET / HTTP/1.1\r\nX: ", request_bytes("PUT", "/", {"Content-Length": 9999})]
)
def test_a_client_that_drips_gets_408(server, proxy, start):
    connection = proxy("--client-timeout", "500ms").send(start)
    for _ in range(200):
        if select.select([connection], [], [], 0.05)[0]:
            break
        connection.sendall(b"x")
    assert (answer_on(connection).problem, server.seen) == ("client-too-slow", [])


def test_an_upload_that_keeps_moving_may_take_longer(proxy):
    connection = proxy("--client-timeout", "1s").begin("PUT", "/", {"Content-Length": 15 * 2000})
    for _ in range(15):
        time.sleep(0.1)
        connection.sendall(bytes(2000))
    assert answer_on(connection).status == 200


def test_silent_idle_and_stalled_clients_are_closed(server, proxy):
    server.script(reply(), reply(200, bytes(32 * MIB)))
    front = proxy("--client-timeout", "500ms", "--idle-timeout", "500ms")
    assert rest_of(front.send()) == b""
    assert rest_of(front.begin()).startswith(b"HTTP/1.1 200")
    with front.begin():
        wait_until(lambda: len(server.seen) == 2 and front.metrics()["connections"] == 0)


def test_a_full_spool_disk_refuses_that_request_only(server, proxy):
    front = proxy(wrapper=["prlimit", f"--fsize={MIB}"])
    assert front.ask("PUT", body=bytes(2 * MIB)).problem == "spool-failed"
    assert (front.ask("PUT", body=bytes(MIB)).status, len(server.seen)) == (200, 1)
    assert "cannot spool a body" in front.said()


def test_a_reader_that_is_slow_but_steady_is_not_idle(server, proxy):
    server.script(reply(200, bytes(16 * MIB)))
    response = http.client.HTTPResponse(proxy("--idle-timeout", "2s").begin())
    response.begin()
    for _ in range(60):
        response.read(16 << 10)
        time.sleep(0.05)
    assert len(response.read()) == 16 * MIB - 60 * (16 << 10)
