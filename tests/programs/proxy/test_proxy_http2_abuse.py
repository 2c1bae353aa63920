"""Peers that break HTTP/2's rules, ask for too much, or stall."""
import os
import threading
from contextlib import suppress

import http2_peer as h2
import pytest
import scripted
from http2_peer import frame, request_fields, words
from proxied import MIB
from scripted import in_turn
from support import wait_until

SMUGGLED = b"GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"
WHOLE = h2.END_HEADERS | h2.END_STREAM


def held(front):
    return front.metrics()["buffered_bytes"]


# ---- Broken rules ----


def test_a_broken_connection_gets_the_error_that_the_rfc_names(proxy, connect):
    front = proxy("--workers", "1")
    bystander = connect(front)
    for code, frames in [
        (h2.PROTOCOL_ERROR, frame(h2.DATA, 0, 0, b"x")),
        (h2.PROTOCOL_ERROR, frame(h2.HEADERS, WHOLE, 2, b"\x82")),
        (h2.PROTOCOL_ERROR, frame(h2.CONTINUATION, h2.END_HEADERS, 1)),
        (h2.PROTOCOL_ERROR, frame(h2.HEADERS, 0, 1, b"\x82") + frame(h2.PING, 0, 0, bytes(8))),
        (h2.PROTOCOL_ERROR, frame(h2.RST_STREAM, 0, 9, words(0))),
        (h2.PROTOCOL_ERROR, frame(h2.WINDOW_UPDATE, 0, 0, words(0))),
        (h2.PROTOCOL_ERROR, frame(h2.PUSH_PROMISE, h2.END_HEADERS, 1, words(2))),
        (h2.FRAME_SIZE_ERROR, frame(h2.PING, 0, 0, b"short")),
        (h2.FRAME_SIZE_ERROR, frame(h2.HEADERS, WHOLE, 1, bytes(h2.LARGEST_FRAME + 1))),
        (h2.FLOW_CONTROL_ERROR, frame(h2.WINDOW_UPDATE, 0, 0, words(h2.LARGEST))),
        (h2.COMPRESSION_ERROR, frame(h2.HEADERS, WHOLE, 1, b"\xff\x7f")),
    ]:
        with h2.Client(front) as client:
            client.send(frames)
            client.read_to_end()
            assert [error for _, error in client.goaways] == [code], frames[:20]
        assert bystander.ask().status == 200


def test_no_field_can_split_an_http_1_request(server, proxy, connect):
    def changed(name, value):
        return list({**dict(request_fields()), name: value}.items())

    front = proxy()
    breaks = ["\r\nX: y", "\nX: y", "\rX", "\0", "\x7f"]
    names = [":method", ":path", ":authority", "x", "cookie", "host"]
    for fields in [
        *(changed(name, "/a" * (name == ":path") + "a" + bad) for name in names for bad in breaks),
        *(changed(name, "y") for name in ["a b", "a:b", "a\r\nb", "Upper", ":other", ""]),
        changed(":method", "GET /smuggled HTTP/1.1"),
        changed(":path", "/ HTTP/1.1"),
        changed(":path", "http://other/"),
        changed(":path", "*"),
        changed(":authority", "a b"),
        changed(":authority", "user@front"),
        changed("host", "other"),
        changed("transfer-encoding", "chunked"),
        changed("connection", "close"),
        changed("upgrade", "websocket"),
        changed("te", "chunked"),
        *(changed("content-length", length) for length in ["5", "-0", "+0", "0, 0", "0x0"]),
        request_fields() + [(":path", "/again")],
        request_fields(headers=[("content-length", 0), ("content-length", 0)]),
    ]:
        stream = connect(front).open(fields, ends=True)
        is_refused = stream.error() == h2.PROTOCOL_ERROR or stream.answer().problem == "bad-request"
        assert is_refused, fields
    client = connect(front)
    tunnel = client.open([(":method", "CONNECT"), (":authority", "front:1")])
    assert tunnel.answer().problem == "no-tunnels"
    assert client.ask().status == 200 and len(server.seen) == 1


@pytest.mark.parametrize("streaming", ["off", "on"])
def test_no_body_can_smuggle_an_http_1_request(server, proxy, connect, streaming):
    front = proxy("--stream", streaming)
    for length in 0, 2, 500:
        client = connect(front)
        stream = client.open(request_fields("POST", "/", {"content-length": length}))
        stream.send_data(b"x", ends=False)
        with suppress(EOFError, ConnectionError):
            client.round_trip()
            stream.send_data(b"x" + SMUGGLED)
        # A request that streams may be answered on its declared bytes before the excess comes.
        may_be_answered = streaming == "on" and length < 500
        assert stream.error() == h2.PROTOCOL_ERROR or (may_be_answered and stream.has_ended)
    client = connect(front)
    assert client.begin("HEAD", body=SMUGGLED).answer().status == 400
    stream = client.open(request_fields("POST", "/", {"trailer": "x", "content-length": 0}))
    stream.send_head([("x", "y\r\n\r\n" + SMUGGLED.decode())], ends=True)
    assert stream.error() == h2.PROTOCOL_ERROR or stream.has_ended
    client = connect(front)
    assert client.ask("GET", "/last", {"content-length": len(SMUGGLED)}, SMUGGLED).status == 200
    assert server.seen[-1].body == SMUGGLED
    assert "/smuggled" not in [one.target for one in server.seen]


def test_a_malformed_reply_is_never_passed_on(server2, proxy2, connect):
    client = connect(proxy2("--attempts", "1", "--breaker-policy", "off"))
    for step in [
        h2.reply(200, b"", {"x": "a\r\nSet-Cookie: b"}),
        h2.reply(200, b"long", {"content-length": 1}),
        h2.reply(200, b"short", {"content-length": 9}),
        h2.reply(200, b"", {"transfer-encoding": "chunked"}),
        h2.reply(101),
        h2.reply("20"),
    ]:
        server2.script(step)
        assert client.ask().problem == "upstream-failed"
    server2.script(h2.reply())
    assert client.ask().status == 200


def test_a_bad_head_fails_only_its_own_request(server2, proxy2, connect):
    client = connect(proxy2("--attempts", "1", "--max-headers", "8KiB", "--breaker-policy", "off"))
    server2.script(h2.hang)
    bystander = client.begin()
    wait_until(lambda: server2.seen)
    waiting = server2.seen[0]
    for problem, step in [
        ("upstream-failed", h2.reply(200, b"", {"x": "a\r\nSet-Cookie: b"})),
        ("reply-head-too-large", h2.reply(200, b"", {"x": "y" * 9000})),
        ("reply-head-too-large", h2.reply(200, b"", [("x", "y" * 3000)] * 100)),
        ("reply-head-too-large", h2.reply(200, b"a", {"content-length": 1}, {"x": "y" * 9000})),
    ]:
        server2.script(step)
        assert client.ask().problem == problem
    h2.reply()(waiting)
    assert bystander.answer().status == 200 and len(server2.links) == 1


def test_a_reply_that_is_cut_short_is_reset(server, proxy, connect):
    server.script(scripted.chunked([b"some"], scripted.EVENTS, ends=False))
    stream = connect(proxy("--attempts", "1", "--stream", "on")).begin().wait()
    assert (stream.body, stream.has_ended, stream.reset) == (b"some", False, h2.INTERNAL_ERROR)


# ---- Bounds ----


def test_heads_and_trailers_are_bounded(server, proxy, connect):
    front = proxy("--max-headers", "8KiB")
    client = connect(front)
    assert client.ask(headers={"x": "y" * 9000}).problem == "head-too-large"
    assert client.ask(headers=[("cookie", "a=b")] * 300).problem == "head-too-large"
    assert client.ask("GET", "/" + "a" * 9000).problem == "target-too-long"
    packed_small = [("x", "y" * 3000)] * 1000
    assert client.begin(headers=packed_small).wait().reset == h2.ENHANCE_YOUR_CALM
    stream = client.open(request_fields("POST"))
    stream.send_head([("x", "y" * 9000)], ends=True)
    assert stream.answer().problem == "head-too-large"
    assert client.ask().status == 200 and len(server.seen) == 1 and held(front) == 0


def test_each_stream_counts_as_a_connection(server2, proxy2, connect):
    server2.script(h2.hang)
    front = proxy2("--max-connections", "3")
    client = connect(front)
    streams = [client.begin() for _ in range(3)]
    assert client.ask().problem == "too-many-connections"
    assert connect(front).ask().problem == front.ask().problem == "too-many-connections"
    wait_until(lambda: len(server2.seen) == 3)
    server2.script(h2.reply())
    for one in streams:
        one.send_reset()
    client.round_trip()
    assert front.ask().status == client.ask().status == 200


def test_connections_over_the_limit_cannot_stay_by_leaving_their_refusal_unread(proxy, connect):
    front = proxy("--max-connections", "1", "--workers", "1")
    connect(front).ask()
    for _ in range(400):
        with suppress(ConnectionError):
            connect(front, {h2.INITIAL_WINDOW_SIZE: 0}).begin()
    wait_until(lambda: len(os.listdir(f"/proc/{front.process.pid}/fd")) < 300, 5)


def test_streams_are_bounded_and_count_as_memory(proxy, connect):
    def flood(client):
        streams = [client.new_stream() for _ in range(1010)]
        fields = request_fields("POST")
        client.send(b"".join(client.head_frames(one.number, fields, False) for one in streams))
        client.read_until(lambda: streams[-1].reset is not None)
        return sum(one.reset == h2.REFUSED_STREAM for one in streams)

    roomy, tight = proxy(), proxy("--max-memory", "1MiB", "--max-connections", "2")
    assert flood(connect(roomy)) == 10
    wait_until(lambda: held(roomy) > MIB / 2)
    assert flood(connect(tight, {h2.INITIAL_WINDOW_SIZE: 0})) > 30 and held(tight) < 1.5 * MIB


@pytest.mark.parametrize(
    "cancel", [(h2.RST_STREAM, words(h2.CANCEL)), (h2.WINDOW_UPDATE, words(h2.LARGEST))]
)
def test_a_client_that_causes_many_resets_is_sent_away(proxy, connect, cancel):
    client = connect(proxy())
    for _ in range(600):
        stream = client.open(request_fields("POST"))
        client.send(frame(cancel[0], 0, stream.number, cancel[1]))
    client.read_to_end()
    # A newer nghttp2 ends the connection at the first window that overflows.
    at_once = [(1, h2.FLOW_CONTROL_ERROR)] if cancel[0] == h2.WINDOW_UPDATE else []
    assert client.goaways[0] in [(h2.LARGEST, h2.NO_ERROR), *at_once]


def test_a_client_that_floods_with_pings_is_sent_away(proxy, connect):
    front = proxy()
    client = connect(front)
    client.send(frame(h2.PING, 0, 0, bytes(8)) * 5000)
    client.read_to_end()
    assert client.goaways == [(0, h2.ENHANCE_YOUR_CALM)]
    wait_until(lambda: held(front) == 0)
    assert front.ask().status == 200


def test_hints_do_not_pile_up_for_a_client_that_does_not_read(server, proxy, connect):
    hints = scripted.head(103, {"Link": "~" * 8000}) * 3000
    has_sent = threading.Event()
    server.script(in_turn(scripted.raw(hints), lambda _: has_sent.set(), scripted.hang))
    front = proxy()
    connect(front).begin()
    assert has_sent.wait(20)
    front.await_idle()
    assert held(front) < MIB


def test_unread_data_counts_as_memory_and_cannot_pass_its_window(server2, proxy2, connect):
    server2.script(h2.hang)
    front = proxy2("--concurrency", "1", "--max-memory", "1MiB", "--queue-timeout", "20s")
    client = connect(front)
    connect(front).begin()
    wait_until(lambda: server2.seen)

    def queued_upload():
        stream = client.open(request_fields("POST", "/", {"content-length": MIB}))
        stream.send_data(bytes(h2.FIRST_WINDOW), ends=False)
        return stream

    first = queued_upload()
    client.round_trip()
    assert held(front) >= h2.FIRST_WINDOW and client.room(first.number) == 0
    client.send(frame(h2.DATA, 0, first.number, b"x"))
    assert first.error() == h2.FLOW_CONTROL_ERROR
    client = connect(front)
    uploads = [queued_upload() for _ in range(30)]
    client.round_trip()
    refused = [one.answer().problem for one in uploads if one.heads]
    assert len(refused) > 10 and set(refused) == {"out-of-memory"} and held(front) < 1.2 * MIB


def test_windows_grow_only_as_far_as_the_memory_could_hold_them(server2, proxy2, connect):
    def begins_a_download(stream):
        stream.send_head([(":status", "200")])
        stream.send_data(bytes(40_000), ends=False)

    server2.script(begins_a_download)
    front = proxy2("--stream", "on", "--max-memory", "32MiB")
    client = connect(front)
    for _ in range(90):
        stream = client.begin()
        client.read_until(lambda: len(stream.body) == 40_000)
    link = server2.links[0]
    wait_until(lambda: link.credit[server2.seen[-1].number])
    growth = [link.credit[one.number] - 40_000 for one in server2.seen]
    assert growth[0] > 200_000 and sum(growth) <= 8 * MIB


# ---- Slow peers ----


def test_slow_heads_bodies_and_readers_and_idle_clients_time_out(server, proxy, connect):
    server.script(scripted.reply(200, b"unread"))
    front = proxy("--client-timeout", "300ms", "--idle-timeout", "300ms")
    idle, slow_head, slow_body = (connect(front) for _ in range(3))
    slow_head.send(frame(h2.HEADERS, 0, 1, b"\x82"))
    upload = slow_body.open(request_fields("POST"))
    download = connect(front, {h2.INITIAL_WINDOW_SIZE: 0}).begin()
    assert upload.answer().problem == "client-too-slow"
    assert download.wait().reset == h2.CANCEL
    slow_head.read_to_end()
    assert slow_head.goaways[-1][1] == h2.ENHANCE_YOUR_CALM
    idle.read_to_end()
    assert idle.goaways == [(h2.LARGEST, h2.NO_ERROR), (0, h2.NO_ERROR)]


def test_a_client_that_does_not_read_its_socket_is_closed(server, proxy, connect):
    server.script(scripted.reply(200, bytes(32 * MIB)))
    front = proxy("--idle-timeout", "200ms")
    client = connect(front, {h2.INITIAL_WINDOW_SIZE: h2.LARGEST})
    client.send(frame(h2.WINDOW_UPDATE, 0, 0, words(1 << 30)))
    client.begin()
    wait_until(lambda: server.seen and not server.open_connections() and held(front) == 0)


def test_a_stalled_download_stops_no_neighbour_at_either_end(server2, proxy2, connect):
    def fills_its_window(stream):
        stream.send_head([(":status", "200")])
        stream.send_data(bytes(h2.FIRST_WINDOW), ends=False)

    def keep_filling(link):
        for one in server2.seen[:1]:
            while (room := link.room(one.number)) > 0 and one.reset is None:
                one.send_data(bytes(min(room, h2.LARGEST_FRAME)), ends=False)

    server2.before_read = keep_filling
    server2.script(fills_its_window, h2.reply(200, bytes(MIB)))
    front = proxy2()
    client = connect(front)
    stalled = client.begin()
    stalled.is_stalled = True
    client.read_until(lambda: len(stalled.body) == h2.FIRST_WINDOW)
    assert all(len(client.ask().body) == MIB for _ in range(3))
    assert len(server2.links) == 1 and held(front) < 8 * MIB
    stalled.is_stalled = False
    client.send(frame(h2.WINDOW_UPDATE, 0, stalled.number, words(h2.FIRST_WINDOW)))
    client.read_until(lambda: len(stalled.body) > 6 * MIB)


def test_a_stalled_upload_stops_no_neighbour(server2, proxy2, connect):
    def stall_the_first(link):
        link.stream(1).is_stalled = True

    server2.before_read = stall_the_first
    client = connect(proxy2())
    stalled = client.begin("POST", body=bytes(MIB))
    wait_until(lambda: server2.links and server2.links[0].stream(1).body)
    assert client.ask("POST", body=bytes(MIB)).status == 200
    assert len(server2.links) == 1 and not stalled.heads


def test_replies_take_turns_on_a_slow_connection(server, proxy, connect):
    server.script(scripted.reply(200, bytes(8 * MIB)))
    front = proxy()
    client = connect(front, {h2.INITIAL_WINDOW_SIZE: h2.LARGEST})
    client.opens_window = False
    first = client.begin()
    client.read_until(lambda: len(first.body) == h2.FIRST_WINDOW)
    server.script(scripted.reply(200, b"small"))
    second = client.begin()
    client.read_until(lambda: second.heads)
    client.send(frame(h2.WINDOW_UPDATE, 0, 0, words(3 * h2.LARGEST_FRAME)))
    client.round_trip()
    assert second.body == b"small"
