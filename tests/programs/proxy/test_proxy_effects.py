"""What an answer does to a key, and what the proxy's own errors tell an outer proxy."""
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from proxied import MIB, answer_on, bearer
from scripted import after, close, hang, reply
from servers import free_port
from support import BUILD, output_of, wait_until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def state_after(front, key="k"):
    """Repeats the request, which the upstream would answer with 201."""
    repeat = front.post(key)
    return "done" if repeat.is_replay else "free" if repeat.status == 201 else repeat.problem


def inner(text):
    return {"Proxy-Status": text}


ANSWERS = [
    *((status, {}, "free") for status in (401, 403, 429)),
    (503, {"Retry-After": "1"}, "free"),
    (503, {"X-Should-Retry": "True"}, "free"),
    *((status, {}, "key-in-doubt") for status in (408, 502, 503, 504)),
    (503, {"X-Should-Retry": "false"}, "key-in-doubt"),
    (502, {"Retry-After": "1"}, "key-in-doubt"),
    *((status, {}, "done") for status in (200, 303, 400, 404, 409, 500)),
    (502, inner("gateway; error=connection_refused"), "free"),
    (504, inner('"a, b";next-hop=x;error=dns_timeout, edge;received-status=504'), "free"),
    (502, inner('a; details="\\"; error=dns_error"'), "key-in-doubt"),
    (502, inner("a; error=dns_error, b; error=http_response_incomplete"), "key-in-doubt"),
    (503, {**inner("a; error=connection_terminated"), "Retry-After": "1"}, "key-in-doubt"),
    (500, inner("a; error=proxy_internal_error"), "key-in-doubt"),
    (500, inner("a; received-status=500"), "done"),
    (200, inner("a; error=dns_error"), "done"),
]


def test_a_status_frees_a_key_only_if_it_shows_that_nothing_ran(server, proxy, store):
    front = proxy("--store", store.place)
    for key, (status, headers, state) in enumerate(ANSWERS):
        server.script(reply(status, b"as it came", headers), reply(201))
        first = front.post(key)
        assert (first.status, first.body) == (status, b"as it came")
        assert state_after(front, key) == state, (status, headers)


def test_a_bare_503_that_is_too_large_to_keep_or_comes_late_leaves_doubt_too(server, proxy):
    late = threading.Event()
    front, hasty = proxy("--store", "keys.db"), proxy("--store", "keys.db", "--timeout", "300ms")
    server.script(reply(503, bytes(2 * MIB)), after(late, reply(503)), reply(201))
    assert (front.post("large").status, hasty.post("late").status) == (503, 504)
    wait_until(lambda: len(server.seen) == 2)
    late.set()
    wait_until(lambda: hasty.metrics()["connections"] == 0)
    assert [state_after(front, key) for key in ("large", "late")] == ["key-in-doubt"] * 2


def test_release_on_replaces_the_statuses_that_free_a_key(server, proxy):
    front = proxy("--store", "keys.db", "--release-on", "502")
    for status, state in (502, "free"), (429, "done"), (503, "key-in-doubt"):
        server.script(reply(status, headers={"Retry-After": "1"}), reply(201))
        front.post(status)
        assert state_after(front, status) == state


def test_an_attempt_that_may_have_run_is_reported_and_not_the_refusal_before_it(server, proxy):
    server.script(reply(503, headers={"Retry-After": "0"}), close, reply(201))
    front = proxy("--store", "keys.db", "--resend-on", "503")
    answer = front.post()
    assert (answer.status, answer.problem) == (502, "upstream-failed")
    assert "Retry-After" not in answer.headers and state_after(front) == "key-in-doubt"


@pytest.mark.parametrize("inner_flags", [[], ["--store", "inner.db"]])
def test_an_outer_proxy_learns_what_became_of_the_request(server, proxy, inner_flags):
    middle = proxy("--timeout", "1s", "--max-body", "8", *inner_flags)
    outer = proxy("--store", "outer.db", upstream=middle.url)
    for key, step, status in ("cut", close, 502), ("slow", hang, 504):
        server.script(step, reply(201))
        answer = outer.post(key)
        assert answer.status == status and "Retry-After" not in answer.headers
        assert state_after(outer, key) == "key-in-doubt" and len(server.seen) == 1
    assert outer.post("refused", b"far too large").problem == "body-too-large"
    assert state_after(outer, "refused") == "free"


def test_an_inner_proxy_that_cannot_connect_leaves_the_key_free(proxy):
    middle = proxy(upstream=f"http://127.0.0.1:{free_port()}")
    outer = proxy("--store", "outer.db", upstream=middle.url)
    for answer in outer.post(), outer.post():
        assert answer.problem == "upstream-unreachable" and not answer.is_replay
        assert "error=destination_unavailable" in answer.headers["Proxy-Status"]


def test_a_proxy_that_stops_does_not_say_that_a_running_write_was_refused(server, proxy):
    server.script(hang)
    front = proxy("--drain-timeout", "0")
    with front.begin("POST", "/", (), b"order") as waiting:
        wait_until(lambda: server.seen)
        front.process.send_signal(signal.SIGTERM)
        answer = answer_on(waiting)
    assert answer.status == 502 and "Retry-After" not in answer.headers
    assert "error=http_response_incomplete" in answer.headers["Proxy-Status"]
    front.process.wait(30)


def test_doubt_is_announced_at_a_bounded_rate_and_its_note_says_whose_and_why(
    server, proxy, sqlite_store
):
    server.script(reply(503), close)
    front = proxy("--store", sqlite_store.place, "--scope-header", "X-Tenant-Id")
    traced = {"traceparent": f"00-{TRACE}-{'1' * 16}-01"}
    front.post("first", headers={**bearer(iss="idp", sub="ann"), **traced})
    for key in range(20):
        front.post(key, headers={"X-Tenant-Id": "tea shop"})
    assert front.said().count("is in doubt") == 1
    assert "the key first is in doubt (503)" in front.said()
    wait_until(lambda: "keys in doubt: " in front.said())
    assert set(sqlite_store.sql("SELECT note, cause FROM again_keys")) == {
        (f"POST /orders trace={TRACE} scope=idp,ann".encode(), b"503"),
        (b"POST /orders scope=tea%20shop", b"reset"),
    }


def test_a_scope_that_may_be_a_credential_has_no_readable_name(server, proxy):
    server.script(close)
    front = proxy("--store", "keys.db", "--scope-header", "X-User-Token", "--scope-cookie", "user")
    front.post(headers={"X-User-Token": "hush", "Cookie": "user=hush"})
    listed = output_of(BUILD / "bin/again-keys", "--store", "keys.db", "--json", "list")
    assert "/orders" in listed and "hush" not in listed + front.said()


def test_duplicates_sleep_while_one_of_them_runs_after_a_release(server, proxy, postgres_store):
    """Each claim that finds its key taken uses up a number of the sequence."""
    released, ends = threading.Event(), threading.Event()
    server.script(after(released, reply(429)), after(ends, reply(201)))
    front = proxy("--store", postgres_store.place, "--key-wait", "2s")

    def claims():
        return postgres_store.sql("SELECT last_value FROM again_fences")[0][0]

    with ThreadPoolExecutor(9) as pool:
        answers = [pool.submit(front.post) for _ in range(9)]
        wait_until(lambda: claims() == 9)
        released.set()
        wait_until(lambda: sum(answer.done() for answer in answers) == 8)
        ends.set()
    assert sorted(answer.result().status for answer in answers) == [201] + [409] * 7 + [429]
    assert claims() <= 2 * 9
