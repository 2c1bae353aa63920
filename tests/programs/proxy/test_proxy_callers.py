"""With nothing set but a store: who may read a reply, and what runs once."""
import base64
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from proxied import PROXY, answer_on, bearer, log_lines, request_bytes
from scripted import after, close, reply
from stores import SqliteStore
from support import wait_until


def echo(request):
    return reply(201, request.body, {"Set-Cookie": "session=hush"})(request)


@pytest.fixture
def front(server, proxy, sqlite_store):
    server.script(echo)
    return proxy("--store", sqlite_store.place, "--access-log", "access.log")


def verdict(answer):
    return "replay" if answer.is_replay else "ran" if answer.status == 201 else answer.problem


def test_the_whole_table_of_callers_and_requests(server, proxy, store):
    server.script(echo)
    front = proxy("--store", store.place)
    first, refreshed = ({**bearer(sub="a", exp=exp), "X-Tenant": "1"} for exp in (1, 2))
    other = {**first, "X-Tenant": "2"}
    steps = [
        (first, b"tea", "ran"),
        (first, b"tea", "replay"),
        (first, b"jam", "key-mismatch"),
        (refreshed, b"tea", "already-done"),
        (refreshed, b"jam", "key-mismatch"),
        (other, b"tea", "key-used"),
        (other, b"jam", "ran"),
        (other, b"jam", "replay"),
        (other, b"tea", "key-mismatch"),
        (first, b"tea", "replay"),
        ({**first, **bearer(sub="b")}, b"tea", "ran"),
    ]
    for headers, body, expected in steps:
        answer = front.post(body=body, headers=headers)
        assert verdict(answer) == expected
        assert (answer.body == body) == ("Set-Cookie" in answer.headers) == (answer.status == 201)
    assert [request.body for request in server.seen] == [b"tea", b"jam", b"tea"]


@pytest.mark.parametrize(
    "name, form",
    [
        *((name, "{}") for name in ["api-key", "authorization", "x-forwarded-user"]),
        *((name, "{}") for name in ["x-datadog-api-key", "x-instana-key"]),
        ("x-forwarded-host", "{}.example"),
        ("forwarded", "for=10.0.0.1;host={}.example"),
        ("cookie", "_ga=1; _gallery_session={}"),
    ],
)
def test_any_other_header_keeps_a_reply_from_a_stranger_and_the_log_names_it(front, name, form):
    front.post(headers={name: form.format("secret-a"), "Accept": "*/*"})
    for headers in ({name.upper(): form.format("secret-b")}, {}):
        refusal = front.post(headers={**headers, "Accept": "*/*"})
        assert refusal.problem == "key-used" and b"Nothing was run" in refusal.body
    assert [line.get("differing_headers") for line in log_lines(3)] == [None, [name], [name]]
    assert "secret" not in Path("access.log").read_text() + front.said()


def post_to_host(front, host):
    asked = request_bytes("POST", "/orders", (), b"order", "k").replace(b"front", host.encode())
    with front.send(asked) as connection:
        return verdict(answer_on(connection))


def test_host_counts_unless_it_is_the_proxys_own_address(front, proxy, sqlite_store):
    twin = proxy("--store", sqlite_store.place)
    assert post_to_host(front, f"127.0.0.1:{front.port}") == "ran"
    assert post_to_host(twin, f"localhost:{twin.port}") == "replay"
    for host in "a.example", f"10.0.0.1:{twin.port}", f"127.0.0.1:{front.port}":
        assert post_to_host(twin, host) == "key-used"


def test_what_changes_between_tries_does_not_count(server, front):
    def headers(turn):
        names = "Date User-Agent Referer Priority X-Forwarded-For Via"
        names += " traceparent baggage X-B3-SpanId"
        names += " X-Request-Id X-Stainless-Retry-Count amz-sdk-request grpc-timeout X-Hop"
        cookies = ["sid=1", "cart=2", f"_ga_X={turn}", f"AWSALB={turn}"][::turn]
        pairs = [(name, turn) for name in names.split()] + [("A", "1"), ("B", "2")]
        pairs += [("Cookie", "; ".join(cookies)), ("Forwarded", f"for=10.0.0.{turn + 2}")]
        return [*pairs, ("Connection", "X-Hop")][::turn]

    assert verdict(front.post(key="k", headers=headers(1))) == "ran"
    assert verdict(front.post(key='"k"', headers=headers(-1))) == "replay"


def test_the_order_of_one_names_values_counts(front):
    front.post(headers={"Cookie": "sid=1; sid=2"})
    assert verdict(front.post(headers={"Cookie": "sid=2; sid=1"})) == "key-used"


def test_more_headers_can_be_ignored(server, proxy):
    server.script(echo)
    front = proxy("--store", "keys.db", "--ignore-header", "X-Nonce, X-Debug-*")
    tries = [{"x-nonce": "1"}, {"X-NONCE": "2", "X-Debug-Id": "2"}, {"X-Nonces": "1"}]
    assert [verdict(front.post(headers=one)) for one in tries] == ["ran", "replay", "key-used"]


def test_the_table_holds_while_a_key_is_busy_and_in_doubt(server, proxy, store):
    ends = threading.Event()
    server.script(after(ends, close), echo)
    front = proxy("--store", store.place, "--key-wait", "0")
    first, refreshed, other = bearer(sub="a"), bearer(sub="a", n=2), {**bearer(sub="a"), "T": "2"}

    def repeats():
        tries = [(b"tea", first), (b"tea", refreshed), (b"jam", refreshed), (b"tea", other)]
        return [verdict(front.post(body=body, headers=headers)) for body, headers in tries]

    with front.begin("POST", "/orders", first, b"tea", "k") as waiting:
        wait_until(lambda: server.seen)
        assert repeats() == ["key-busy", "key-busy", "key-mismatch", "key-used"]
        ends.set()
        assert answer_on(waiting).status == 502
    assert repeats() == ["key-in-doubt", "key-in-doubt", "key-mismatch", "key-used"]
    assert verdict(front.post(body=b"jam", headers=other)) == "ran" and len(server.seen) == 2


def test_callers_who_race_at_two_proxies_get_one_request_each_and_only_their_own(
    server, proxy, store
):
    def name_the_caller(request):
        return reply(201, request.headers["api-key"].encode() + request.body)(request)

    server.script(name_the_caller)
    fronts = [proxy("--store", store.place) for _ in range(2)]
    tries = [(key, who, body) for key in range(15) for who in "abc" for body in (b"1", b"2")] * 2
    tries.sort(key=lambda one: one[0])

    def send(turn):
        key, who, body = tries[turn]
        answer = fronts[turn // 6 % 2].post(key, body, headers={"api-key": who})
        assert answer.body == who.encode() + body or verdict(answer) in ("key-used", "key-mismatch")

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(send, range(len(tries))))
    runs = [(it.headers["Idempotency-Key"], it.headers["api-key"], it.body) for it in server.seen]
    assert len(runs) == len({run[:2] for run in runs}) == len({run[::2] for run in runs}) == 30


@pytest.mark.parametrize("flags", [[], ["--scope-header", "Authorization"]])
def test_the_store_has_no_cookie_and_no_plain_hash_of_a_password(server, proxy, flags):
    server.script(echo)
    login = {"Authorization": "Basic " + base64.b64encode(b"ann:hunter2").decode()}
    for place in "one.db", "two.db":
        front = proxy("--store", place, "--access-log", "access.log", *flags)
        front.post(headers=login)
        assert front.post(headers=login).headers["Set-Cookie"] == "session=hush"
        front.stop()
        assert b"hush" not in Path(place).read_bytes()
    query = "SELECT scope, caller FROM again_keys"
    assert SqliteStore("one.db").sql(query) != SqliteStore("two.db").sql(query)


@pytest.mark.parametrize("method", ["PUT", "DELETE", "PATCH"])
def test_keys_count_on_every_write(server, front, method):
    answers = [front.ask(method, "/", (), b"x", "k") for _ in range(2)]
    assert [verdict(answer) for answer in answers] == ["ran", "replay"]


def test_require_key_asks_for_one_on_put_only_if_that_is_listed(server, proxy):
    lenient = proxy("--store", "keys.db", "--require-key")
    strict = proxy("--store", "keys.db", "--require-key", "--key-methods", "PUT")
    assert [lenient.ask(method, "/", (), b"").status for method in ("POST", "PUT")] == [400, 200]
    assert strict.ask("PUT", "/", (), b"").problem == "key-missing"


def test_a_key_outlives_its_reply_by_30_days(server, proxy, store):
    server.script(echo)
    front, day, seen = proxy("--store", store.place), 86400, []
    for seconds in 0, day - 60, 120, 29 * day - 120, 120:
        store.pass_time(seconds)
        seen.append(verdict(front.post()))
    assert seen == ["ran", "replay", "reply-not-kept", "reply-not-kept", "ran"]


@pytest.mark.parametrize("more, repeat", [([], "ran"), (["--keep-keys", "2h"], "reply-not-kept")])
def test_a_retention_by_itself_is_the_keys_too(server, proxy, sqlite_store, more, repeat):
    server.script(echo)
    front = proxy("--store", sqlite_store.place, "--retention", "1h", *more)
    front.post()
    sqlite_store.pass_time(3601)
    assert verdict(front.post()) == repeat


def test_a_whole_scope_reads_the_reply_but_not_one_users_cookies(server, proxy):
    ends = threading.Event()
    server.script(after(ends, echo))
    front = proxy("--store", "keys.db", "--scope-header", "X-Tenant")
    ann, bob = ({"X-Tenant": "1", "Authorization": name} for name in ("ann", "bob"))
    waiting = [front.begin("POST", "/orders", ann, b"order", "k")]
    wait_until(lambda: server.seen)
    waiting += [front.begin("POST", "/orders", who, b"order", "k") for who in (ann, bob)]
    assert front.post(body=b"other", headers=ann).problem == "key-mismatch"  # after their claims
    ends.set()
    answers = [*map(answer_on, waiting), front.post(headers=bob)]
    assert {answer.body for answer in answers} == {b"order"}
    assert ["Set-Cookie" in answer.headers for answer in answers] == [True, True, False, False]


def test_a_keyed_put_is_not_resent_by_an_inner_proxy_that_has_no_store(server, proxy):
    server.script(reply(502))
    outer = proxy("--store", "keys.db", upstream=proxy().url)
    assert outer.ask("PUT", "/", (), b"x", "k").status == 502 and len(server.seen) == 1


@pytest.mark.parametrize(
    "flag, value, message",
    [
        ("--ignore-header", "X-Nonce, Authorization", "another's reply"),
        ("--ignore-header", "X-*", "x-api-key"),
        ("--ignore-header", "X-Goog-*", "x-goog-api-key"),
        ("--ignore-header", "Private-Token", "another's reply"),
        ("--ignore-header", "Cookie", "another's reply"),
        ("--keep-keys", "30", "needs a unit"),
    ],
)
def test_a_setting_that_would_undo_the_keys_is_refused(flag, value, message):
    flags = ["--check", "--upstream", "http://127.0.0.1:1", "--store", "keys.db", flag, value]
    done = subprocess.run([PROXY, *flags], capture_output=True, text=True)
    assert done.returncode != 0 and message in done.stderr
