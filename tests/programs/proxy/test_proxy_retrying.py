"""What the proxy retries, and what it tells the client when it stops."""
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from proxied import MIB, answer_on, is_silent
from scripted import ScriptedServer, chunked, close, hang, in_turn, pause, reply, reset
from servers import free_port
from support import again, wait_until


def advice(answer):
    return answer.status, answer.headers["Again-Attempts"], answer.headers.get_all("X-Should-Retry")


def test_brief_failures_heal_without_a_trace(server, proxy):
    cut = reply(200, bytes(2 * MIB), {"ETag": '"v"'}, cut_after=MIB)
    server.script(reply(503, b"no"), reset, cut, reply(200, b"hello"))
    answer = proxy().ask()
    assert (advice(answer), answer.body) == ((200, None, None), b"hello")
    assert [request.headers["Range"] for request in server.seen] == [None] * 4


def test_the_client_gets_the_upstreams_last_complete_answer(server, proxy):
    own = {"Content-Type": "application/json", "X-Should-Retry": "true", "Again-Attempts": "9"}
    server.script(reply(500), reply(503, b'{"why":1}', own), close)
    answer = proxy().ask()
    assert (advice(answer), answer.body) == ((503, "5", ["false"]), b'{"why":1}')


@pytest.mark.parametrize(
    "step, expected, problem",
    [(close, 502, "upstream-failed"), (hang, 504, "upstream-timeout")],
)
def test_without_an_answer_the_error_says_what_happened(server, proxy, step, expected, problem):
    server.script(step)
    answer = proxy("-p", "attempts=2,timeout=300ms").ask()
    assert (advice(answer), answer.problem) == ((expected, "2", ["false"]), problem)


def test_a_permanent_answer_gets_no_advice_but_tells_of_earlier_attempts(server, proxy):
    server.script(reply(503), reply(404))
    front = proxy()
    assert [advice(front.ask()) for _ in range(2)] == [(404, "2", None), (404, None, None)]


def test_giving_up_overrules_the_upstreams_advice_under_either_name(server, proxy):
    server.script(reply(503, b"", {"Stripe-Should-Retry": "true"}))
    answer = proxy().ask()
    assert advice(answer) == (503, "5", ["false"])
    assert answer.headers.get_all("Stripe-Should-Retry") == ["false"]


def test_a_conditional_write_that_may_have_met_itself_is_not_reported_as_refused(server, proxy):
    server.script(close, reply(412))
    front = proxy()
    resent, first_try = (front.ask("PUT", "/", {"If-Match": '"v"'}, b"x") for _ in range(2))
    assert (resent.status, resent.problem, first_try.status) == (502, "upstream-failed", 412)


def test_each_request_on_the_wire_is_one_counted_attempt(server, proxy):
    server.script(reply(), close)
    front = proxy("-p", "attempts=3")
    front.ask()  # so that the first failure is on a pooled connection
    assert (advice(front.ask()), len(server.seen)) == ((502, "3", ["false"]), 4)
    wait_until(lambda: front.metrics()["attempts_total"] == 4)


@pytest.mark.parametrize("method", ["POST", "PATCH"])
@pytest.mark.parametrize("step, status", [(reply(503), 503), (close, 502)])
@pytest.mark.parametrize("flags, key", [([], None), ([], "k"), (["--upstream-dedupes"], None)])
def test_a_write_that_was_sent_is_not_resent(server, proxy, method, step, status, flags, key):
    server.script(reply(), step)
    front = proxy(*flags)
    front.ask()  # so that the write goes out on a warm connection
    assert advice(front.ask(method, body=b"x", key=key)) == (status, "1", None)
    assert len(server.seen) == 2


def test_a_keyed_write_is_resent_if_the_upstream_dedupes(server, proxy):
    server.script(close, reply(409), reply(201))
    assert proxy("--upstream-dedupes").post().status == 201
    assert [request.headers["Idempotency-Key"] for request in server.seen] == ["k"] * 3


def test_a_write_that_was_never_sent_is_retried(proxy):
    port = free_port()
    front = proxy(
        "-p", "attempts=200,delay=50ms,backoff=fixed", upstream=f"http://127.0.0.1:{port}"
    )
    connection = front.begin("POST", body=b"x")
    wait_until(lambda: front.total("endpoint_failures_total"))
    with ScriptedServer(port) as late:
        assert (answer_on(connection).status, len(late.seen)) == (200, 1)


def test_a_write_avoids_a_connection_that_has_been_idle(server, proxy):
    front = proxy()
    front.ask()
    time.sleep(1.1)
    front.ask()
    time.sleep(1.1)
    front.post(key=None)
    first, second, write = (request.connection for request in server.seen)
    assert first is second and write is not first


def test_retry_after_is_a_floor_and_a_long_one_is_handed_on(server, proxy):
    server.script(
        reply(429, b"", {"Retry-After": "0.5"}), reply(), reply(429, b"", {"Retry-After": "7200"})
    )
    front, began = proxy(), time.monotonic()
    assert front.ask().status == 200 and time.monotonic() - began >= 0.5
    answer = front.ask()
    assert (advice(answer), answer.headers["Retry-After"]) == ((429, "1", None), "7200")


def test_two_layers_do_not_multiply(server, proxy):
    server.script(reply(503))
    outer = proxy(upstream=f"http://127.0.0.1:{proxy().port}")
    assert (advice(outer.ask()), len(server.seen)) == ((503, "1", ["false"]), 5)


def test_a_client_that_hangs_up_ends_its_retries(server, proxy):
    server.script(reply(503), hang)
    front = proxy("-p", "delay=1s,jitter=none")
    for seen in (1, 2):  # in a wait, and then in an attempt
        with front.begin():
            wait_until(lambda: len(server.seen) == seen)
        wait_until(lambda: front.metrics()["stops_total{reason=cancelled}"] == seen)
    assert len(server.seen) == 2


def test_workers_share_a_budget_that_is_on_by_default(server, proxy):
    server.script(reply(503))
    front = proxy("--workers", 3, "-p", "delay=20ms", "--concurrency", "off")  # or few are sent
    with ThreadPoolExecutor(50) as clients:
        answers = list(clients.map(lambda _: front.ask(), range(1000)))
    assert {tuple(answer.headers.get_all("X-Should-Retry")) for answer in answers} == {("false",)}
    assert 1000 < len(server.seen) <= 1000 + 500 + 5


def test_the_budget_can_be_off_or_shared_with_other_programs(server, proxy):
    server.script(reply(503))
    small = ["--budget", "shop", "--budget-policy", "reserve=2,refill=unlimited,hold=off"]
    again(*small, "false")
    assert advice(proxy(*small).ask()) == (503, "1", ["false"])
    unlimited = proxy("--budget-policy", "off", "-p", "attempts=600")
    assert advice(unlimited.ask()) == (503, "600", ["false"])


def test_the_breaker_spares_a_dead_upstream(server, proxy):
    server.script(reply(503))
    front = proxy("--breaker", "--budget-policy", "hold=off")
    assert [advice(front.ask()) for _ in range(4)] == [(503, "5", ["false"])] * 4
    assert front.metrics()["breaker_open"] == 0
    assert front.ask().status == 503
    sent, refused = len(server.seen), front.ask()
    assert (advice(refused), refused.problem) == ((502, "0", None), "breaker-open")
    assert (len(server.seen), front.metrics()["breaker_open"]) == (sent, 1)


def test_a_stream_closes_the_breaker_as_soon_as_it_begins(server, proxy):
    events = chunked([b"x"], {"Content-Type": "text/event-stream"}, ends=False)
    server.script(*[reply(503)] * 5, lambda request: events(request) or hang(request))
    front = proxy("--breaker-policy", "cooldown=2s", "-p", "attempts=1")
    assert [front.ask().status for _ in range(6)] == [503] * 5 + [502]

    def is_let_through():
        with front.begin() as probe:
            status = probe.recv(12)
            assert (status, front.total("breaker_open")) in [
                (b"HTTP/1.1 502", 1),
                (b"HTTP/1.1 200", 0),
            ]
            return status.endswith(b"200")

    wait_until(is_let_through)


def cancel_calls(front, server, count, patience):
    before = len(server.seen)
    calls = [front.begin() for _ in range(count)]
    wait_until(lambda: len(server.seen) == before + count)
    assert is_silent(calls[0], patience)
    for one in calls:
        one.close()
    wait_until(lambda: front.metrics().get("problems_total{type=client-left}") == count)


@pytest.mark.parametrize("earlier_answers", [0, 1])
def test_clients_that_cancel_before_an_answer_is_due_leave_the_breaker_closed(
    server, proxy, earlier_answers
):
    server.script(*[in_turn(pause(1), reply())] * earlier_answers, *[hang] * 8, reply())
    front = proxy("--breaker")
    for _ in range(earlier_answers):
        front.ask()
    cancel_calls(front, server, 8, 0)
    assert (front.metrics()["breaker_open"], front.ask().status) == (0, 200)


def test_clients_that_give_up_on_a_service_that_hangs_open_the_breaker(server, proxy):
    server.script(reply(), hang)
    front = proxy("--breaker")
    began = time.monotonic()
    front.ask()
    cancel_calls(front, server, 8, 2 * (time.monotonic() - began) + 0.15)
    assert front.ask().problem == "breaker-open"


@pytest.mark.parametrize("flags", [[], ["--retry-on", "timeout,504"], ["--hedge", "10ms"]])
def test_a_write_that_timed_out_is_not_resent_to_undo_a_newer_one(server, proxy, flags):
    front = proxy("--timeout", "200ms", *flags)
    server.script(hang)
    for method in "PUT", "DELETE":
        assert front.ask(method, body=b"old").problem == "upstream-timeout"
        assert sum(request.method == method for request in server.seen) <= 1


@pytest.mark.parametrize("headers", [{}, {"If-Match": "*"}, {"If-None-Match": '"v1"'}])
def test_a_gateways_timeout_is_passed_on_for_a_write_that_fits_any_version(server, proxy, headers):
    server.script(reply(504, b"gateway"), reply())
    answer = proxy().ask("PUT", headers=headers, body=b"old")
    assert (answer.status, answer.body, len(server.seen)) == (504, b"gateway", 1)


@pytest.mark.parametrize(
    "flags, headers, timeout",
    [
        ([], {"If-Match": '"v1"'}, hang),
        ([], {"if-none-match": "*"}, reply(504)),
        ([], {"If-Unmodified-Since": "Sun, 06 Nov 1994 08:49:37 GMT"}, reply(504)),
        (["--idempotent"], {}, hang),
        (["--resend-on", "504"], {}, reply(504)),
    ],
)
def test_a_write_that_timed_out_is_resent_if_that_is_safe(server, proxy, flags, headers, timeout):
    server.script(timeout, reply(204))
    assert proxy("--timeout", "400ms", *flags).ask("PUT", headers=headers, body=b"a").status == 204


def test_a_conflict_answers_a_create_only_if_no_earlier_attempt_may_have_won(server, proxy):
    server.script(close, reply(409))
    front = proxy()
    create = {"headers": {"If-None-Match": "*"}, "body": b"mine"}
    assert front.ask("PUT", **create).problem == "upstream-failed"
    assert front.ask("PUT", **create).status == 409


@pytest.mark.parametrize("method", ["QUERY", "PROPFIND", "REPORT", "SEARCH", "OPTIONS"])
def test_every_safe_method_is_retried_as_a_read(server, proxy, method):
    front = proxy("--attempts", "2")
    server.script(reply(503), reply(200))
    assert front.ask(method, body=b"question").status == 200
    server.script(reply(503), reset)
    assert front.ask(method, body=b"question").status == 503


def test_a_deadline_that_was_spent_before_the_attempt_does_not_open_the_breaker(server, proxy):
    server.script(hang, reply())
    front = proxy("--deadline", "2s", "--breaker-policy", "failures=1")
    with front.begin("POST", "/", {"Content-Length": 1}) as uploading:
        front.await_idle()
        assert is_silent(uploading, 1.1)
        uploading.sendall(b"x")
        assert answer_on(uploading).status == 504
    assert front.ask().status == 200


@pytest.mark.parametrize("step", [close, hang])
def test_only_a_write_is_said_to_have_perhaps_taken_effect(server, proxy, step):
    server.script(step)
    front = proxy("--timeout", "200ms", "--attempts", "1")
    told = [b"taken effect" in front.ask(method).body for method in ("GET", "POST")]
    assert told == [False, True]
