"""The proxy obeys its caller's deadline and the mark of a retry, and passes both on."""
import threading
import time
from contextlib import ExitStack

import pytest
from proxied import MIB, answer_on, is_silent
from scripted import ScriptedServer, after, hang, in_turn, pause, reply
from servers import free_port
from support import wait_until

ENVOY = "x-envoy-expected-rq-timeout-ms"
RETRY = {"baggage": "again-retry=1"}


def unix_ms():
    return time.time_ns() // 10**6


def due_in(milliseconds):
    return {"baggage": f"again-deadline={unix_ms() + milliseconds}"}


def baggage(server):
    return [request.headers.get_all("baggage") for request in server.seen]


def test_only_a_retry_is_marked_and_other_members_pass_as_they_came(server, proxy):
    front = proxy()
    server.script(reply(503), reply())
    assert front.ask().status == 200
    assert baggage(server) == [None, ["again-retry=1"]]
    server.script(reply(503), reply())
    lines = ["a = %20b;p , c=\xe9", "d"]
    assert front.ask(headers=[("Baggage", line) for line in lines]).status == 200
    assert baggage(server) == [lines, ["a = %20b;p,c=\xe9,d,again-retry=1"]]


@pytest.mark.parametrize(
    "name, first, second",
    [
        ("baggage", "again-retry=0", "again-retry=1"),
        ("grpc-previous-rpc-attempts", "0", "1"),
        ("X-Envoy-Attempt-Count", "1", "2"),
        ("amz-sdk-request", "attempt=1; max=3", "attempt=2; max=3"),
        ("X-Stainless-Retry-Count", "0", "1"),
    ],
)
def test_a_request_that_is_already_a_retry_gets_one_attempt(server, proxy, name, first, second):
    front = proxy()
    server.script(reply(503))
    assert front.ask(headers={name: first}).status == 503 and len(server.seen) == 5
    server.script(reply(503))
    answer = front.ask(headers={name: second})
    assert (answer.status, answer.headers["X-Should-Retry"]) == (503, None)
    assert baggage(server) == [["again-retry=1"]] and server.seen[0].headers[name] == second


def test_each_attempt_is_told_the_earliest_deadline(server, proxy):
    server.script(in_turn(pause(0.1), reply(503)), reply())
    given = due_in(20000)
    assert proxy().ask(headers={**given, "grpc-timeout": "1H", ENVOY: 60000}).status == 200
    assert baggage(server) == [[given["baggage"]], [f"again-retry=1,{given['baggage']}"]]
    first, second = (int(request.headers[ENVOY]) for request in server.seen)
    assert 10000 < second <= first - 100 <= 19900
    (grpc,) = server.seen[1].headers.get_all("grpc-timeout")
    assert int(grpc.removesuffix("u")) // 1000 == second


def test_a_routes_deadline_is_passed_on_and_a_caller_cannot_extend_it(server, proxy):
    front = proxy("--deadline", "20s")
    for headers in {}, due_in(90000):
        before = unix_ms()
        front.ask(headers=headers)
        told = int(baggage(server)[-1][0].removeprefix("again-deadline="))
        assert before + 19990 <= told <= unix_ms() + 20010


def test_someone_elses_upstream_is_told_nothing_but_the_signals_are_obeyed(server, proxy):
    front = proxy("--forwarded", "off", "--deadline", "20s")
    server.script(reply(503), reply())
    front.ask(headers={"grpc-timeout": "9S", **due_in(5000)})
    assert baggage(server) == [None, None] and server.seen[1].headers["grpc-timeout"] == "9S"
    server.script(reply(503))
    assert front.ask(headers={"baggage": "a=1,again-retry=1,b=2"}).status == 503
    assert baggage(server) == [["a=1,b=2"]]


def test_baggage_that_is_full_or_signed_is_left_as_it_is(server, proxy):
    front = proxy()
    signature = "AWS4-HMAC-SHA256 Credential=x, SignedHeaders=baggage;host, Signature=0"
    for headers in (
        {"baggage": ",".join(f"k{number}=v" for number in range(64))},
        {"baggage": "k=" + "v" * 8180},
        {"baggage": "k=v", "Authorization": signature},
    ):
        server.script(reply(503), reply())
        assert front.ask(headers=headers).status == 200
        assert baggage(server) == [[headers["baggage"]]] * 2


def test_a_malformed_signal_is_ignored_and_counted(server, proxy):
    front = proxy()
    junk = [{"baggage": "again-deadline=soon"}, {"baggage": "again-retry"}, due_in(-120000)]
    junk += [{"grpc-timeout": "5s"}, {ENVOY: "-1"}, {"x-stainless-retry-count": "many"}]
    for count, headers in enumerate(junk, 1):
        server.script(reply(503), reply())
        assert front.ask(headers=headers).status == 200
        assert baggage(server) == [None, ["again-retry=1"]]
        assert front.metrics()["ignored_signals_total"] == count


def test_a_request_that_is_too_late_is_not_sent_and_leaves_its_key_free(server, proxy):
    front = proxy("--store", "keys.db")
    for late in (
        front.ask(headers=due_in(-5)),
        front.ask("PUT", "/", due_in(-5), bytes(MIB)),
        front.post(headers=due_in(-5)),
    ):
        assert (late.status, late.problem, server.seen) == (504, "deadline-passed", [])
    assert front.post(headers=due_in(20000)).status == 200


def test_a_keyed_write_outlasts_the_deadline_and_a_retry_gets_its_reply(server, proxy):
    go_on = threading.Event()
    server.script(after(go_on, reply(201, b"made")))
    front = proxy("--store", "keys.db")
    with front.begin("POST", "/orders", due_in(500), b"order", "k") as first:
        assert is_silent(first, 0.7) and len(server.seen) == 1
    every_signal = {**RETRY, "grpc-timeout": "9S", ENVOY: 9000, "amz-sdk-request": "attempt=2"}
    for counter in "grpc-previous-rpc-attempts", "x-envoy-attempt-count", "x-stainless-retry-count":
        every_signal[counter] = 2
    with front.begin("POST", "/orders", every_signal, b"order", "k") as second:
        assert is_silent(second, 0.1)
        go_on.set()
        repeat = answer_on(second)
    assert (repeat.body, repeat.is_replay, len(server.seen)) == (b"made", True, 1)


@pytest.mark.parametrize("limit", ["--timeout", "--deadline"])
def test_such_a_write_still_ends_at_the_routes_own_limit(server, proxy, limit):
    server.script(hang)
    front = proxy("--store", "keys.db", limit, "700ms", "--drain-timeout", "0")
    began = time.monotonic()
    assert front.post(headers=due_in(400)).problem == "upstream-timeout"
    assert time.monotonic() - began >= 0.7 and len(server.seen) == 1


def test_short_deadlines_do_not_count_against_the_service(server, proxy):
    server.script(lambda request: (hang if request.target == "/slow" else reply())(request))
    front = proxy("--breaker")
    for _ in range(25):
        assert front.ask("GET", "/slow", {"grpc-timeout": "20m"}).status == 504
    assert front.ask().status == 200
    assert front.metrics()["route_concurrency_state{route=default,state=well}"] == 1


def test_a_retry_fails_over_to_a_replica_that_listens(server, proxy):
    front = proxy("--upstream", f"http://127.0.0.1:{free_port()}")
    assert [front.ask(headers=RETRY).status for _ in range(6)] == [200] * 6


@pytest.mark.parametrize("headers, told", [(RETRY, ["again-retry=1"]), ({}, None)])
def test_an_attempt_that_was_not_sent_neither_counts_nor_marks(proxy, headers, told):
    port = free_port()
    policy = "attempts=200,backoff=fixed,jitter=none,delay=100ms"
    front = proxy("-p", policy, upstream=f"http://127.0.0.1:{port}")
    with front.begin(headers=headers) as asking:
        wait_until(lambda: front.total("route_retries_total") >= 1)
        with ScriptedServer(port) as restarted:
            assert answer_on(asking).status == 200
            assert baggage(restarted) == [told]


def test_retries_wait_out_an_outage_while_another_request_probes(server, proxy):
    is_up = threading.Event()
    server.script(lambda request: reply(200 if is_up.is_set() else 503)(request))
    front = proxy("--delay", "1s")
    assert [front.ask(headers=RETRY).status for _ in range(5)] == [503] * 5
    with ExitStack() as stack:
        waiting = [stack.enter_context(front.begin(headers=RETRY)) for _ in range(30)]
        queued = "route_concurrency_queued{route=default}"
        wait_until(lambda: front.metrics()[queued] + len(server.seen) - 5 == 30)
        is_up.set()
        probes = len(server.seen) - 5
        assert [answer_on(one).status for one in waiting].count(200) >= 30 - probes >= 25
    assert len(server.seen) == 35
