"""The proxy writes each message anew, so that nothing ambiguous gets through it."""
import socket

import pytest
from proxied import answer_on, head_on, request_bytes, rest_of
from scripted import EVENTS, chunked, head, raw, reply


def reply_with(lines, body=b"hello"):
    return raw(f"HTTP/1.1 200 OK\r\n{lines}\r\n\r\n".encode() + body)


@pytest.mark.parametrize("lines", ["", "Host: a\r\nhost: a\r\n", "Host: a\r\nX: a\r\n\tb\r\n"])
def test_no_host_two_hosts_or_a_folded_line_get_400_and_a_close(server, proxy, lines):
    connection = proxy().send(f"GET / HTTP/1.1\r\n{lines}\r\n".encode() + request_bytes())
    answer = answer_on(connection)
    assert (answer.status, answer.problem, rest_of(connection)) == (400, "bad-request", b"")
    assert server.seen == []


def test_a_replys_folded_line_invalid_field_and_repeated_length_are_mended(server, proxy):
    server.script(reply_with("X: a\r\n b\r\nBad Name: 1\r\nContent-Length: 5\r\nContent-Length: 5"))
    answer = proxy().ask()
    assert (answer.body, answer.headers.get_all("Content-Length")) == (b"hello", ["5"])
    assert answer.headers["X"].split(" ")[0] == "a" and answer.headers["X"].endswith(" b")
    assert "Bad Name" not in str(answer.headers) and not answer.headers.defects


@pytest.mark.parametrize(
    "lines",
    [
        "Content-Length: 5\r\nContent-Length: 4",
        "Content-Length: -5",
        "Transfer-Encoding: gzip",
        "Transfer-Encoding: gzip, chunked",
    ],
)
def test_a_reply_whose_end_is_unclear_gives_502(server, proxy, lines):
    server.script(reply_with(lines, b"0\r\n\r\n"))
    answer = proxy().ask()
    assert (answer.status, answer.problem) == (502, "upstream-failed")


def test_a_status_line_needs_a_version_and_three_digits_but_no_phrase(server, proxy):
    good = ["HTTP/1.1 201", "HTTP/1.1 201 ", "HTTP/1.0 201 Any\tthing"]
    codes = ["20", "2010", "099 Low", "2x1 Created", "201Created", " 201"]
    bad = ["HTTP/2.0 201", "http/1.1 201", *(f"HTTP/1.1 {code}" for code in codes)]
    front = proxy("--attempts", "1")
    for line in good + bad:
        server.script(raw(f"{line}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n".encode()))
        assert front.ask().status == (201 if line in good else 502), line


def test_a_streams_chunk_frames_are_written_anew(server, proxy):
    start = head(200, {**EVENTS, "Transfer-Encoding": "Chunked"})
    server.script(raw(start + b"0005;a=b\r\nhello\r\n000\r\n\r\n"))
    connection = proxy().begin("GET", "/", {"Connection": "close"})
    is_chunked = b"chunked" in head_on(connection)
    assert rest_of(connection) == (b"5\r\nhello\r\n0\r\n\r\n" if is_chunked else b"hello")


def test_bytes_after_a_reply_never_answer_the_next_request(server, proxy):
    two = b"".join(head(200, {"Content-Length": 3}) + body for body in (b"one", b"bad"))
    server.script(raw(two, keep_open=True), reply(200, b"two"))
    front = proxy()
    assert [front.ask().body for _ in range(2)] == [b"one", b"two"]


def test_interim_replies_do_not_stand_for_the_answer(server, proxy):
    interim = head(100, {}) + head(103, {"Link": "</a>"})
    server.script(raw(interim + head(201, {"Content-Length": 2}) + b"ok"))
    final = rest_of(proxy().begin("GET", "/", {"Connection": "close"})).split(b"HTTP/1.1 ")[-1]
    assert final.startswith(b"201") and final.endswith(b"\r\n\r\nok") and b"Link" not in final


def test_one_connection_on_each_side_carries_replies_with_and_without_bodies(server, proxy):
    bodiless = [raw(head(status, {"Content-Length": 9}), keep_open=True) for status in (200, 304)]
    server.script(*bodiless, raw(head(204, {}), keep_open=True), chunked([b"a", b"b"]), reply())
    connection, answers = proxy().send(), []
    for method in ["HEAD", "GET", "GET", "GET", "GET"]:
        connection.sendall(request_bytes(method))
        answers.append(answer_on(connection, method))
    assert [answer.status for answer in answers] == [200, 304, 204, 200, 200]
    assert answers[3].body == b"ab" and len({seen.connection for seen in server.seen}) == 1


def test_an_http_1_0_client_needs_no_host_and_is_kept_alive_only_if_it_asks(server, proxy):
    connection = proxy().send(b"GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n")
    assert answer_on(connection).headers["Connection"].lower() == "keep-alive"
    connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert (answer_on(connection).status, rest_of(connection)) == (200, b"")
    assert server.seen[1].headers["Host"] == server.url.removeprefix("http://")


def test_a_request_may_arrive_one_byte_at_a_time(server, proxy):
    whole = request_bytes("QUERY", "/a", {"Transfer-Encoding": "chunked"}) + b"2\r\nhi\r\n0\r\n\r\n"
    front = proxy()
    connection = front.send()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in whole:
        connection.sendall(bytes([byte]))
        front.await_idle()
    assert answer_on(connection).status == 200
    assert [(seen.method, seen.body) for seen in server.seen] == [("QUERY", b"hi")]


def test_a_client_that_goes_on_sending_after_a_refusal_can_still_read_it(proxy):
    front = proxy("--max-body", "1K")
    connection = front.begin("PUT", "/", {"Content-Length": 100_000})
    assert connection.recv(1, socket.MSG_PEEK)
    for _ in range(10):
        front.await_idle()
        connection.sendall(bytes(10_000))
    assert answer_on(connection).problem == "body-too-large"


@pytest.mark.parametrize(
    "chunks", [b"2  \r\nhi\r\n0\r\n\r\n", b"2; a=b\r\nhi\r\n0\r\nA: b\r\n\r\n", b"2\nhi\n0\n\n"]
)
def test_a_servers_loose_chunks_are_framed_anew(server, proxy, chunks):
    server.script(raw(head(200, {"Transfer-Encoding": "chunked"}) + chunks, keep_open=True))
    assert proxy().post().body == b"hi"
