"""A keyed write runs once."""
import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from proxied import MIB, answer_on
from scripted import ScriptedServer, after, chunked, close, hang, reply
from servers import Postgres, free_port
from support import BUILD, ROOT, output_of, wait_until

CREATED = reply(
    201,
    b"\0made",
    {"Location": "/1", "ETag": '"v"', "Content-Type": "a/b", "Set-Cookie": "s=secret"},
)


@pytest.fixture
def keyed(proxy, sqlite_store):
    return lambda *flags, **options: proxy("--store", sqlite_store.place, *flags, **options)


def keys_tool(store, *arguments):
    return output_of(BUILD / "bin/again-keys", "--store", store.place, *arguments)


def is_final(answer):
    return answer.status, answer.problem, answer.headers["X-Should-Retry"] == "false"


def test_a_repeat_gets_the_stored_reply_even_after_a_restart(server, proxy, store, monkeypatch):
    server.script(CREATED)
    front = proxy("--store", store.place)
    first = front.post('"a b"')
    front.kill()
    monkeypatch.setenv("AGAIN_STORE", store.place)
    repeat = proxy().post("a b")
    assert (first.is_replay, first.headers["Set-Cookie"]) == (False, "s=secret")
    assert (repeat.status, repeat.body, repeat.is_replay) == (201, b"\0made", True)
    names = ["Location", "ETag", "Content-Type", "Set-Cookie"]
    assert [repeat.headers[name] for name in names] == ["/1", '"v"', "a/b", "s=secret"]
    assert [request.headers["Idempotency-Key"] for request in server.seen] == ['"a b"']


def test_parameters_are_no_part_of_a_key(server, keyed):
    front = keyed()
    assert front.post('"abc";v=1').status == 200
    assert front.post("abc").is_replay
    assert len(server.seen) == 1


def test_the_replay_of_a_failure_forbids_the_retry_that_it_invited(server, keyed):
    server.script(reply(529, b"overloaded", {"X-Should-Retry": "true"}))
    front = keyed()
    front.post()
    repeat = front.post()
    assert (repeat.status, repeat.is_replay) == (529, True)
    assert repeat.headers.get_all("X-Should-Retry") == ["false"]
    assert len(server.seen) == 1


def test_a_key_belongs_to_one_method_target_and_body(server, keyed):
    front, large = keyed(), bytes(MIB)
    front.post(body=large + b"a")
    others = [
        front.post(body=large + b"b"),
        front.post(body=large + b"a", target="/orders?x"),
        front.ask("PATCH", "/orders", body=large + b"a", key="k"),
    ]
    assert {(answer.status, answer.problem) for answer in others} == {(422, "key-mismatch")}
    assert front.post(body=large + b"a", headers={"X-Request-Id": "2"}).is_replay
    assert len(server.seen) == 1


def test_bad_and_missing_keys_are_refused_and_other_methods_ignore_keys(server, keyed):
    front = keyed("--require-key")
    for key in ["", '""', "k" * 256, '"open', '"a\\b"']:
        assert front.post(key).problem == "key-invalid"
    assert front.post(headers={"idempotency-key": "k"}).problem == "key-invalid"
    assert (front.post(None).status, front.post(None).problem) == (400, "key-missing")
    assert server.seen == [] and front.post("k" * 255).status == 200
    assert not any(front.ask("GET", key="k").is_replay for _ in range(2))


def replays(front, *callers):
    return [front.post(headers=headers).is_replay for headers in callers]


def test_callers_have_their_own_keys_and_no_credential_is_kept(server, keyed):
    server.script(CREATED)
    front = keyed("--access-log", "log")
    callers = [{}, {"Authorization": "hush"}, {"X-API-Key": "hush"}, {"Cookie": "hush"}]
    for is_repeat in False, True:
        answers = [front.post(body=b"%d" % i, headers=one) for i, one in enumerate(callers)]
        assert [(answer.status, answer.is_replay) for answer in answers] == [(201, is_repeat)] * 4
    front.post("q", target="/orders?token=hush")
    front.kill()
    kept = b"".join(path.read_bytes() for path in Path().iterdir())
    assert b"hush" not in kept and b"s=secret" not in kept


def test_scope_headers_replace_the_default_in_any_order(keyed):
    one = keyed("--scope-header", "X-User", "--scope-header", "X-Tenant")
    other = keyed("--scope-header", " x-tenant", "--scope-header", "X-USER")
    caller = {"X-User": "1", "X-Tenant": "2"}
    assert replays(one, {**caller, "Authorization": "a"}, {**caller, "X-User": "3"}) == [False] * 2
    assert replays(other, {**caller, "Authorization": "b"}) == [True]


def test_duplicates_wait_for_the_first_across_proxies_and_beyond_its_lease(server, proxy, store):
    go_on = threading.Event()
    server.script(after(go_on, CREATED))
    fronts = [proxy("--store", store.place, "--lease", "1s", "--workers", 2) for _ in range(2)]
    with ThreadPoolExecutor(32) as clients:
        answers = clients.map(lambda n: fronts[n % 2].post(), range(32))
        wait_until(lambda: server.seen)
        [(first_end,)] = store.sql("SELECT expires FROM again_keys")
        renewed_after_it = f"SELECT 1 FROM again_keys WHERE expires > {first_end + 1_250_000}"
        wait_until(lambda: store.sql(renewed_after_it))
        go_on.set()
        outcomes = sorted((answer.status, answer.is_replay) for answer in answers)
    assert (outcomes, len(server.seen)) == ([(201, False)] + [(201, True)] * 31, 1)


def test_a_duplicate_stops_waiting_and_the_first_outlasts_its_client(server, keyed):
    go_on = threading.Event()
    server.script(after(go_on, CREATED))
    front = keyed("--key-wait", "600ms")
    with front.begin("POST", "/orders", body=b"order", key="k"):
        wait_until(lambda: server.seen)
    began, busy = time.monotonic(), front.post()
    assert time.monotonic() - began >= 0.6
    assert (is_final(busy), busy.headers["Retry-After"]) == ((409, "key-busy", False), "1")
    go_on.set()
    wait_until(lambda: front.post().is_replay)
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "flags, status, is_released",
    [
        *(([], status, True) for status in (401, 403, 429)),
        *(([], status, False) for status in (400, 409, 500)),
        (["--upstream-dedupes", "-p", "attempts=1"], 409, True),
        (["--release-on", " 500, 422"], 500, True),
        (["--release-on", "None"], 429, False),
    ],
)
def test_only_answers_that_did_no_work_free_the_key(server, keyed, flags, status, is_released):
    server.script(reply(status), CREATED)
    front = keyed(*flags)
    seen = [(answer.status, answer.is_replay) for answer in (front.post() for _ in range(3))]
    assert seen == [
        (status, False),
        *([(201, False), (201, True)] if is_released else [(status, True)] * 2),
    ]


def test_a_reply_that_frees_the_key_invites_a_retry(server, keyed):
    server.script(reply(429))
    port = free_port()
    unreachable = keyed(upstream=f"http://127.0.0.1:{port}")
    for answer in (keyed("--upstream-dedupes").post(), unreachable.post()):
        assert (answer.headers["Again-Attempts"], answer.headers["X-Should-Retry"]) == ("5", None)
    with ScriptedServer(port):
        assert unreachable.post().status == 200


@pytest.mark.parametrize("step", [close, hang, reply(201, b"whole", cut_after=2)])
def test_a_lost_reply_leaves_the_key_in_doubt_until_it_is_settled(
    server, keyed, sqlite_store, step
):
    server.script(step, step, step, CREATED)
    front = keyed("-p", "timeout=500ms")
    for key in "abc":
        assert front.post(key).status in (502, 504)
        assert is_final(front.post(key)) == (409, "key-in-doubt", True)
    keys_tool(sqlite_store, "release", "a")
    keys_tool(sqlite_store, "complete", "b", "--code", "201", "--result", '{"id":7}')
    keys_tool(sqlite_store, "complete", "c")
    assert (front.post("a").status, len(server.seen)) == (201, 4)
    given = front.post("b")
    assert (given.status, json.loads(given.body), given.is_replay) == (201, {"id": 7}, True)
    assert is_final(front.post("c")) == (409, "reply-not-kept", True)


def test_a_repeat_takes_a_key_in_doubt_over_if_the_upstream_dedupes(server, keyed):
    server.script(close, reply(503), CREATED)
    front = keyed("--upstream-dedupes", "-p", "attempts=1")
    answers = [front.post() for _ in range(4)]
    assert [answer.status for answer in answers] == [502, 503, 201, 201] and answers[3].is_replay


def test_a_reply_is_kept_up_to_the_size_at_which_it_streams(server, keyed):
    front, many = keyed(), {f"X-{n}": "v" * 900 for n in range(28)}
    server.script(
        reply(201, bytes(MIB), many),
        reply(201, bytes(MIB + 1)),
        chunked([b"x"], {"Content-Type": "text/event-stream"}, ends=False),
    )
    assert (front.post("a").body, front.post("a").body) == (bytes(MIB), bytes(MIB))
    assert front.post("b").body == bytes(MIB + 1)
    with pytest.raises(http.client.IncompleteRead):
        front.post("c")
    assert {is_final(front.post(key)) for key in "bc"} == {(409, "reply-not-kept", True)}
    assert len(server.seen) == 3


def test_a_stream_runs_to_its_end_without_its_client(server, keyed):
    ended, step = threading.Event(), reply(201, bytes(32 * MIB))
    server.script(lambda request: step(request) and ended.set())
    with keyed().begin("POST", body=b"", key="k") as connection:
        connection.recv(1)
    assert ended.wait(20)


@pytest.mark.parametrize("step", [CREATED, reply(201, bytes(2 * MIB))])
def test_no_reply_goes_out_before_it_is_durable(server, keyed, sqlite_store, step):
    go_on = threading.Event()
    server.script(after(go_on, step))
    connection = keyed().begin("POST", body=b"", key="k")
    wait_until(lambda: server.seen)
    assert sqlite_store.sql("SELECT state FROM again_keys") == [(0,)]
    with closing(sqlite_store.connect()) as lock:
        lock.execute("BEGIN IMMEDIATE")
        go_on.set()
        connection.settimeout(0.5)
        with pytest.raises(TimeoutError):
            connection.recv(1)
    connection.settimeout(30)
    assert answer_on(connection).status == 201


def test_a_holder_that_was_overruled_does_not_give_its_own_reply(server, keyed, sqlite_store):
    go_on = threading.Event()
    server.script(after(go_on, CREATED))
    front = keyed()
    connection = front.begin("POST", "/orders", body=b"order", key="k")
    wait_until(lambda: server.seen)
    sqlite_store.pass_time(60)
    keys_tool(sqlite_store, "complete", "k", "--result", "by hand")
    go_on.set()
    assert is_final(answer_on(connection)) == (502, "key-taken-over", True)
    assert (front.post().status, front.post().body) == (200, b"by hand")


def test_it_rides_out_a_store_that_is_down_at_the_start_or_later(server, proxy):
    go_on = threading.Event()
    with Postgres() as database:
        database.stop()
        front = proxy("--store", database.uri().replace("again@", "again:secret@"), "--lease", "1s")
        refused = front.post()
        assert (refused.status, refused.problem, server.seen) == (503, "store-down", [])
        assert (front.post(None).status, front.metrics()["store_up"]) == (200, 0)

        database.start()
        server.script(after(go_on, CREATED))
        connection = front.begin("POST", "/orders", body=b"order", key="k")
        wait_until(lambda: server.seen)
        database.stop()
        go_on.set()
        assert answer_on(connection).problem == "reply-not-recorded"
        database.start()
        assert (front.post().is_replay, len(server.seen)) == (True, 1)
    assert "the key store is back" in front.said() and "secret" not in front.said()


def test_the_request_that_opens_the_store_runs_under_its_own_key(server, proxy, postgres_store):
    name = postgres_store.place.rpartition("/")[2]
    place, postgres_store.place = postgres_store.place, postgres_store.server.uri()
    postgres_store.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    front = proxy("--store", place)
    assert front.post().problem == "store-down"
    postgres_store.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert ([front.post().is_replay for _ in range(2)], len(server.seen)) == ([False, True], 1)


def test_expired_keys_are_purged_and_run_anew(server, proxy, store):
    front = proxy("--store", store.place, "--retention", "100ms")
    front.post()
    wait_until(lambda: store.sql("SELECT count(*) FROM again_keys") == [(0,)])
    assert (front.post(body=b"other").status, len(server.seen)) == (200, 2)


def test_a_reply_stored_in_format_1_still_replays(server, keyed, sqlite_store):
    sqlite_store.load((ROOT / "tests/compat/fixtures/proxy-reply-v1.sqlite.sql").read_text())
    answer = keyed().post(headers={"Authorization": "Bearer 1"})
    assert (answer.status, answer.body, answer.headers["Location"]) == (201, b"\0made", "/1")
    assert answer.is_replay and server.seen == []


@pytest.mark.parametrize(
    "record", [b"\0reply 2\0\0", b"\0reply 1\0a\0b", b"\0reply 1\0a\0b\0", b"\0"]
)
def test_a_record_that_cannot_be_read_is_not_run_again(server, keyed, sqlite_store, record):
    front = keyed()
    front.post()
    sqlite_store.sql(f"UPDATE again_keys SET result = x'{record.hex()}'")
    assert (is_final(front.post()), len(server.seen)) == ((500, "reply-unreadable", True), 1)


def test_a_full_disk_under_the_store_loses_nothing(server, keyed):
    server.script(lambda request: reply(201, request.body * 5000)(request))
    front = keyed(wrapper=["prlimit", f"--fsize={MIB}:unlimited"])
    told = {}
    for key in map(str, range(200)):
        told[key] = front.post(key, key.encode())
        if told[key].status != 201:
            break
    assert told[key].problem in ("store-down", "reply-not-recorded")
    output_of("prlimit", "--pid", front.process.pid, "--fsize=unlimited")
    assert all(front.post(key, key.encode()).body == key.encode() * 5000 for key in told)
    assert len(server.seen) == len(told)
