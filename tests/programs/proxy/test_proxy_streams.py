"""Which replies pass as they arrive, and what becomes of a keyed one."""
import http.client
import threading
from contextlib import closing

import pytest
from proxied import MIB, answer_on, is_silent, response_on
from scripted import EVENTS, LAST_CHUNK, after, chunk, chunked, head, in_turn, pause, raw, reply
from support import wait_until

NDJSON = {"Content-Type": "application/x-ndjson"}


def two_parts(headers, go_on, has_length=False):
    """Sends "one", and then "two" once `go_on` is set."""
    if has_length:
        return in_turn(reply(200, b"onetwo", headers, cut_after=3), after(go_on, raw(b"two")))
    rest = raw(chunk(b"two") + LAST_CHUNK)
    return in_turn(chunked([b"one"], headers, ends=False), after(go_on, rest))


@pytest.mark.parametrize(
    "mode, headers, has_length",
    [
        ("auto", EVENTS, True),
        ("auto", NDJSON, True),
        ("auto", {"x-accel-buffering": "No"}, True),
        ("auto", {}, False),
        ("on", {}, True),
        ("off", EVENTS, False),
    ],
)
def test_the_start_of_a_stream_arrives_before_its_end_is_sent(
    server, proxy, mode, headers, has_length
):
    go_on = threading.Event()
    server.script(two_parts(headers, go_on, has_length))
    response = response_on(proxy("--stream", mode).begin())
    assert response.read(3) == b"one"
    go_on.set()
    assert (response.read(), len(server.seen)) == (b"two", 1)


@pytest.mark.parametrize("mode, headers, has_length", [("auto", {}, True), ("off", NDJSON, False)])
def test_other_replies_are_held_until_they_are_whole(server, proxy, mode, headers, has_length):
    go_on = threading.Event()
    server.script(two_parts(headers, go_on, has_length))
    connection = proxy("--stream", mode).begin()
    assert is_silent(connection, 1.3)
    go_on.set()
    assert answer_on(connection).body == b"onetwo"


def test_a_reply_without_a_length_that_breaks_early_is_retried(server, proxy):
    server.script(chunked([b"half"], ends=False), chunked([b"who", b"le"]))
    assert (proxy().ask().body, len(server.seen)) == (b"whole", 2)


def test_each_line_passes_at_once_for_longer_than_the_timeout(server, proxy):
    lines, was_read = [b'{"n":%d}\n' % n for n in range(7)], threading.Semaphore(0)

    def send_lines(request):
        chunked([], NDJSON, ends=False)(request)
        for line in lines:
            in_turn(raw(chunk(line)), pause(0.2))(request)
            was_read.acquire(timeout=60)
        raw(LAST_CHUNK)(request)

    server.script(send_lines)
    response = response_on(proxy("-p", "timeout=1s").begin())
    for line in lines:
        assert response.read(len(line)) == line
        was_read.release()
    assert (response.read(), len(server.seen)) == (b"", 1)


def test_a_retryable_status_is_retried_even_when_everything_streams(server, proxy):
    server.script(reply(503, b"no", EVENTS), reply(200, b"yes"))
    assert proxy("--stream", "on").ask().body == b"yes"


def test_a_keyed_stream_ends_only_once_it_is_durable_and_is_replayed_whole(
    server, proxy, sqlite_store
):
    go_on, was_sent = threading.Event(), threading.Event()
    server.script(in_turn(two_parts(EVENTS, go_on), lambda _: was_sent.set()))
    front = proxy("--store", sqlite_store.place)
    connection, received = front.begin("POST", "/orders", body=b"order", key="k"), b""
    while b"one" not in received.partition(b"\r\n\r\n")[2]:
        assert (piece := connection.recv(MIB))
        received += piece
    with closing(sqlite_store.connect()) as lock:
        lock.execute("BEGIN IMMEDIATE")
        go_on.set()
        assert was_sent.wait(20)
        front.await_idle()
        while not is_silent(connection, 0):
            assert (piece := connection.recv(MIB))
            received += piece
        assert not received.endswith(LAST_CHUNK)
    while not received.endswith(LAST_CHUNK):
        assert (piece := connection.recv(MIB))
        received += piece
    front.kill()
    repeat = proxy("--store", sqlite_store.place).post()
    assert (repeat.is_replay, repeat.body, len(server.seen)) == (True, b"onetwo", 1)
    assert repeat.headers["Content-Length"] == "6"
    assert repeat.headers["Content-Type"] == "text/event-stream"


def test_a_keyed_stream_is_kept_unless_it_breaks_or_passes_1_mib(server, proxy):
    front = proxy("--store", "keys.db")
    server.script(
        chunked([bytes(MIB)], NDJSON),
        chunked([bytes(MIB), b"\0"], NDJSON),
        chunked([b"x"], NDJSON, ends=False),
    )
    assert (front.post("fits").body, front.post("large").body) == (bytes(MIB), bytes(MIB + 1))
    with pytest.raises(http.client.IncompleteRead):
        front.post("broken")
    assert (front.post("fits").body, front.post("fits").is_replay) == (bytes(MIB), True)
    assert front.post("large").problem == "reply-not-kept"
    assert front.post("broken").problem == "key-in-doubt"
    assert len(server.seen) == 3


def test_a_keyed_stream_is_kept_though_its_client_left(server, proxy):
    go_on = threading.Event()
    server.script(two_parts(EVENTS, go_on))
    front = proxy("--store", "keys.db")
    with front.begin("POST", "/orders", body=b"order", key="k") as connection:
        connection.recv(1)
    go_on.set()
    wait_until(lambda: front.post().is_replay)
    assert (front.post().body, len(server.seen)) == (b"onetwo", 1)


def test_a_stream_that_ends_with_its_connection_is_framed_for_the_client(server, proxy):
    server.script(raw(head(200, EVENTS) + b"data: 1\n\n"))
    answer = proxy().ask()
    assert (answer.body, answer.headers["Transfer-Encoding"]) == (b"data: 1\n\n", "chunked")
