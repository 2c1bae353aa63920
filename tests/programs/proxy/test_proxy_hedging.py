"""A second attempt beside a slow one."""
import threading
from pathlib import Path

import pytest
from proxied import WEBSOCKET, answer_on, is_silent, log_lines, request_bytes, response_on, rest_of
from scripted import (
    EVENTS,
    LAST_CHUNK,
    ScriptedServer,
    after,
    chunk,
    chunked,
    hang,
    head,
    in_turn,
    raw,
    reply,
    reset,
)
from support import wait_until

HEDGE = "--hedge", "30ms"
DATE = "Sun, 06 Nov 1994 08:49:37 GMT"


def hedges(front, name="hedges"):
    return front.metrics()[f"route_{name}_total{{route=default}}"]


def signalling(event, step):
    return lambda request: (step(request), event.set())[0]


def test_the_hedge_goes_to_another_replica_and_the_loser_is_closed(server, proxy):
    loser_was_closed = threading.Event()
    steps = [signalling(loser_was_closed, hang), reply(200, b"quick")]
    with ScriptedServer() as other:
        server.steps = other.steps = steps  # they take their steps from one list
        # With a short delay, a busy machine may let the hedge take the first step.
        front = proxy("--upstream", other.url, "--hedge", "1s", "--access-log", "access.log")
        assert front.ask().body == b"quick"
        assert len(server.seen) == len(other.seen) == 1 and loser_was_closed.wait(10)
    [line] = log_lines(1)
    assert line["attempts"] == 2 and "failures" not in line
    assert hedges(front) == hedges(front, "hedge_wins") == 1
    assert not any(count for name, count in front.metrics().items() if "endpoint_fail" in name)


def test_the_first_attempt_can_still_win(server, proxy):
    was_hedged = threading.Event()
    hedge = in_turn(lambda _: was_hedged.set(), hang)
    server.script(after(was_hedged, reply(404, b"first")), hedge)
    front = proxy(*HEDGE)
    with front.begin() as connection:
        assert answer_on(connection).body == b"first"
        assert (hedges(front), hedges(front, "hedge_wins")) == (1, 0)
        server.script(reply(200, b"next"))
        connection.sendall(request_bytes())
        assert answer_on(connection).body == b"next"


@pytest.mark.parametrize("failure", [reply(503), reply(500, b"cut", cut_after=1), reset, raw(b"?")])
@pytest.mark.parametrize("first_fails", [True, False])
def test_a_failure_waits_for_the_other_attempt(server, proxy, failure, first_fails):
    was_hedged, may_answer = threading.Event(), threading.Event()
    steps = [after(was_hedged, failure), after(may_answer, reply(200, b"good"))]
    server.script(*(steps if first_fails else reversed(steps)))
    front = proxy(*HEDGE, "--access-log", "access.log")
    with front.begin() as connection:
        wait_until(lambda: len(server.seen) == 2)
        was_hedged.set()
        wait_until(lambda: front.total("endpoint_in_flight") == 1)
        assert is_silent(connection, 0)
        may_answer.set()
        assert answer_on(connection).body == b"good"
    assert len(server.seen) == 2 and len(log_lines(1)[0]["failures"]) == 1


def test_when_both_fail_the_call_goes_on_and_a_retry_may_be_hedged_too(server, proxy):
    was_hedged = threading.Event()
    hedge = signalling(was_hedged, reply(503))
    first = after(was_hedged, in_turn(lambda _: front.await_idle(), reply(503)))
    server.script(first, hedge, hang, reply(200, b"fourth"))
    # After two failures this far apart, the hold would rule out the second hedge.
    front = proxy(*HEDGE, "--budget-policy", "hold=off")
    assert front.ask().body == b"fourth" and len(server.seen) == 4


def test_both_attempts_end_at_the_timeout_and_count_against_the_policy(server, proxy):
    server.script(hang)
    front = proxy(*HEDGE, "--timeout", "500ms", "--attempts", "2")
    assert front.ask().problem == "upstream-timeout" and len(server.seen) == 2


def test_a_hedge_that_the_first_attempts_timeout_cuts_short_is_no_failure(server, proxy):
    server.script(hang)
    front = proxy(*HEDGE, "--timeout", "500ms", "--attempts", "2")
    assert front.ask().status == 504 and len(server.seen) == 2
    assert [count for name, count in front.metrics().items() if "endpoint_fail" in name] == [1]


def test_a_conditional_read_is_hedged(server, proxy):
    server.script(hang, reply(304))
    assert proxy(*HEDGE).ask(headers={"If-None-Match": '"1"'}).status == 304


def test_a_race_outlasts_a_reload_that_removes_its_endpoint_and_its_guard(server, proxy):
    may_answer = threading.Event()
    server.script(hang, after(may_answer, reply(200, b"old")))
    Path("proxy.yaml").write_text(f"upstream: {server.url}\nhedge: 30ms\nconcurrency: 2")
    front = proxy("--config", "proxy.yaml", upstream=None)
    with ScriptedServer() as other, front.begin() as connection:
        wait_until(lambda: len(server.seen) == 2)
        Path("proxy.yaml").write_text(f"upstream: {other.script(reply(200, b'new'))}")
        front.reload()
        may_answer.set()
        assert answer_on(connection).body == b"old" and front.ask().body == b"new"


def test_a_client_that_leaves_ends_both(server, proxy):
    closed = threading.Event(), threading.Event()
    server.script(*(signalling(event, hang) for event in closed))
    with proxy(*HEDGE).begin():
        wait_until(lambda: len(server.seen) == 2)
    assert all(event.wait(10) for event in closed)


def test_a_hedge_that_wins_can_stream(server, proxy):
    may_end = threading.Event()
    events = chunked([b"one"], EVENTS, ends=False)
    server.script(hang, in_turn(events, after(may_end, raw(chunk(b"two") + LAST_CHUNK))))
    with proxy(*HEDGE).begin() as connection:
        response = response_on(connection)
        assert response.read(3) == b"one"
        may_end.set()
        assert response.read() == b"two"


def test_an_answer_that_has_begun_is_not_hedged(server, proxy):
    may_end = threading.Event()
    server.script(in_turn(raw(head(200, {"Content-Length": 1})), after(may_end, raw(b"x"))))
    with proxy("--hedge", "500ms", "--stream", "off").begin() as connection:
        assert is_silent(connection, 0.7)
        may_end.set()
        assert answer_on(connection).body == b"x" and len(server.seen) == 1


@pytest.mark.parametrize(
    "flags, request_parts",
    [
        ([], {"method": "POST"}),
        ([], {"method": "PUT"}),
        ([], {"headers": WEBSOCKET}),
        (["--upstream-dedupes"], {"method": "POST", "key": "k"}),
        (["--idempotent"], {"method": "POST", "key": "k"}),
        (["--idempotent", "--store", "keys.db"], {"method": "POST", "key": "k"}),
        (
            ["--idempotent", "--store", "keys.db"],
            {"method": "POST", "key": "k", "headers": {"Connection": "Idempotency-Key"}},
        ),
        (["--idempotent"], {"method": "PUT", "headers": {"If-Match": '"1"'}}),
        (["--idempotent"], {"method": "PUT", "headers": {"if-none-match": "*"}}),
        (["--idempotent"], {"method": "DELETE", "headers": {"If-Unmodified-Since": DATE}}),
        (["--attempts", "1"], {}),
        (["--concurrency", "1"], {}),
        (["--rate", "1/m"], {}),
    ],
)
def test_what_is_never_hedged(server, proxy, flags, request_parts):
    may_answer = threading.Event()
    server.script(after(may_answer, reply(200, b"", {"Connection": "close"})))
    front = proxy(*HEDGE, *flags)
    with front.begin(**request_parts) as connection:
        wait_until(lambda: server.seen)
        assert is_silent(connection, 0.2)
        may_answer.set()
        assert answer_on(connection).status == 200
    assert len(server.seen) == 1 and hedges(front) == 0


def test_a_hedge_takes_a_free_place_and_gives_it_back(server, proxy):
    server.script(hang, reply())
    front = proxy(*HEDGE, "--concurrency", "2")
    assert front.ask().status == 200
    assert front.metrics()["route_concurrency_in_flight{route=default}"] == 0


def test_a_route_can_hedge_its_posts(server, proxy):
    Path("proxy.yaml").write_text(
        "routes: [{name: search, match: POST /search, idempotent: true, hedge: 30ms}]"
    )
    server.script(hang, reply(200, b"found"))
    front = proxy("--config", "proxy.yaml")
    with front.begin("POST", "/search", {"Connection": "close"}, b"query") as connection:
        assert rest_of(connection).count(b"HTTP/1.1") == 1
    assert [seen.body for seen in server.seen] == [b"query"] * 2


def test_auto_waits_for_enough_answers(server, proxy):
    front = proxy("--hedge", "auto")
    delay = "route_hedge_delay_seconds{route=default}"
    assert delay not in front.metrics()
    for _ in range(200):
        front.ask()
    assert 0 < front.metrics()[delay] < 5


@pytest.mark.parametrize("silence", [hang, reset])
def test_a_failures_reply_is_passed_on_if_the_other_attempt_gets_none(server, proxy, silence):
    start = raw(head(503, {"Transfer-Encoding": "chunked"}) + chunk(b"come "))
    front, has_failed = proxy(*HEDGE, "--attempts", "2", "--timeout", "1s"), threading.Event()

    def once_read(step):
        return in_turn(lambda _: front.await_idle(), step)

    failure = in_turn(start, once_read(raw(chunk(b"later") + LAST_CHUNK)))
    server.script(after(has_failed, once_read(silence)), signalling(has_failed, failure))
    answer = front.ask()
    assert (answer.status, answer.body) == (503, b"come later")
