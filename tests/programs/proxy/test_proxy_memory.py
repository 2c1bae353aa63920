"""Buffered bodies share one limit, and requests without a client cannot crowd out the rest."""
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from proxied import MIB, answer_on, is_silent, request_bytes
from scripted import after, reply
from support import SANITIZERS, peak_kib_of, wait_until

BODY = random.Random(1).randbytes(MIB)


def slow_reader(front, data):
    """A small window and small segments keep the kernel from taking the reply off the proxy."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", front.port))
    connection.sendall(data)
    return connection


def test_slow_readers_stay_within_the_limit_and_their_memory_comes_back(server, proxy):
    server.script(reply(200, BODY))
    front = proxy("--max-memory", "16M", "--store", "keys.db")
    readers = [slow_reader(front, request_bytes()) for _ in range(100)]
    wait_until(lambda: len(server.seen) == 100)
    assert 0 < wait_until(lambda: front.metrics()["buffered_bytes"]) <= 16 * MIB
    assert (front.post().body, front.post().is_replay) == (BODY, True)
    assert front.metrics()["buffered_bytes"] <= 16 * MIB
    assert all(answer_on(reader).body == BODY for reader in readers[::10])
    for reader in readers:
        reader.close()
    wait_until(lambda: front.metrics()["buffered_bytes"] == 0)
    assert SANITIZERS or peak_kib_of(front.process) < 60 << 10


def test_keyed_replies_are_kept_under_pressure(server, proxy):
    go_on = threading.Event()
    server.script(after(go_on, reply(201, BODY)))
    front = proxy("--max-memory", "1M", "--store", "keys.db")
    with ThreadPoolExecutor(12) as clients:
        answers = clients.map(front.post, "abcdefghijkl")
        wait_until(lambda: len(server.seen) == 12)
        go_on.set()
        assert all(answer.body == BODY for answer in answers)
        repeats = list(clients.map(front.post, "abcdefghijkl"))
    assert all(repeat.is_replay and repeat.body == BODY for repeat in repeats)
    assert len(server.seen) == 12


def test_duplicates_wait_only_while_the_limit_has_room_for_them(server, proxy):
    go_on, large = threading.Event(), {"X-Large": "x" * 30_000}
    server.script(after(go_on, reply(201)))
    front = proxy("--max-memory", "1M", "--store", "keys.db", "--key-wait", "20s")
    first = front.begin("POST", "/orders", large, b"order", "k")
    wait_until(lambda: len(server.seen) == 1)
    waiting = []
    for _ in range(60):
        waiting.append(front.begin("POST", "/orders", large, b"order", "k"))
        front.await_idle()
    wait_until(lambda: sum(not is_silent(one, 0) for one in waiting) >= 60 - MIB // 30_000)
    assert 10 * 30_000 < front.metrics()["buffered_bytes"] <= MIB
    go_on.set()
    assert answer_on(first).status == 201
    refusals = [answer for answer in map(answer_on, waiting) if not answer.is_replay]
    assert 10 <= 60 - len(refusals) <= MIB // 30_000
    assert {(one.problem, "Retry-After" in one.headers) for one in refusals} == {("key-busy", True)}
    assert len(server.seen) == 1
    wait_until(lambda: front.metrics()["buffered_bytes"] == 0)


def test_requests_that_await_their_claim_count_against_the_limit(server, proxy, sqlite_store):
    front = proxy("--max-memory", "1M", "--store", sqlite_store.place)
    padding = {"X-Large": "x" * 30_000}
    with closing(sqlite_store.connect()) as lock:
        lock.execute("BEGIN IMMEDIATE")
        small = [front.begin("POST", "/small", body=b"", key="s") for _ in range(20)]
        wait_until(lambda: front.metrics()["buffered_bytes"] >= 20 * 8000)
        large = [front.begin("POST", "/large", padding, b"", "l") for _ in range(60)]
        wait_until(lambda: sum(not is_silent(one, 0) for one in large) >= 60 - MIB // 30_000)
        front.await_idle()
        assert front.metrics()["buffered_bytes"] < 1.1 * MIB
    problems = [one.problem for one in map(answer_on, small + large) if one.status != 200]
    assert problems.count("out-of-memory") >= 60 - MIB // 30_000
    assert len(server.seen) == 2
    wait_until(lambda: front.metrics()["buffered_bytes"] == 0)


def test_uploads_under_pressure_are_resent_whole(server, proxy):
    go_on, body = threading.Event(), BODY[:200_000]
    server.script(*[after(go_on, reply(503))] * 30, reply())
    front = proxy("--max-memory", "1M", "--budget-policy", "hold=off")
    uploads = [front.begin("PUT", body=body) for _ in range(30)]
    wait_until(lambda: len(server.seen) == 30)
    assert front.metrics()["buffered_bytes"] <= MIB
    go_on.set()
    assert {answer_on(upload).status for upload in uploads} == {200}
    assert [seen.body == body for seen in server.seen] == [True] * 60


def test_requests_whose_client_left_take_at_most_half_of_the_connections(server, proxy):
    go_on = threading.Event()
    server.script(*[after(go_on, reply(201))] * 6, reply())
    front = proxy("--max-connections", 8, "--store", "keys.db", "--key-wait", "20s")
    for count, key in enumerate("abcdef", 1):
        with front.begin("POST", "/orders", body=b"order", key=key):
            wait_until(lambda: len(server.seen) == count)
    assert [front.post(key).problem for key in "ef"] == ["key-in-doubt"] * 2
    others = [front.begin() for _ in range(3)]
    assert [answer_on(other).status for other in others] == [200] * 3
    for other in others:
        other.close()
    go_on.set()
    for key in "abcd":
        wait_until(lambda: front.post(key).is_replay)
