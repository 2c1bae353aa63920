"""Each allocation, and each call on a socket or a spool file, fails in turn during a short story.

The program is again-proxy linked with tests/support/faults/proxy_calls.c. A story returns whether
all went well, and asserts what has to hold even if it did not.
"""
import ctypes
import http.client
import itertools
import mmap
import os
import random
import signal
import socket
from contextlib import suppress
from pathlib import Path

import http2_peer
import proxied
import pytest
from proxied import WEBSOCKET, Answer, answer_on, is_silent, request_bytes, response_on
from scripted import EVENTS, LAST_CHUNK, chunk, chunked, echo_tunnel, in_turn, raw, reply
from servers import free_port
from support import BUILD, wait_until

MOST_CALLS = 500
TEXT = random.Random(1).randbytes(3000)
UPLOAD = random.Random(2).randbytes(300_000)
# Each story leaves the pool empty, so that the next makes the same calls.
LAST = {"Connection": "close"}
COMMON_CALLS = "allocation accept4 uv_poll_init recv sendmsg socket setsockopt connect getsockopt"
FLAGS = "--store keys.db --access-log log --workers 1 --budget-policy off".split()


class Faults(ctypes.Structure):
    _fields_ = [
        ("calls", ctypes.c_int64),
        ("fail_at", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("kind", ctypes.c_char * 32),
    ]


@pytest.fixture
def faults(monkeypatch):
    monkeypatch.setattr(proxied, "PROXY", BUILD / "tests/faulty_proxy")
    Path("faults").write_bytes(bytes(Faults()))
    with open("faults", "r+b") as file:
        return Faults.from_buffer(mmap.mmap(file.fileno(), 0))


def ask(front, *request, **parts):
    """The answer if it is TEXT. None for a problem or a closed connection, and nothing else."""
    try:
        with front.begin(*request, **parts) as connection:
            response = response_on(connection)
            answer = Answer(response.status, response.headers, response.read())
    except ConnectionError:
        return None
    except http.client.IncompleteRead as cut:
        assert response.status != 200 or TEXT.startswith(cut.partial)
        return None
    if answer.status != 200:
        assert answer.problem
        return None
    assert answer.body == TEXT
    return answer


def retried_get(server, front, name):
    # The 503 has a problem's form, since it is passed on if the proxy can get nothing better.
    busy = b'{"type": "busy", "title": "t", "status": 503, "detail": "", "error": {"message": ""}}'
    server.script(
        reply(503, busy, {"Content-Type": "application/problem+json"}), reply(200, TEXT, LAST)
    )
    answer = ask(front, "GET", f"/{name}")
    for request in server.seen:  # the 503's connection may still be in the pool
        with suppress(OSError):
            request.connection.shutdown(socket.SHUT_RDWR)
    return answer


def runs_of(server, name, body):
    runs = [one for one in server.seen if one.target == f"/{name}"]
    assert all(one.body == body for one in runs)
    return len(runs)


def spooled_upload(server, front, name):
    server.script(reply(200, TEXT, LAST))
    answer = ask(front, "POST", f"/{name}", body=UPLOAD)
    assert bool(answer) <= runs_of(server, name, UPLOAD) <= 1
    return answer


def keyed_post_and_replay(server, front, name):
    server.script(reply(200, TEXT, LAST))
    first, second = (ask(front, "POST", f"/{name}", body=b"order", key=name) for _ in range(2))
    assert bool(first or second) <= runs_of(server, name, b"order") <= 1
    assert not (first and second) or second.is_replay
    return first and second


def stream(server, front, name):
    beginning = chunked([TEXT[:1000]], {**EVENTS, **LAST}, ends=False)
    rest = raw(chunk(TEXT[1000:]) + LAST_CHUNK)
    server.script(in_turn(beginning, lambda _: front.await_idle(), rest))
    return ask(front, "GET", f"/{name}")


def tunnel(server, front, name):
    server.script(echo_tunnel)
    try:
        with front.begin("GET", f"/{name}", WEBSOCKET) as connection:
            response = response_on(connection)
            if response.status != 101:
                assert Answer(response.status, response.headers, response.read()).problem
                return False
            connection.sendall(TEXT)
            echo = response.fp.read(len(TEXT))
            response.close()
    except ConnectionError:
        return False
    assert TEXT.startswith(echo)
    return echo == TEXT


@pytest.mark.parametrize(
    "story, own_calls",
    [
        (retried_get, ""),
        (spooled_upload, "mkostemp64 write pread64"),
        (keyed_post_and_replay, ""),
        (stream, ""),
        (tunnel, "shutdown"),
    ],
)
def test_any_call_may_fail_and_the_next_request_works(server, faults, proxy, story, own_calls):
    fail_each_call(server, faults, proxy(*FLAGS), story, own_calls)


def test_any_call_may_fail_in_http_2(server2, faults, proxy2):
    def write(server, front, name):
        def last_reply(stream):
            http2_peer.go_away(stream.number)(stream)
            http2_peer.reply(200, TEXT, trailers={"x-sum": 7})(stream)

        server.script(last_reply)
        stream = None
        with suppress(ConnectionError, EOFError), http2_peer.Client(front) as client:
            stream = client.begin("POST", f"/{name}", body=b"order").wait()
        runs = runs_of(server, name, b"order")
        assert runs <= 1
        if not runs and faults.calls >= faults.fail_at:
            front.ask()  # it ends the connection that the write has left in the pool
        if not (stream and stream.has_ended):
            return False
        if stream.answer().status != 200:
            assert stream.answer().problem
            return False
        assert (runs, stream.body, stream.heads[1]) == (1, TEXT, [("x-sum", "7")])
        return True

    fail_each_call(server2, faults, proxy2("--budget-policy", "off"), write)


def test_any_call_may_fail_during_a_hedge(server, faults, proxy):
    # A guard saves only a few hedges, so each request has a route of its own.
    routes = [f"{{name: r{n}, match: /{n}, hedge: 5ms}}" for n in range(MOST_CALLS)]
    Path("proxy.yaml").write_text(f"routes: [{', '.join(routes)}]")
    front = proxy(*FLAGS, "--config", "proxy.yaml", "--concurrency", "2")
    numbers = itertools.count()

    def slow_unless_closed(request):
        return is_silent(request.connection, 0.2) and reply(200, TEXT, LAST)(request)

    def hedged_get(server, front, name):
        server.script(slow_unless_closed, reply(200, TEXT, LAST))
        return ask(front, "GET", f"/{next(numbers)}")

    fail_each_call(server, faults, front, hedged_get)
    metrics = front.metrics()
    wins = sum(count for name, count in metrics.items() if "hedge_wins" in name)
    assert wins > next(numbers) / 2
    assert not any(count for name, count in metrics.items() if "in_flight" in name)


def test_any_call_may_fail_while_a_write_moves_between_endpoints(server, faults, proxy):
    dead = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    front = proxy(*FLAGS, "--attempts", "1", upstream=",".join(dead))

    def refused_post(server, front, name):
        with suppress(ConnectionError):
            return front.post(None).problem == "upstream-unreachable"

    fail_each_call(server, faults, front, refused_post)
    assert not any(count for name, count in front.metrics().items() if "in_flight" in name)


@pytest.mark.parametrize("kind", ["allocation", "socket", "uv_poll_init"])
def test_a_probe_that_fails_in_the_proxy_takes_no_endpoint_out(server, faults, proxy, kind):
    def name_new_endpoint(number):
        Path("proxy.yaml").write_text(f"upstream: {server.url}/{number}\nhealth-path: /health")

    def makes_call(nth):
        """A reload probes at once, and one bad probe is enough for a new endpoint."""
        name_new_endpoint(nth)
        said = front.said()
        faults.kind, faults.calls, faults.fail_at = kind.encode(), 0, nth
        front.process.send_signal(signal.SIGHUP)
        wait_until(lambda: front.said() != said)
        wait_until(lambda: faults.calls >= nth or runs_of(server, f"{nth}/health", b""))
        wait_until(lambda: not server.open_connections())
        front.await_idle()
        faults.fail_at = 0
        assert not any(count for name, count in front.metrics().items() if "ejections" in name)
        return faults.calls >= nth

    server.script(reply(200, b"", LAST))
    name_new_endpoint(0)
    front = proxy(*FLAGS, "--config", "proxy.yaml", upstream=None)
    assert next(nth for nth in range(1, MOST_CALLS) if not makes_call(nth)) > 1
    assert front.ask().status == 200


def test_a_reload_with_no_memory_for_a_new_service_changes_no_workers(server, faults, proxy):
    def reloads_despite(nth):
        said = len(front.said())
        faults.kind, faults.calls, faults.fail_at = b"allocation", 0, nth
        front.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reload" in front.said()[said:] or front.process.poll() is not None)
        faults.fail_at = 0
        if "reloaded" in front.said()[said:]:
            return True
        assert "nothing has changed" in front.said()[said:]
        wait_until(lambda: faults.blocks <= at_rest)
        return False

    server.script(reply(200, TEXT, LAST))
    Path("proxy.yaml").write_text("services: [name: a]")
    front, port = proxy("--config", "proxy.yaml", "--workers", "2"), free_port()
    front.await_idle()
    at_rest = faults.blocks
    Path("proxy.yaml").write_text(f"services: [name: a, {{name: b, listen: {port}}}]")
    assert next(nth for nth in range(1, MOST_CALLS) if reloads_despite(nth)) > 1
    assert "service b cannot listen: out of memory" in front.said()  # the last step that can fail
    for at in [front.port, front.port, port, port]:  # each worker has each service
        with front.send(request_bytes(), at) as connection:
            assert answer_on(connection).body == TEXT


def fail_each_call(server, faults, front, story, own_calls=""):
    def holdings():
        return faults.blocks, len(os.listdir(f"/proc/{front.process.pid}/fd"))

    def is_at_rest():
        return all(now <= before for now, before in zip(holdings(), at_rest))

    def makes_call(kind, nth):
        print(f"{kind} {nth} fails")
        faults.kind, faults.calls, faults.fail_at = kind.encode(), 0, nth
        went_well = story(server, front, f"{kind}-{nth}")
        wait_until(is_at_rest)
        faults.fail_at = 0
        assert went_well or faults.calls >= nth
        assert story(server, front, f"after-{kind}-{nth}")
        wait_until(is_at_rest)
        return faults.calls >= nth

    # The first request makes what is kept for later ones.
    assert story(server, front, "first")
    wait_until(lambda: not server.open_connections())
    front.await_idle()
    at_rest = holdings()
    for kind in f"{COMMON_CALLS} {own_calls}".split():
        beyond_last = next(nth for nth in range(1, MOST_CALLS) if not makes_call(kind, nth))
        assert beyond_last > 1, f"the story has no {kind}"
    assert front.metrics()["buffered_bytes"] == 0
